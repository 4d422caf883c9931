"""Everything that is printed goes through here."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import IO, Any, AnyStr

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

_SLICE = 1 << 20
# Controls (but tab and newline), line separators, the marks that reorder text, and bytes that were not UTF-8.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def sanitise(text: str) -> str:
    """Untrusted text, made unable to drive a terminal or to give a CI runner commands."""
    if not (text.isascii() and text.isprintable()):
        text = re.sub(r"\x1b\[[0-9;]*[mK]|\r(?=\n|\Z)", "", text)
        text = re.sub(_UNSAFE, lambda match: match[0].encode("unicode_escape").decode(), text)
    if "::" in text:
        text = re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1:\\", text)
    return re.sub(r"(?i)##(?=(?:vso)?\[)", r"##\\", text) if "##" in text else text


def one_line(text: str) -> str:
    """For a name inside a line of ours, where a newline would let it forge the next."""
    return text.replace("\n", "\\n")


def shortened(text: str, limit: int, mark: str = "...") -> str:
    """At most `limit` characters, and then the mark if there were more."""
    return text[:limit] + mark if len(text) > limit else text


def inert_json(text: str) -> str:
    """JSON text with the same value, and no `##[`, which CI runners act on anywhere in a line."""
    return text.replace("##", "#\\u0023")


def write(stream: IO[AnyStr], pieces: Iterable[AnyStr]) -> None:
    """A reader that has gone away does not stop the run."""
    try:
        for piece in pieces:
            stream.write(piece)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show(lines: Iterable[str]) -> None:
    write(sys.stdout, (sanitise(line) + "\n" for line in lines))


def warn(text: str) -> None:
    write(sys.stderr, [sanitise(text) + "\n"])


def emit(data: Any, output_format: str, table: Callable[[], Iterable[str]]) -> None:
    if output_format == "table":
        show(table())
    elif output_format == "json":
        write(sys.stdout, _json_pieces(data))
    else:
        write(sys.stdout, [_yaml(data)])


def _json_pieces(data: Any) -> Iterable[str]:
    """In slices, since one output of 10 MB can take 60 MB once escaped."""
    pending: list[str] = []
    for piece in json.JSONEncoder(indent=2).iterencode(data):
        if len(piece) < _SLICE:
            pending.append(piece)
            continue
        yield inert_json("".join(pending))
        pending.clear()
        for start in range(0, len(piece), _SLICE):
            yield inert_json(piece[start : start + _SLICE]).replace("#", "\\u0023")
    yield inert_json("".join(pending)) + "\n"


def _yaml(data: Any) -> str:
    import yaml

    class Dumper(yaml.CSafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Any, value: str) -> Any:
        # Quoted unless plainly a word: YAML 1.1 and 1.2 readers disagree on the rest, and quoting escapes controls.
        plain = re.fullmatch(r"[A-Za-z/][\w ./-]*", value, re.ASCII)
        value = value.encode(errors="replace").decode()
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style=None if plain else '"')

    Dumper.add_representer(str, text)
    dumped = yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=-1)
    return re.sub("#(?=#)|[\u202a-\u202e\u2066-\u2069]", lambda match: f"\\u{ord(match[0]):04x}", dumped)


def columns(rows: Iterable[Iterable[object]]) -> list[str]:
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 1000 or unit == "GB":
            break
        count /= 1000
    return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
