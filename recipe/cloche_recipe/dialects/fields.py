"""Typed access to the fields of a YAML mapping, with errors that name the line."""

from collections.abc import Mapping
from typing import Any, Self

from cloche_recipe.model import Origin
from cloche_recipe.yaml_text import Node, number_in, plain
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import TRUTHS

MAX_WHOLE = 2**64 - 1


def _describe(node: Node) -> str:
    if node.bad_key:
        return "a mapping; put quotes around a value that starts with {{"
    if node.text is None:
        return "a list" if isinstance(node.value, list) else "a mapping"
    if node.value is None:
        return "nothing"
    return f"the text {node.text[:60]!r}" if isinstance(node.value, str) else node.text[:60]


class Fields:
    """A field that is null counts as absent. Fields that are never asked for are left in `unread`."""

    truths: Mapping[str, bool] = {"true": True, "false": False}

    def __init__(self, node: Node, source: str, what: str) -> None:
        self.source = source
        if not isinstance(node.value, dict) or node.bad_key:
            raise self._wrong(node, what, "a mapping")
        self.unread: dict[str, Node] = dict(node.value)
        self.origin = Origin(source, node.line, node.key_lines)

    def error(self, name: str, message: str) -> ClocheError:
        return ClocheError(f"{self.origin.at(name)}: {message}")

    def _wrong(self, node: Node, what: str, wanted: str) -> ClocheError:
        return ClocheError(f"{self.source}:{node.line}: {what} must be {wanted}, but is {_describe(node)}")

    def _take(self, name: str) -> Node | None:
        node = self.unread.pop(name, None)
        return None if node is None or node.value is None else node

    def _text(self, node: Node, what: str) -> str:
        if node.text is None:
            raise self._wrong(node, what, "text")
        return node.text

    def text(self, name: str) -> str | None:
        """As written, so `version: 1.10` and `command: true` are text."""
        return None if (node := self._take(name)) is None else self._text(node, f"'{name}'")

    def flag(self, name: str) -> bool | None:
        if (node := self._take(name)) is None:
            return None
        if (truth := self.truths.get((node.text or "").strip().lower())) is None:
            raise self._wrong(node, f"'{name}'", "true or false")
        return truth

    def whole(self, name: str) -> int | None:
        if (node := self._take(name)) is None:
            return None
        found = number_in(node.text or "")
        if not isinstance(found, int) or not 0 <= found <= MAX_WHOLE:
            raise self._wrong(node, f"'{name}'", "a whole number from 0")
        return int(found)

    def items(self, name: str) -> list[Node]:
        if (node := self._take(name)) is None:
            return []
        if not isinstance(node.value, list):
            raise self._wrong(node, f"'{name}'", "a list")
        return node.value

    def texts(self, name: str) -> tuple[str, ...]:
        return tuple(self._text(item, f"each of '{name}'") for item in self.items(name))

    def section(self, name: str) -> Self:
        return type(self)(self._take(name) or Node({}, self.origin.line), self.source, f"'{name}'")

    def data(self, name: str) -> dict[str, Any]:
        return {key: plain(node, self.source, self._scalar) for key, node in self.section(name).unread.items()}

    def _scalar(self, node: Node) -> Any:
        return node.value

    def ignored(self, prefix: str = "") -> dict[str, Any]:
        """The unread fields, which load whatever they hold."""
        found = {}
        for name, node in self.unread.items():
            try:
                found[prefix + name] = plain(node, self.source)
            except ClocheError:
                found[prefix + name] = None
        return found


class AmplifierFields(Fields):
    """Amplifier reads YAML 1.1, in which `yes`, `no`, `on` and `off` are booleans too."""

    truths = TRUTHS

    def _scalar(self, node: Node) -> Any:
        text = node.text or ""
        if node.quoted or text not in (text.lower(), text.title(), text.upper()):
            return node.value
        return TRUTHS.get(text.lower(), node.value)
