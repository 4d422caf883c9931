"""A script's slots, and the places where bash would evaluate a value however well it is quoted."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.plan import Slot
from cloche_runner.shared.values import PLACEHOLDER, slot_name

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_DECLARATIONS = ("declare", "typeset", "local", "export", "readonly")
_BUILT_IN_INTEGERS = ("BASHPID", "HISTCMD", "OPTIND", "RANDOM", "SECONDS", "SRANDOM")


class Word(NamedTuple):
    source: str
    placeholders: list[str]  # those whose values become part of the word, so none from inside `$(…)`

    @property
    def plain(self) -> str:
        """Without quotes: exact enough to recognise commands, options and variable names."""
        return re.sub(r"""\$?["']|\\\n?""", "", self.source)

    def part(self, source: str) -> "Word":
        present = {match[0] for match in PLACEHOLDER.finditer(source)}
        return Word(source, [placeholder for placeholder in self.placeholders if placeholder in present])


def variable_name_error(placeholder: str) -> ClocheError:
    return ClocheError(
        f"{placeholder} stands where bash expects a variable's name, and bash can run commands hidden in a name; "
        "write the name in the script"
    )


def _name_and_arguments(words: list[Word]) -> tuple[str, list[Word]]:
    remaining = iter(words)
    plain = (word.plain for word in remaining)
    name = next((text for text in plain if text not in ("builtin", "command", "-p", "--")), "")
    return name, list(remaining)


def may_split_after(words: list[Word]) -> bool:
    """Whether a command's next word may become several. Not where one of them could be read as a variable's name."""
    name, arguments = _name_and_arguments(words)
    if name == "printf":  # only what follows the format
        before = [word.plain for word in arguments]
        return len(before) > (2 if before[:1] == ["-v"] else 0)
    return name not in (*_DECLARATIONS, "let", "read", "unset", "test", "[", "wait")


class Slots:
    """One slot for each distinct template. A single use as a number is enough to demand an integer."""

    def __init__(self) -> None:
        self._indexes: dict[tuple[str, bool], int] = {}  # by template, and whether it splits
        self._integers: set[str] = set()
        self._attributes: dict[str, set[str]] = {name: {"i"} for name in _BUILT_IN_INTEGERS}
        # By variable, and judged at the end: a function may use a variable above its declaration.
        self._subscripts: list[tuple[str, str]] = []
        self._assigned: list[tuple[str, str]] = []
        self._declared: list[tuple[str, str]] = []

    def reference(self, template: str, *, splits: bool = False) -> str:
        return "${" + slot_name(self._indexes.setdefault((template, splits), len(self._indexes))) + "}"

    def arithmetic(self, placeholders: Iterable[str]) -> None:
        self._integers.update(placeholders)

    def subscript(self, array: str, placeholders: Iterable[str]) -> None:
        self._subscripts.extend((array, placeholder) for placeholder in placeholders)

    def assignment(self, variable: str, placeholders: Iterable[str]) -> None:
        self._assigned.extend((variable, placeholder) for placeholder in placeholders)

    def declare(self, variable: str, attributes: Iterable[str]) -> None:
        """Attributes are option letters of `declare`, or `(` for a variable that is given an array literal."""
        self._attributes.setdefault(variable, set()).update(attributes)

    def conditional(self, words: list[Word]) -> None:
        """The words between `[[` and `]]`."""
        for left, right in pairwise(words):
            if right.source in _COMPARISONS:
                self.arithmetic(left.placeholders)
            if left.source in _COMPARISONS:
                self.arithmetic(right.placeholders)
            elif left.source == "-v":
                self._variable_name(right)

    def command(self, words: list[Word]) -> None:
        """The words of a simple command, without its assignments and redirections."""
        name, arguments = _name_and_arguments(words)
        if name == "let":
            self.arithmetic(placeholder for word in arguments for placeholder in word.placeholders)
        elif name in _DECLARATIONS:
            self._declaration(arguments, takes_subscripts=name not in ("export", "readonly"))
        elif name == "read":
            self._read(arguments)
        elif name == "unset" and not any(word.source == "-f" for word in arguments):
            for word in arguments:
                self._variable_name(word)
        elif name in ("test", "[", "printf", "wait"):
            for option, word in pairwise(arguments[:2] if name == "printf" else arguments):
                if option.plain == ("-p" if name == "wait" else "-v"):
                    self._variable_name(word)
        elif name in ("for", "select") and arguments:
            self.assignment(arguments[0].source, (each for word in arguments for each in word.placeholders))

    def finish(self) -> list[Slot]:
        for variable, placeholder in self._declared:
            if self._has(variable, "n"):
                raise variable_name_error(placeholder)
            if self._has(variable, "aA("):
                raise ClocheError(
                    f"bash would read {placeholder} as the source text of an array; "
                    f"write {variable or 'name'}=({placeholder}) to make it one element"
                )
        self.arithmetic(placeholder for variable, placeholder in self._assigned if self._has(variable, "i"))
        self.arithmetic(each for array, each in self._subscripts if self._has(array, "a") or not self._has(array, "A"))
        slots: list[Slot] = []
        for template, splits in self._indexes:
            slots.append({"template": template, "integer": template in self._integers})
            if splits:
                slots[-1]["splits"] = True
        return slots

    def _has(self, variable: str, attributes: str) -> bool:
        return not self._attributes.get(variable, set()).isdisjoint(attributes)

    def _variable_name(self, word: Word) -> None:
        """Builtins expand the subscript in a name a second time, even that of an associative array."""
        if in_name := word.part(word.source.partition("[")[0]).placeholders:
            raise variable_name_error(in_name[0])
        self.arithmetic(word.placeholders)

    def _declaration(self, arguments: list[Word], takes_subscripts: bool) -> None:
        attributes: set[str] = set()
        for word in arguments:
            target, _, value = word.plain.partition("=")
            if target.startswith("-") and not word.placeholders:
                attributes.update(target if takes_subscripts else target.replace("n", ""))
                continue
            variable = match[0] if (match := re.match(NAME, target)) else ""
            self.declare(variable, attributes)
            placeholders = word.part(value).placeholders
            self.assignment(variable, placeholders)
            if takes_subscripts or attributes & {"a", "A"}:
                self._variable_name(word.part(target))
                self._declared.extend((variable, placeholder) for placeholder in placeholders)

    def _read(self, arguments: list[Word]) -> None:
        is_option_value = False
        for word in arguments:
            if is_option_value:
                is_option_value = False
            elif word.plain.startswith("-"):
                is_option_value = bool(re.fullmatch(r"-[ers]*[adinNptu]", word.plain))
            else:
                self._variable_name(word)
