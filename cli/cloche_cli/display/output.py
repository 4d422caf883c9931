"""Prints everything that the commands print, in a form that a terminal or a CI runner does not act on."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import IO, AnyStr

import click

format_option = click.option(
    "-f",
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "yaml"], case_sensitive=False),
    default="table",
    help="Output format.",
)

dialect_option = click.option(
    "--dialect",
    type=click.Choice(["amplihack", "amplifier"], case_sensitive=False),
    help="Read the recipe as this; by default it is guessed.",
)

_JSON_SLICE = 1 << 20
# A terminal's codes for colour and for clearing a line, and the carriage return that ends a line.
_DECORATION = r"\x1b\[[0-9;]*[mK]|\r(?=\n|\Z)"
# GitHub Actions obeys a line that begins with `::`. This matches up to the first of the two colons.
_LINE_COMMAND = r"(?m)^([^\S\n]*):(?=:)"
# CI runners obey `##[` and `##vso[` anywhere in a line. This matches the `##`.
_INLINE_COMMAND = r"(?i)##(?=(?:vso)?\[)"
# Controls (but tab and newline), line separators, the marks that reorder text, and bytes that were not UTF-8.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def sanitise(text: str) -> str:
    """Returns untrusted text, made unable to drive a terminal or to give a CI runner commands."""
    # The plain tests come first because they are much faster than the patterns, and most text passes them.
    if not (text.isascii() and text.isprintable()):
        text = re.sub(_DECORATION, "", text)
        text = re.sub(_UNSAFE, _escaped, text)
    if "::" in text:
        text = re.sub(_LINE_COMMAND, r"\1:\\", text)
    if "##" in text:
        text = re.sub(_INLINE_COMMAND, r"##\\", text)
    return text


def _escaped(match: re.Match[str]) -> str:
    return match.group().encode("unicode_escape").decode()


def one_line(text: str) -> str:
    """Escapes the newlines in a name that stands inside a line of ours, so that it cannot forge the next."""
    return text.replace("\n", "\\n")


def shortened(text: str, limit: int, mark: str = "...") -> str:
    """Returns at most `limit` characters, and then the mark if there were more."""
    if len(text) > limit:
        return text[:limit] + mark
    return text


def inert_json(text: str) -> str:
    """Returns JSON text with the same value, and no `##[`, which CI runners act on anywhere in a line."""
    return text.replace("##", "#\\u0023")


def write(stream: IO[AnyStr], pieces: Iterable[AnyStr]) -> None:
    """Writes the pieces as they are. A reader that has gone away does not stop the run."""
    try:
        for piece in pieces:
            stream.write(piece)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # later writes then go nowhere, and succeed


def show(lines: Iterable[str]) -> None:
    """Prints lines on standard output, sanitised."""
    write(sys.stdout, (sanitise(line) + "\n" for line in lines))


def warn(text: str) -> None:
    """Prints a line on standard error, sanitised."""
    write(sys.stderr, [sanitise(text) + "\n"])


def show_json(data: object) -> None:
    """Prints data as JSON on standard output."""
    write(sys.stdout, _json_pieces(data))


def emit(data: object, output_format: str, table: Callable[[], Iterable[str]]) -> None:
    """Prints data in the format that `--format` chose. `table` gives the lines for people to read."""
    if output_format == "table":
        show(table())
    elif output_format == "json":
        show_json(data)
    else:
        from cloche_cli.display.inert_yaml import to_yaml  # only this format needs PyYAML

        write(sys.stdout, [to_yaml(data)])


def _json_pieces(data: object) -> Iterator[str]:
    """Yields a long value in slices, since one output of 10 MB can take 60 MB once escaped."""
    pending: list[str] = []
    for piece in json.JSONEncoder(indent=2).iterencode(data):
        if len(piece) < _JSON_SLICE:
            pending.append(piece)
            continue
        yield inert_json("".join(pending))
        pending.clear()
        for start in range(0, len(piece), _JSON_SLICE):
            # Here every `#` is escaped, since a pair of them could straddle two slices.
            yield piece[start : start + _JSON_SLICE].replace("#", "\\u0023")
    yield inert_json("".join(pending)) + "\n"


def columns(rows: Iterable[Iterable[object]]) -> list[str]:
    """Returns a line for each row, with the cells aligned in columns."""
    table = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return lines


def size(count: float) -> str:
    """Returns a number of bytes as people read it, such as `1.5 MB`."""
    if count < 1000:
        return f"{count:.0f} B"
    for unit in ("kB", "MB"):
        count /= 1000
        if count < 1000:
            return f"{count:.1f} {unit}"
    return f"{count / 1000:.1f} GB"
