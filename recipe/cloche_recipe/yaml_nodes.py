"""Builds a YAML document's nodes from the C parser's events, with bounds on depth and on what aliases expand to.

PyYAML's own composer recurses in C, so deep nesting can crash the process. Stopping at the first event past a bound
also spares the scanner, which is quadratic in the nesting.
"""

import re
from collections.abc import Callable
from typing import Any

import yaml

from cloche_recipe.yaml_mistakes import ODD_SPACE, ODD_SPACE_ADVICE
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import written_number

MAX_DEPTH = 100
MAX_ALIAS_WEIGHT = 8_000_000
NODE_WEIGHT = 32  # what a node weighs, beside one for each of its characters

Scalar = str | int | float | bool | None

_STANDARD_TAG = "tag:yaml.org,2002:"  # written as `!!`
_TYPE_BY_TAG = {
    f"{_STANDARD_TAG}null": type(None),
    f"{_STANDARD_TAG}bool": bool,
    f"{_STANDARD_TAG}int": int,
    f"{_STANDARD_TAG}float": float,
}
_KEYWORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = r"[-+]?(?:0|[1-9][0-9]*|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)"
_FLOAT = r"[-+]?(?:(?:\.[0-9]+|[0-9]+\.[0-9]*)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)"
_NUMBER = f"{_INTEGER}|{_FLOAT}"
_MAX_NUMBER_LENGTH = 1000
_ODD_SPACE_AT_START = rf"(?:[\w.-]+:|-)?{ODD_SPACE}"  # at the very start, or after `key:` or a dash


class Node:
    """Holds a value and where it was written. An alias is the same node as its anchor."""

    __slots__ = ("anchored", "bad_key", "height", "key_lines", "line", "quoted", "text", "value", "weight")

    def __init__(self, value: "Scalar | list[Node] | dict[str, Node]", line: int, text: str | None = None) -> None:
        self.value = value
        self.line = line
        self.text = text  # a scalar as written; None for a list or mapping
        self.weight = NODE_WEIGHT + len(text or "")  # its size once aliases are expanded
        self.quoted = False  # it is a scalar in quotes, in a block or with a tag
        self.height = 0  # the levels of lists and mappings in it, itself included
        self.anchored = False  # it, or something in it, has an anchor
        self.bad_key = False  # a list or mapping stands as a key, which matters only if the value is used
        self.key_lines: dict[str, int] = {}


