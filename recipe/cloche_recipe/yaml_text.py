"""Reads one YAML document, with the 1.2 core schema and within fixed bounds. `yaml_nodes` builds its nodes."""

import json
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from cloche_recipe import yaml_mistakes
from cloche_recipe.yaml_nodes import Composer, Node, Scalar
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import written_number

MAX_BYTES = 1_000_000
MAX_TAG_DIRECTIVES = 1000  # the parser compares each with all before it

# The blanks on a line that holds nothing else, or only a list's dash, which is group 1.
_BLANK_LINE = r"(?m)^( *-)?[ \t]++(?=\r?$)"
_JSON_THAT_YAML_MISREADS = r"""(?ix)
    \\\\                                    # an escaped backslash, so that it is not taken to start an escape
  | \\ud[89ab]\w\w \\ud[c-f]\w\w            # one character in two escapes
  | [\x7f-\x9f\u2028\u2029\ufffe\uffff]     # one that YAML refuses, or takes for the end of a line
"""


class TooLarge(ClocheError):
    """Says that a file is over MAX_BYTES."""

    def __init__(self, source: str, size: int) -> None:
        super().__init__(f"{source}: file too large ({size} bytes). Maximum allowed: {MAX_BYTES} bytes")
        self.size = size


def read(path: Path) -> bytes:
    """Returns the content of a regular file. It raises OSError for anything else, and TooLarge."""
    # Opening a FIFO waits for a writer, and opening a device can act on it.
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "not a regular file")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        data = file.read(MAX_BYTES + 1) or b""
    if len(data) > MAX_BYTES:
        raise TooLarge(str(path), max(status.st_size, len(data)))
    return data


def parse(data: bytes, source: str) -> Any:
    """Parses a document into plain data. Keys are text, numbers keep their spelling, and an empty file is None."""
    return plain(compose(data, source), source)


def parse_as_text(data: bytes, source: str) -> Any:
    """Parses a document as `parse` does, but gives every scalar other than null as the text that was written."""
    return plain(compose(data, source), source, _text_as_written)


def compose(data: bytes, source: str) -> Node:
    """Parses a document into nodes, which know their lines. Errors call the file `source`."""
    if len(data) > MAX_BYTES:
        raise TooLarge(source, len(data))
    text = _decode(data, source)
    if text.count("%TAG") > MAX_TAG_DIRECTIVES:
        raise ClocheError(f"{source}:1: too many %TAG directives; remove them")
    try:
        return Composer(_json_as_yaml(text), source).document()
    except yaml.YAMLError as error:
        # The scanner trips on lines of nothing but blanks. They can be content, so they go only from a file that fails.
        tidied = re.sub(_BLANK_LINE, r"\1", text)
        if tidied != text:
            return compose(tidied.encode(), source)
        raise ClocheError(f"{source}:{yaml_mistakes.explain(error, text)}") from None


def plain(node: Node, source: str, read_scalar: Callable[[Node], object] | None = None) -> object:
    """Turns a node into plain data. `read_scalar` gives each scalar another value than the core schema's."""
    if node.bad_key:
        raise ClocheError(f"{source}:{node.line}: a key must be text; put quotes around a value that starts with {{{{")
    if isinstance(node.value, dict):
        return {key: plain(member, source, read_scalar) for key, member in node.value.items()}
    if isinstance(node.value, list):
        return [plain(member, source, read_scalar) for member in node.value]
    return read_scalar(node) if read_scalar else node.value


def number_in(text: str) -> int | float | None:
    """Reads the number that a field holds, in quotes or not. One with no fraction, such as `30.0`, is an integer."""
    number = written_number(text.strip())
    if isinstance(number, float) and number.is_integer():
        return int(number)
    return number


def _text_as_written(node: Node) -> Scalar:
    return None if node.value is None else node.text


def _decode(data: bytes, source: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ClocheError(f"{source}:{line}: the file is not UTF-8 ({error.reason}); save it as UTF-8") from None


def _json_as_yaml(text: str) -> str:
    """Gives YAML's escape to the few characters that keep a JSON text from being YAML. No line moves."""
    if not text.lstrip().startswith("{"):
        return text
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    return re.sub(_JSON_THAT_YAML_MISREADS, _yaml_escape, text)


def _yaml_escape(match: re.Match[str]) -> str:
    character = json.loads(f'"{match[0]}"')
    return f"\\U{ord(character):08x}"
