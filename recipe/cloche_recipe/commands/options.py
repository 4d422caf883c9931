"""Sorts a command's words into options and operands, by its row of the table."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cloche_recipe.commands.parts import Word, shown
from cloche_recipe.commands.table import row as marks

MAY_BE_OPTION = "has a word that could expand to options"

_FLAG_ENTRY = r"(-[\w.#-]+)([=+<>/@?]?)(\S*)"  # a flag, its mark and its pattern, as `table.row` explains them


class Option(NamedTuple):
    """Holds one use of a flag."""

    flag: str
    mark: str  # as in the table
    value: Word


class Arguments(NamedTuple):
    """Holds a command's words once they are sorted. Each `flags` below is one or more flags, parted by spaces."""

    options: list[Option]
    operands: list[Word]
    objections: list[str]  # each is a clause that follows the command's name

    @property
    def operand_texts(self) -> list[str]:
        """Returns the text of each operand."""
        return [word.text for word in self.operands]

    def has(self, flags: str) -> bool:
        """Tells whether any of these flags is used."""
        return bool(self.values(flags))

    def values(self, flags: str) -> list[str]:
        """Returns the value of each use of these flags. It is empty for a flag that takes none."""
        return [option.value.text for option in self.options if option.flag in flags.split()]

    def marked(self, mark: str) -> list[str]:
        """Returns the value of each flag that has this mark in the table."""
        return [option.value.text for option in self.options if option.mark == mark]


class _SafeFlag(NamedTuple):
    """Holds what the table says of one flag."""

    mark: str
    pattern: str  # that its value must match; empty for any


class _WrittenFlag(NamedTuple):
    """Holds one flag as the script has it."""

    flag: str
    joined_value: str | None = None  # as in `-ofile` or `--output=file`


def sort_arguments(words: list[Word], flags: str, *, options_first: bool) -> Arguments:
    """Sorts the words after a command's name by the `flags` of its row, and objects to each option that is not safe.

    With `options_first`, everything from the first operand on is left as it is.
    """
    if flags == marks.ANY_WORD:
        return Arguments(options=[], operands=words, objections=[])
    safe_flags = {flag: _SafeFlag(mark, pattern) for flag, mark, pattern in re.findall(_FLAG_ENTRY, flags)}
    arguments = Arguments(options=[], operands=[], objections=[])
    remaining = iter(words)
    for word in remaining:
        if word.text == "--":
            arguments.operands.extend(remaining)
        elif word.text == "-" or not word.text.startswith("-"):
            arguments.operands.append(word)
            if options_first:
                arguments.operands.extend(remaining)
        else:
            for written in _flags_in(word.text, safe_flags):
                safe = safe_flags.get(written.flag)
                option = _take_option(written, safe, word, remaining)
                arguments.options.append(option)
                if objection := _objection_to_option(option, written, safe, word):
                    arguments.objections.append(objection)
        options_have_ended = options_first and arguments.operands
        if word.splits and not options_have_ended:
            arguments.objections.append(MAY_BE_OPTION)
    return arguments


def _flags_in(text: str, safe_flags: dict[str, _SafeFlag]) -> list[_WrittenFlag]:
    """Splits one word into its flags."""
    if text in safe_flags:
        return [_WrittenFlag(text)]
    flag, equals, value = text.partition("=")
    if text.startswith("--") or (len(flag) > 2 and flag in safe_flags):  # Go's tools give long flags one dash
        return [_WrittenFlag(flag, value if equals else None)]
    if marks.NUMBER_FLAG in safe_flags and text[1:].isdigit():
        return [_WrittenFlag(marks.NUMBER_FLAG)]
    return _short_flags_in(text, safe_flags)


def _short_flags_in(text: str, safe_flags: dict[str, _SafeFlag]) -> list[_WrittenFlag]:
    """Splits a word such as `-fsSofile`. The first flag that is unknown, or takes a value, gets the rest."""
    found = []
    for index in range(1, len(text)):
        flag = f"-{text[index]}"
        if flag not in safe_flags or safe_flags[flag].mark != marks.NO_VALUE:
            found.append(_WrittenFlag(flag, text[index + 1 :] or None))
            break
        found.append(_WrittenFlag(flag))
    return found


def _take_option(written: _WrittenFlag, safe: _SafeFlag | None, word: Word, remaining: Iterator[Word]) -> Option:
    """Gives a flag its value, taking words from `remaining` if it needs them. Of two values, the second is kept."""
    mark = safe.mark if safe else marks.NO_VALUE
    value = word._replace(text=written.joined_value or "")
    if written.joined_value is None and mark not in (marks.NO_VALUE, marks.OPTIONAL_VALUE):
        value = next(remaining, Word(""))
    if mark == marks.TWO_VALUES:
        value = next(remaining, Word(""))
    return Option(written.flag, mark, value)


def _objection_to_option(option: Option, written: _WrittenFlag, safe: _SafeFlag | None, word: Word) -> str:
    if safe is None:
        return _not_known_safe(option.flag)
    if written.joined_value is not None and safe.mark == marks.NO_VALUE:
        return _not_known_safe(word.text)
    if safe.pattern and not re.fullmatch(safe.pattern, option.value.text, re.DOTALL):
        return _not_known_safe(f"{option.flag} {option.value.text}")
    if option.value.splits:
        return MAY_BE_OPTION
    return ""


def _not_known_safe(text: str) -> str:
    return f"with {shown(text)} is not known to be safe"
