"""One YAML document, read with the 1.2 core schema and within fixed bounds.

Nodes are built here from the C parser's events. PyYAML's own composer recurses in C, so deep nesting can crash the
process. Stopping at the first event past a bound also spares the scanner, which is quadratic in the nesting.
"""

import json
import os
import re
import stat
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml

from cloche_recipe import yaml_slips
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import written_number

MAX_BYTES = 1_000_000
MAX_DEPTH = 100
MAX_ALIAS_WEIGHT = 8_000_000
MAX_TAG_DIRECTIVES = 1000  # the parser compares each with all before it
NODE_WEIGHT = 32  # beside one for each character

_STANDARD = "tag:yaml.org,2002:"
_SCALAR_TAGS = {"null": type(None), "bool": bool, "int": int, "float": float}
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = r"[-+]?(?:0|[1-9][0-9]*|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)"
_FLOAT = r"[-+]?(?:(?:\.[0-9]+|[0-9]+\.[0-9]*)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)"
_BLANK_LINE = r"(?m)^( *-)?[ \t]++(?=\r?$)"
# In JSON: an escaped backslash, a character in two escapes, or one that YAML refuses or takes for a line's end.
_NOT_IN_YAML = r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|[\x7f-\x9f\u2028\u2029\ufffe\uffff]"


class TooLarge(ClocheError):
    def __init__(self, source: str, size: int) -> None:
        super().__init__(f"{source}: file too large ({size} bytes). Maximum allowed: {MAX_BYTES} bytes")
        self.size = size


class Node:
    """A value and where it was written. `value` is a scalar, a list of nodes, or a dict from key text to node."""

    __slots__ = ("anchored", "bad_key", "height", "key_lines", "line", "quoted", "text", "value", "weight")

    def __init__(self, value: Any, line: int, text: str | None = None) -> None:
        self.value = value
        self.line = line
        self.text = text  # a scalar as written
        self.weight = NODE_WEIGHT + len(text or "")  # its size once aliases are expanded
        self.quoted = False  # or a block, or tagged: anything but a plain scalar
        self.height = 0
        self.anchored = False  # it, or something in it, has an anchor
        self.bad_key = False  # a list or map stands as a key, which matters only if the value is used
        self.key_lines: dict[str, int] = {}


def read(path: Path) -> bytes:
    """The content of a regular file. Raises OSError for anything else, and TooLarge."""
    # Opening a FIFO waits for a writer, and opening a device can act on it.
    if not stat.S_ISREG((status := os.stat(path)).st_mode):
        raise OSError(0, "not a regular file")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        data = file.read(MAX_BYTES + 1) or b""
    if len(data) > MAX_BYTES:
        raise TooLarge(str(path), max(status.st_size, len(data)))
    return data


def parse(data: bytes, source: str) -> Any:
    """Plain data. Keys are always text, numbers keep their spelling, and an empty file is None."""
    return plain(compose(data, source), source)


def parse_as_text(data: bytes, source: str) -> Any:
    """As `parse`, but every scalar other than null is the text that was written."""
    return plain(compose(data, source), source, lambda node: None if node.value is None else node.text)


def plain(node: Node, source: str, scalar: Callable[[Node], Any] = attrgetter("value")) -> Any:
    """A node as plain data, with each scalar as `scalar` reads it."""
    if node.bad_key:
        raise ClocheError(f"{source}:{node.line}: a key must be text; put quotes around a value that starts with {{{{")
    if isinstance(node.value, dict):
        return {key: plain(member, source, scalar) for key, member in node.value.items()}
    if isinstance(node.value, list):
        return [plain(member, source, scalar) for member in node.value]
    return scalar(node)


def number_in(text: str) -> int | float | None:
    """The number that a field holds, in quotes or not. One with no fraction, such as `30.0`, is an integer."""
    found = written_number(text.strip())
    return int(found) if isinstance(found, float) and found.is_integer() else found


def compose(data: bytes, source: str) -> Node:
    if len(data) > MAX_BYTES:
        raise TooLarge(source, len(data))
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ClocheError(f"{source}:{line}: the file is not UTF-8 ({error.reason}); save it as UTF-8") from None
    if text.count("%TAG") > MAX_TAG_DIRECTIVES:
        raise ClocheError(f"{source}:1: too many %TAG directives; remove them")
    try:
        return _Composer(_json_as_yaml(text), source).document()
    except yaml.YAMLError as error:
        # The scanner trips on lines of nothing but blanks. They can be content, so they go only from a file that fails.
        if (tidied := re.sub(_BLANK_LINE, r"\1", text)) != text:
            return compose(tidied.encode(), source)
        raise ClocheError(f"{source}:{yaml_slips.explain(error, text)}") from None


def _json_as_yaml(text: str) -> str:
    """JSON is YAML, except for a few characters in its strings. They get YAML's escape, on the same line."""

    def escaped(match: re.Match[str]) -> str:
        character = json.loads(f'"{match[0]}"')
        return f"\\U{ord(character):08x}"

    if not text.lstrip().startswith("{"):
        return text
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    return re.sub(_NOT_IN_YAML, escaped, text)


