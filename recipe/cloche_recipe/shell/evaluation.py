"""Tracks the places where bash would evaluate a value, however well it is quoted.

A value such as `a[$(command)]` runs its command wherever bash reads it as arithmetic or as a variable's name. So a
placeholder in arithmetic must hold an integer, which the runner checks, and one in a name is refused.
"""

import re
from collections.abc import Iterable
from itertools import pairwise, takewhile
from typing import NamedTuple

from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER

NAME = r"[A-Za-z_][A-Za-z0-9_]*"

# A variable's attributes are the option letters of `declare`, and one more of our own.
_INTEGER = "i"
_NAME_REFERENCE = "n"
_INDEXED_ARRAY = "a"
_ASSOCIATIVE_ARRAY = "A"
_GIVEN_ARRAY_LITERAL = "("

_NUMERIC_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_DECLARATIONS = ("declare", "typeset", "local", "export", "readonly")
_BUILT_IN_INTEGERS = ("BASHPID", "HISTCMD", "OPTIND", "RANDOM", "SECONDS", "SRANDOM")
_BEFORE_NAME = ("builtin", "command", "-p", "--")  # as in `command -p read x`
_QUOTES_AND_BACKSLASHES = r"""\$?["']|\\\n?"""
_READ_OPTION_WITH_VALUE = r"-[ers]*[adinNptu]"
_WAIT_OPTION_WITH_NAME = r"-[fn]*p"


class Word(NamedTuple):
    """Holds one word of a script as it was written."""

    source: str
    placeholders: list[str]  # those whose values become part of the word, so none from inside `$(…)`

    @property
    def unquoted(self) -> str:
        """Returns the word without quotes, exactly enough to recognise commands, options and variable names."""
        return re.sub(_QUOTES_AND_BACKSLASHES, "", self.source)

    def part(self, source: str) -> "Word":
        """Returns a piece of the word, with only the placeholders that stand in that piece."""
        present = {match[0] for match in PLACEHOLDER.finditer(source)}
        return Word(source, [placeholder for placeholder in self.placeholders if placeholder in present])


def variable_name_error(placeholder: str) -> ClocheError:
    """Builds the error for a placeholder that stands in a variable's name."""
    return ClocheError(
        f"{placeholder} stands where bash expects a variable's name, and bash can run commands hidden in a name; "
        "write the name in the script"
    )


def may_split_after(words: list[Word]) -> bool:
    """Tells whether a command's next word may become several. It may not if one could be read as a variable's name."""
    name, arguments = _name_and_arguments(words)
    if name == "printf":  # only what follows the format, in `printf [-v NAME] FORMAT`
        words_before_format = 2 if arguments and arguments[0].unquoted == "-v" else 0
        return len(arguments) > words_before_format
    return name not in (*_DECLARATIONS, "let", "read", "unset", "test", "[", "wait")


def _printf_options(arguments: list[Word]) -> list[Word]:
    """Returns the words before printf's format. Each `-v` has a variable's name, joined to it or as the next word."""
    options: list[Word] = []
    is_name = False
    for word in arguments:
        if not is_name and not word.unquoted.startswith("-v"):
            break
        options.append(word)
        is_name = not is_name and word.unquoted == "-v"
    return options


def format_that_may_be_an_option(words: list[Word]) -> int | None:
    """Returns the index of printf's format if a value begins it, since printf would take `-vNAME` for an option."""
    name, arguments = _name_and_arguments(words)
    if name != "printf":
        return None
    operands = arguments[len(_printf_options(arguments)) :]
    if operands and PLACEHOLDER.match(operands[0].unquoted.removeprefix("-")):
        return len(words) - len(operands)
    return None