class Composer:
    """Turns the parser's events for one text into nodes."""

    def __init__(self, text: str, source: str) -> None:
        # The C parser's events and marks are of no types that PyYAML's stubs describe in full.
        self._next_event: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        self._source = source
        self._anchors: dict[str, Node | None] = {}  # None while the anchored value is still open
        self._alias_weight = 0

    def document(self) -> Node:
        """Returns the root of the text's only document. Bad syntax raises the parser's own YAMLError."""
        try:
            self._next_event()  # the start of the stream
            document_start = self._next_event()
            if isinstance(document_start, yaml.StreamEndEvent):
                return Node(None, 1, "")
            root = self._node(self._next_event(), 0)
            self._check_spaces(root, is_key=False)
            self._next_event()  # the end of the document
            after = self._next_event()
        except UnicodeDecodeError:  # a tag can spell bad UTF-8 with %-escapes
            raise self._error(1, "a tag is not UTF-8; remove it") from None
        if not isinstance(after, yaml.StreamEndEvent):
            line = after.start_mark.line + 1
            raise self._error(line, "more than one YAML document; remove this '---' or split the file")
        return root

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event.anchor, line, depth)
        if event.anchor:
            self._anchors[event.anchor] = None
        if kind is yaml.ScalarEvent:
            node = Node(self._scalar_value(event, line), line, event.value)
            node.quoted = bool(event.style or event.tag)
        else:
            node = self._collection(event, line, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
            node.anchored = True
        return node

    def _alias(self, name: str, line: int, depth: int) -> Node:
        if name not in self._anchors:
            raise self._error(line, f"no anchor &{name[:80]} comes before this alias; quote text that starts with *")
        node = self._anchors[name]
        if node is None:
            raise self._error(line, f"the alias *{name[:80]} is inside its own anchor; a value cannot contain itself")
        self._check_depth(depth + node.height, line)
        self._alias_weight += node.weight
        if self._alias_weight > MAX_ALIAS_WEIGHT:
            raise self._error(line, "aliases expand to too much data; repeat less")
        return node

    def _scalar_value(self, event: yaml.ScalarEvent, line: int) -> Scalar:
        text: str = event.value
        if event.tag is None:
            return text if event.style else _core_value(text)
        if event.tag == "!" and not event.style:  # `! grep -q x f` would run with the opposite meaning
            raise self._error(line, "YAML drops a ! that starts a value; put the whole value in single quotes")
        if event.tag in ("!", f"{_STANDARD_TAG}str"):
            return text
        return self._tagged_value(text, event.tag, line)

    def _tagged_value(self, text: str, tag: str, line: int) -> Scalar:
        wanted = _TYPE_BY_TAG.get(tag)
        value = _core_value(text)
        if wanted is float and isinstance(value, int):
            value = _core_value(f"{value}.0")
        is_bool_for_int = wanted is int and isinstance(value, bool)  # to Python, a bool is an int
        if wanted is None or not isinstance(value, wanted) or is_bool_for_int:
            raise self._unsupported_tag(tag, line)
        return value

    def _collection(self, start: yaml.CollectionStartEvent, line: int, depth: int) -> Node:
        """Reads a list or a mapping. The members of a mapping come as key, value, key, value."""
        self._check_depth(depth, line)
        is_list = type(start) is yaml.SequenceStartEvent
        own_tag = _STANDARD_TAG + ("seq" if is_list else "map")
        if start.tag not in (None, "!", own_tag):
            raise self._unsupported_tag(start.tag, line)
        end = yaml.SequenceEndEvent if is_list else yaml.MappingEndEvent
        members: list[Node] = []
        merge_keys = set()
        node = Node(members, line)
        node.height = 1
        while True:
            event = self._next_event()
            if type(event) is end:
                break
            member = self._node(event, depth)
            if member.text == "<<" and type(event) is yaml.ScalarEvent and not member.quoted:
                merge_keys.add(member)
            is_key = not is_list and len(members) % 2 == 0
            if is_list or is_key or member.line > members[-1].line:  # a value beside its key may hold anything
                self._check_spaces(member, is_key=is_key)
            members.append(member)
            node.weight += member.weight
            node.anchored |= member.anchored
            if member.height >= node.height:
                node.height = member.height + 1
        if not is_list:
            self._make_mapping(node, members, merge_keys)
        return node

    def _make_mapping(self, node: Node, members: list[Node], merge_keys: set[Node]) -> None:
        entries: dict[str, Node] = {}
        node.value = entries
        merged = None
        for key, value in zip(members[::2], members[1::2], strict=True):
            if key.text is None:
                node.bad_key = True
            elif key in merge_keys and merged is None:
                merged = value
            elif key in merge_keys or key.text in entries:
                raise self._error(key.line, f"duplicate key {key.text[:80]!r}; keep one of the two")
            else:
                entries[key.text] = value
                node.key_lines[key.text] = key.line
        if merged is not None:
            self._merge(node, entries, merged)

    def _merge(self, node: Node, entries: dict[str, Node], merged: Node) -> None:
        """Adds to a mapping's entries those of the value of its `<<` key. A key that it already has stays."""
        bases = merged.value if isinstance(merged.value, list) else [merged]
        for base in bases:
            if not isinstance(base.value, dict):
                raise self._error(base.line, "the merge key << takes a mapping or a list of mappings")
            node.bad_key |= base.bad_key
            for name, value in base.value.items():
                if name not in entries:
                    entries[name] = value
                    node.key_lines[name] = base.key_lines[name]

    def _check_depth(self, depth: int, line: int) -> None:
        if depth > MAX_DEPTH:
            raise self._error(line, f"nested more than {MAX_DEPTH} levels deep; flatten the data")

    def _check_spaces(self, node: Node, *, is_key: bool) -> None:
        """Refuses a special space in place of a plain one. The line may still be YAML, but of another shape."""
        if node.text is None or node.quoted or node.text.isascii():
            return
        ends_a_key = is_key and re.match(ODD_SPACE, node.text[-1])
        if ends_a_key or re.match(_ODD_SPACE_AT_START, node.text):
            raise self._error(node.line, ODD_SPACE_ADVICE)

    def _unsupported_tag(self, tag: str, line: int) -> ClocheError:
        shown = tag.replace(_STANDARD_TAG, "!!")[:80]
        return self._error(line, f"the tag {shown} is not supported here; remove it, or quote text that starts with !")

    def _error(self, line: int, message: str) -> ClocheError:
        return ClocheError(f"{self._source}:{line}: {message}")


def _core_value(text: str) -> Scalar:
    """Types a plain scalar by the core schema. Numbers that JSON cannot carry, such as `.inf`, stay text."""
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if text[0] in "+-.0123456789" and len(text) <= _MAX_NUMBER_LENGTH and re.fullmatch(_NUMBER, text):
        number = written_number(text)
        if number is not None:
            return number
    return text