def _core_value(text: str) -> Any:
    """Numbers that JSON cannot carry, such as `.inf`, stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "+-.0123456789" and len(text) <= 1000:
        value = written_number(text) if re.fullmatch(f"{_INTEGER}|{_FLOAT}", text) else None
        return text if value is None else value
    return text


class _Composer:
    def __init__(self, text: str, source: str) -> None:
        self.parser: Any = yaml.CSafeLoader(text)
        self.source = source
        self.anchors: dict[str, Node | None] = {}  # None while the anchored value is still open
        self.alias_weight = 0

    def error(self, line: int, message: str) -> ClocheError:
        return ClocheError(f"{self.source}:{line}: {message}")

    def document(self) -> Node:
        try:
            self.parser.get_event()
            if isinstance(self.parser.get_event(), yaml.StreamEndEvent):
                return Node(None, 1, "")
            root = self.node(self.parser.get_event(), 0)
            self.check_spaces(root)
            self.parser.get_event()
            after = self.parser.get_event()
        except UnicodeDecodeError:  # a tag can spell bad UTF-8 with %-escapes
            raise self.error(1, "a tag is not UTF-8; remove it") from None
        if not isinstance(after, yaml.StreamEndEvent):
            raise self.error(
                after.start_mark.line + 1, "more than one YAML document; remove this '---' or split the file"
            )
        return root

    def node(self, event: Any, depth: int) -> Node:
        kind, line = type(event), event.start_mark.line + 1
        if kind is yaml.AliasEvent:
            return self.alias(event.anchor, line, depth)
        if event.anchor:
            self.anchors[event.anchor] = None
        node = self.scalar(event, line) if kind is yaml.ScalarEvent else self.collection(event, line, depth + 1)
        node.quoted = kind is yaml.ScalarEvent and bool(event.style or event.tag)
        if event.anchor:
            self.anchors[event.anchor] = node
            node.anchored = True
        return node

    def check_depth(self, depth: int, line: int) -> None:
        if depth > MAX_DEPTH:
            raise self.error(line, f"nested more than {MAX_DEPTH} levels deep; flatten the data")

    def check_spaces(self, node: Node, *, is_key: bool = False) -> None:
        """With a special space in place of a plain one, a line can still be YAML, but of another shape."""
        if node.text is None or node.quoted or node.text.isascii():
            return
        if re.match(rf"(?:[\w.-]+:|-)?{yaml_slips.ODD_SPACE}", node.text) or (
            is_key and re.match(yaml_slips.ODD_SPACE, node.text[-1])
        ):
            raise self.error(node.line, yaml_slips.ODD_SPACE_ADVICE)

    def alias(self, name: str, line: int, depth: int) -> Node:
        if name not in self.anchors:
            raise self.error(line, f"no anchor &{name[:80]} comes before this alias; quote text that starts with *")
        if (node := self.anchors[name]) is None:
            raise self.error(line, f"the alias *{name[:80]} is inside its own anchor; a value cannot contain itself")
        self.check_depth(depth + node.height, line)
        self.alias_weight += node.weight
        if self.alias_weight > MAX_ALIAS_WEIGHT:
            raise self.error(line, "aliases expand to too much data; repeat less")
        return node

    def bad_tag(self, tag: str, line: int) -> ClocheError:
        shown = tag.replace(_STANDARD, "!!")[:80]
        return self.error(line, f"the tag {shown} is not supported here; remove it, or quote text that starts with !")

    def scalar(self, event: Any, line: int) -> Node:
        text, tag = event.value, event.tag
        if tag is None:
            return Node(text if event.style else _core_value(text), line, text)
        if tag == "!" and not event.style:  # `! grep -q x f` would run with the opposite meaning
            raise self.error(line, "YAML drops a ! that starts a value; put the whole value in single quotes")
        if tag in ("!", _STANDARD + "str"):
            return Node(text, line, text)
        wanted = _SCALAR_TAGS.get(tag.removeprefix(_STANDARD)) if tag.startswith(_STANDARD) else None
        value = _core_value(text)
        if wanted is float and isinstance(value, int):
            value = _core_value(f"{value}.0")
        if wanted is None or not isinstance(value, wanted) or isinstance(value, bool) != (wanted is bool):
            raise self.bad_tag(tag, line)
        return Node(value, line, text)

    def collection(self, start: Any, line: int, depth: int) -> Node:
        self.check_depth(depth, line)
        is_list = type(start) is yaml.SequenceStartEvent
        if start.tag not in (None, "!", _STANDARD + ("seq" if is_list else "map")):
            raise self.bad_tag(start.tag, line)
        end = yaml.SequenceEndEvent if is_list else yaml.MappingEndEvent
        members: list[Node] = []
        merge_keys = set()
        node = Node(members, line)
        node.height = 1
        while type(event := self.parser.get_event()) is not end:
            member = self.node(event, depth)
            if member.text == "<<" and type(event) is yaml.ScalarEvent and not member.quoted:
                merge_keys.add(member)
            is_key = not is_list and len(members) % 2 == 0
            if is_list or is_key or member.line > members[-1].line:  # a value beside its key may hold anything
                self.check_spaces(member, is_key=is_key)
            members.append(member)
            node.weight += member.weight
            node.anchored |= member.anchored
            if member.height >= node.height:
                node.height = member.height + 1
        if not is_list:
            self.pair_up(node, members, merge_keys)
        return node

    def pair_up(self, node: Node, members: list[Node], merge_keys: set[Node]) -> None:
        node.value = {}
        merged = None
        for key, value in zip(members[::2], members[1::2], strict=True):
            if key.text is None:
                node.bad_key = True
            elif key in merge_keys and merged is None:
                merged = value
            elif key in merge_keys or key.text in node.value:
                raise self.error(key.line, f"duplicate key {key.text[:80]!r}; keep one of the two")
            else:
                node.value[key.text], node.key_lines[key.text] = value, key.line
        if merged is None:
            return
        for base in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(base.value, dict):
                raise self.error(base.line, "the merge key << takes a mapping or a list of mappings")
            node.bad_key |= base.bad_key
            for name in base.value:
                if name not in node.value:
                    node.value[name], node.key_lines[name] = base.value[name], base.key_lines[name]