class Evaluation:
    """Collects where one script's placeholders stand. A single use as a number is enough to demand an integer."""

    def __init__(self) -> None:
        self._integers: set[str] = set()
        self._attributes: dict[str, set[str]] = {name: {_INTEGER} for name in _BUILT_IN_INTEGERS}
        # Pairs of a variable and a placeholder. `finish` judges them: a function may use a variable above its
        # declaration.
        self._subscripts: list[tuple[str, str]] = []
        self._assigned: list[tuple[str, str]] = []
        self._assigned_in_declarations: list[tuple[str, str]] = []

    def arithmetic(self, placeholders: Iterable[str]) -> None:
        """Notes placeholders that bash evaluates as arithmetic."""
        self._integers.update(placeholders)

    def subscript(self, array: str, placeholders: Iterable[str]) -> None:
        """Notes placeholders in a subscript, which is arithmetic unless the array is associative."""
        self._subscripts.extend((array, placeholder) for placeholder in placeholders)

    def assignment(self, variable: str, placeholders: Iterable[str]) -> None:
        """Notes placeholders in an assigned value, which is arithmetic if the variable is an integer."""
        self._assigned.extend((variable, placeholder) for placeholder in placeholders)

    def array_literal(self, variable: str) -> None:
        """Notes that a variable is assigned `(…)`, and so is an array."""
        self._add_attributes(variable, {_GIVEN_ARRAY_LITERAL})

    def conditional(self, words: list[Word]) -> None:
        """Notes the words between `[[` and `]]`."""
        for left, right in pairwise(words):
            if right.source in _NUMERIC_COMPARISONS:
                self.arithmetic(left.placeholders)
            if left.source in _NUMERIC_COMPARISONS:
                self.arithmetic(right.placeholders)
            elif left.source == "-v":
                self._variable_name(right)

    def command(self, words: list[Word]) -> None:
        """Notes the words of a simple command, without its assignments and redirections."""
        name, arguments = _name_and_arguments(words)
        if name == "let":
            self.arithmetic(_placeholders_in(arguments))
        elif name in _DECLARATIONS:
            self._declaration(arguments, is_declare=name not in ("export", "readonly"))
        elif name == "read":
            self._read(arguments)
        elif name == "unset":
            self._unset(arguments)
        elif name in ("test", "["):
            self._names_after("-v", arguments)
        elif name == "printf":
            for word in _printf_options(arguments):
                self._variable_name(word)
        elif name == "wait":
            self._wait(arguments)
        elif name in ("for", "select") and arguments:
            variable = arguments[0].source
            self.assignment(variable, _placeholders_in(arguments))

    def finish(self) -> set[str]:
        """Returns the placeholders that must hold an integer, or raises ClocheError for one that cannot be data."""
        for variable, placeholder in self._assigned_in_declarations:
            if self._has(variable, _NAME_REFERENCE):
                raise variable_name_error(placeholder)
            if self._has(variable, _INDEXED_ARRAY, _ASSOCIATIVE_ARRAY, _GIVEN_ARRAY_LITERAL):
                raise ClocheError(
                    f"bash would read {placeholder} as the source text of an array; "
                    f"write {variable or 'name'}=({placeholder}) to make it one element"
                )
        for variable, placeholder in self._assigned:
            if self._has(variable, _INTEGER):
                self._integers.add(placeholder)
        for array, placeholder in self._subscripts:
            is_surely_associative = self._has(array, _ASSOCIATIVE_ARRAY) and not self._has(array, _INDEXED_ARRAY)
            if not is_surely_associative:
                self._integers.add(placeholder)
        return self._integers

    def _add_attributes(self, variable: str, attributes: set[str]) -> None:
        self._attributes.setdefault(variable, set()).update(attributes)

    def _has(self, variable: str, *any_of: str) -> bool:
        return not self._attributes.get(variable, set()).isdisjoint(any_of)

    def _variable_name(self, word: Word) -> None:
        """Notes a word that a builtin takes as a name. It expands any subscript again, even an associative array's."""
        name, _, _ = word.source.partition("[")
        if in_name := word.part(name).placeholders:
            raise variable_name_error(in_name[0])
        self.arithmetic(word.placeholders)

    def _names_after(self, option: str, arguments: list[Word]) -> None:
        for previous, word in pairwise(arguments):
            if previous.unquoted == option:
                self._variable_name(word)

    def _declaration(self, arguments: list[Word], *, is_declare: bool) -> None:
        """Notes a declaration. `export` and `readonly` take no subscripts, and their `-n` makes no name reference."""
        attributes: set[str] = set()
        for word in arguments:
            target, _, value = word.unquoted.partition("=")
            if target.startswith("-") and not word.placeholders:
                attributes.update(target if is_declare else target.replace(_NAME_REFERENCE, ""))
                continue
            name = re.match(NAME, target)
            variable = name[0] if name else ""
            self._add_attributes(variable, attributes)
            placeholders = word.part(value).placeholders
            self.assignment(variable, placeholders)
            if is_declare or attributes & {_INDEXED_ARRAY, _ASSOCIATIVE_ARRAY}:
                self._variable_name(word.part(target))
                self._assigned_in_declarations.extend((variable, placeholder) for placeholder in placeholders)

    def _read(self, arguments: list[Word]) -> None:
        is_option_value = False
        for word in arguments:
            if is_option_value:
                is_option_value = False
            elif word.unquoted.startswith("-"):
                is_option_value = bool(re.fullmatch(_READ_OPTION_WITH_VALUE, word.unquoted))
            else:
                self._variable_name(word)

    def _wait(self, arguments: list[Word]) -> None:
        is_name = False
        for word in arguments:
            if is_name or re.match(_WAIT_OPTION_WITH_NAME, word.unquoted):  # the name may be joined to the option
                self._variable_name(word)
            is_name = bool(re.fullmatch(_WAIT_OPTION_WITH_NAME, word.unquoted))

    def _unset(self, arguments: list[Word]) -> None:
        options = takewhile(lambda word: word.source.startswith("-"), arguments)
        if any(word.source == "-f" for word in options):  # the names are of functions
            return
        for word in arguments:
            self._variable_name(word)


def _name_and_arguments(words: list[Word]) -> tuple[str, list[Word]]:
    for index, word in enumerate(words):
        name = word.unquoted
        if name not in _BEFORE_NAME:
            return name, words[index + 1 :]
    return "", []


def _placeholders_in(words: list[Word]) -> list[str]:
    return [placeholder for word in words for placeholder in word.placeholders]
