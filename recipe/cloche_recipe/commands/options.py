"""Sorts a command's words into options and operands, by its row of the table."""

import re
from typing import NamedTuple

from cloche_recipe.commands.syntax import Word

MAY_BE_OPTION = "has a word that could expand to options"


class Option(NamedTuple):
    flag: str
    mark: str  # as in the table
    value: Word


class Arguments(NamedTuple):
    options: list[Option]
    operands: list[Word]
    objections: list[str]  # each is a clause that follows the command's name

    def values(self, flags: str) -> list[str]:
        """The value of each use of these flags. It is empty for a flag that takes none."""
        return [option.value.text for option in self.options if option.flag in flags.split()]

    def marked(self, mark: str) -> list[str]:
        return [option.value.text for option in self.options if option.mark == mark]


def shown(text: str) -> str:
    """Script text, short enough to quote in a reason."""
    text = re.sub(r"\$\{(CLOCHE_VALUE_\d+|\?\w*)\}", "…", " ".join(text[:200].split()))
    return f"`{text[:40]}…`" if len(text) > 40 else f"`{text}`"


def _flags_in(text: str, marks: dict[str, tuple[str, str]]) -> list[tuple[str, str | None]]:
    """The flags in one word, each with the value that is joined to it."""
    if text in marks:
        return [(text, None)]
    flag, equals, value = text.partition("=")
    if text.startswith("--") or (len(flag) > 2 and flag in marks):  # Go's tools give long flags one dash
        return [(flag, value if equals else None)]
    if "-NUM" in marks and text[1:].isdigit():
        return [("-NUM", None)]
    found: list[tuple[str, str | None]] = []
    for index, letter in enumerate(text[1:], 2):
        if f"-{letter}" not in marks or marks[f"-{letter}"][0]:
            return [*found, (f"-{letter}", text[index:] or None)]
        found.append((f"-{letter}", None))
    return found


def sort_arguments(words: list[Word], flags: str, *, options_first: bool) -> Arguments:
    """With `options_first`, everything from the first operand on is left as it is."""
    if flags == "*":
        return Arguments([], words, [])
    marks = {flag: (mark, pattern) for flag, mark, pattern in re.findall(r"(-[\w.#-]+)([=+<>/@?]?)(\S*)", flags)}
    options, operands, objections = arguments = Arguments([], [], [])
    remaining = iter(words)
    for word in remaining:
        if word.text == "--":
            operands += remaining
        elif word.text == "-" or not word.text.startswith("-"):
            operands += [word, *remaining] if options_first else [word]
        else:
            for flag, joined in _flags_in(word.text, marks):
                mark, pattern = marks.get(flag, ("", ""))
                value = word._replace(text=joined or "")
                if joined is None and mark not in ("", "?"):
                    value = next(remaining, Word(""))
                if mark == "+":
                    value = next(remaining, Word(""))
                if flag not in marks or (joined is not None and not mark):
                    objections.append(f"with {shown(word.text if flag in marks else flag)} is not known to be safe")
                elif pattern and not re.fullmatch(pattern, value.text, re.DOTALL):
                    objections.append(f"with {shown(f'{flag} {value.text}')} is not known to be safe")
                elif value.splits:
                    objections.append(MAY_BE_OPTION)
                options.append(Option(flag, mark, value))
        if word.splits and not (options_first and operands):
            objections.append(MAY_BE_OPTION)
    return arguments
