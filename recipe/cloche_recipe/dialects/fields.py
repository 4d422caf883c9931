"""Gives typed access to the fields of a YAML mapping, with errors that name the line."""

from collections.abc import Mapping
from typing import Self

from cloche_recipe.model import Origin
from cloche_recipe.yaml_nodes import Node
from cloche_recipe.yaml_text import number_in, plain
from cloche_runner.shared.errors import ClocheError

MAX_WHOLE = 2**64 - 1


class Fields:
    """Hands out each field of a mapping once, and leaves in `unread` those that nobody takes.

    A field that is null counts as absent. `what` is what an error calls the mapping, such as "a step".
    """

    truths: Mapping[str, bool] = {"true": True, "false": False}

    def __init__(self, node: Node, source: str, what: str) -> None:
        self.source = source
        if not isinstance(node.value, dict) or node.bad_key:
            raise self._wrong_type(node, what, "a mapping")
        self.unread: dict[str, Node] = dict(node.value)
        self.origin = Origin(source, node.line, node.key_lines)

    def error(self, name: str, message: str) -> ClocheError:
        """Builds an error that points at a field's line."""
        return ClocheError(f"{self.origin.at(name)}: {message}")

    def text(self, name: str) -> str | None:
        """Takes a scalar as it was written, so that `version: 1.10` and `command: true` are text."""
        node = self._take(name)
        if node is None:
            return None
        return self._text_of(node, f"'{name}'")

    def flag(self, name: str) -> bool | None:
        """Takes a boolean, in quotes or not."""
        node = self._take(name)
        if node is None:
            return None
        word = (node.text or "").strip().lower()
        if word not in self.truths:
            raise self._wrong_type(node, f"'{name}'", "true or false")
        return self.truths[word]

    def whole(self, name: str) -> int | None:
        """Takes a whole number from 0, in quotes or not."""
        node = self._take(name)
        if node is None:
            return None
        number = number_in(node.text or "")
        if not isinstance(number, int) or not 0 <= number <= MAX_WHOLE:
            raise self._wrong_type(node, f"'{name}'", "a whole number from 0")
        return int(number)  # without its spelling

    def items(self, name: str) -> list[Node]:
        """Takes a list, which is empty if the field is absent."""
        node = self._take(name)
        if node is None:
            return []
        if not isinstance(node.value, list):
            raise self._wrong_type(node, f"'{name}'", "a list")
        return node.value

    def texts(self, name: str) -> tuple[str, ...]:
        """Takes a list of scalars, each as it was written."""
        return tuple(self._text_of(item, f"each of '{name}'") for item in self.items(name))

    def section(self, name: str) -> Self:
        """Takes a nested mapping, which is empty if the field is absent."""
        node = self._take(name) or Node({}, self.origin.line)
        return type(self)(node, self.source, f"'{name}'")

    def data(self, name: str) -> dict[str, object]:
        """Takes a mapping of the user's own values, as plain data."""
        return {key: plain(node, self.source, self._scalar) for key, node in self.section(name).unread.items()}

    def remaining_texts(self) -> dict[str, str]:
        """Takes every field that is left as text, with null as empty text."""
        return {name: self.text(name) or "" for name in list(self.unread)}

    def ignored(self, prefix: str = "") -> dict[str, object]:
        """Returns the unread fields as plain data. They load whatever they hold: one that is not data is None."""
        values: dict[str, object] = {}
        for name, node in self.unread.items():
            try:
                values[prefix + name] = plain(node, self.source)
            except ClocheError:
                values[prefix + name] = None
        return values

    def _take(self, name: str) -> Node | None:
        node = self.unread.pop(name, None)
        if node is None or node.value is None:
            return None
        return node

    def _scalar(self, node: Node) -> object:
        """Returns the value of a scalar in the user's own data, on which the dialects differ."""
        return node.value

    def _text_of(self, node: Node, what: str) -> str:
        if node.text is None:
            raise self._wrong_type(node, what, "text")
        return node.text

    def _wrong_type(self, node: Node, what: str, wanted: str) -> ClocheError:
        return ClocheError(f"{self.source}:{node.line}: {what} must be {wanted}, but is {_describe(node)}")


def _describe(node: Node) -> str:
    if node.bad_key:
        return "a mapping; put quotes around a value that starts with {{"
    if node.text is None:
        return "a list" if isinstance(node.value, list) else "a mapping"
    if node.value is None:
        return "nothing"
    if isinstance(node.value, str):
        return f"the text {node.text[:60]!r}"
    return node.text[:60]


def has_nested_header(top: dict[str, Node]) -> bool:
    """Tells whether the name stands under a `recipe:` key. Amplifier loads such a file, and some are published."""
    return "name" not in top and "recipe" in top and isinstance(top["recipe"].value, dict)
