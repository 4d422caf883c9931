"""Turns the parts of a review into text that is masked, and cannot drive a terminal.

Every line that the run wrote is indented or signed, so none can pass for one of ours.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import click

from cloche_cli.display import output
from cloche_sandbox.api.review import Compared, FileDiff, Review

_COLOURS = {"@": "cyan", "+": "green", "-": "red"}
_SIGNED_LINE = r"(?m)^(?P<sign>[@+-]).*"
_RESET = "\x1b[0m"


class Quoted(NamedTuple):
    """Holds text of the run's, such as a commit's message."""

    text: str


class Renamed(NamedTuple):
    """Names a file that has the same content and mode at a new path."""

    old: str
    new: str


Part = str | Quoted | FileDiff | Renamed  # a plain string is one line of ours


def rendered(review: Review, parts: Iterable[Part], *, stat: bool = False, colour: bool = False) -> Iterator[str]:
    """Yields the text in blocks of whole lines. With `stat`, a file gets a row in place of its patch."""
    parts = list(parts if stat else _without_repeats(review, parts))
    # Files are compared in batches. `next` gives the result for each one in its turn.
    compared = review.compare(part for part in parts if isinstance(part, FileDiff))
    for are_rows, group in groupby(parts, lambda part: stat and isinstance(part, FileDiff | Renamed)):
        if are_rows:
            yield from _table(review, group, compared)
            continue
        for part in group:
            if isinstance(part, FileDiff):
                patch = escaped(review.screen.patch(next(compared)).decode(errors="backslashreplace"))
                yield _coloured(patch) if colour else patch
            elif isinstance(part, Renamed):
                yield _line(review, f"Renamed, and otherwise the same: {_both_names(review, part)}", colour=colour)
            elif isinstance(part, Quoted):
                yield _indented(review, part)
            else:
                yield _line(review, part, colour=colour)


def escaped(text: str) -> str:
    """Makes text harmless. Colour codes are shown, and not dropped as in logs: a reviewer must see every byte."""
    return output.sanitise(text.replace("\x1b", "\\x1b"))


def _without_repeats(review: Review, parts: Iterable[Part]) -> Iterator[Part]:
    """A merge or a stash has the same changes as its parents."""
    seen: set[FileDiff] = set()
    for part in parts:
        if not isinstance(part, FileDiff):
            yield part
        elif part in seen:
            yield f"The same change as above: {review.screen.text(part.path)}"
        else:
            seen.add(part)
            yield part


def _both_names(review: Review, renamed: Renamed) -> str:
    return f"{review.screen.text(renamed.old)} -> {review.screen.text(renamed.new)}"


def _indented(review: Review, quoted: Quoted) -> str:
    lines = escaped(review.screen.text(quoted.text)).rstrip("\n").split("\n")
    return "".join(f"    {line}\n" for line in lines)


def _line(review: Review, text: str, *, colour: bool) -> str:
    line = escaped(output.one_line(review.screen.text(text)))
    if colour and line:
        line = click.style(line, fg="yellow")
    return line + "\n"


def _table(review: Review, files: Iterable[Part], compared: Iterator[Compared]) -> Iterator[str]:
    rows = []
    for file in files:
        if isinstance(file, Renamed):
            rows.append(["renamed", _both_names(review, file), ""])
        else:
            change = next(compared)
            rows.append([change.diff.verb, review.screen.text(change.diff.path), _amount(change)])
    for line in output.columns(rows):
        yield escaped(line) + "\n"


def _amount(compared: Compared) -> str:
    diff = compared.diff
    if diff.type != "file":
        amount = diff.type
    elif compared.texts is None:
        amount = f"binary, {output.size(diff.sides[-1].size)}"
    else:
        amount = f"+{compared.lines_added} -{compared.lines_removed}"
    if diff.old and diff.new and diff.changes_mode:
        amount += f" mode {diff.old.permissions} -> {diff.new.permissions}"
    return amount


def _coloured(patch: str) -> str:
    header, marker, rest = patch.partition("\n@@")
    hunks = marker.removeprefix("\n") + rest
    starts = {sign: click.style("", fg=colour, reset=False) for sign, colour in _COLOURS.items()}
    bold = "".join(click.style(line, bold=True) + "\n" for line in header.splitlines())
    return bold + re.sub(_SIGNED_LINE, lambda line: starts[line["sign"]] + line.group() + _RESET, hunks)
