"""Reads the fields of a mapping by the rules of Amplifier's dialect, which are stricter than amplihack's."""

from collections.abc import Sequence
from typing import TypeVar

from cloche_recipe.dialects import misread_keys
from cloche_recipe.dialects.fields import Fields
from cloche_recipe.yaml_nodes import Node
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import TRUTHS

Choice = TypeVar("Choice", bound=str)

_OPTIONAL_IN_AMPLIHACK = ("description", "version", "agent")


class AmplifierFields(Fields):
    """Reads fields as Amplifier does: as YAML 1.1, in which `yes`, `no`, `on` and `off` are booleans too."""

    truths = TRUTHS

    def required(self, name: str, owner: str) -> str:
        """Takes a text field that must not be blank. `owner` is what the error calls the mapping."""
        text = self.text(name) or ""
        if not text.strip():
            raise self.missing(name, owner)
        return text

    def missing(self, name: str, owner: str) -> ClocheError:
        """Builds the error for a required field that is absent."""
        advice = "add it, or use --dialect amplihack" if name in _OPTIONAL_IN_AMPLIHACK else "add it"
        return self.error(name, f"in Amplifier's dialect {owner} must have '{name}'; {advice}")

    def choice(self, name: str, choices: Sequence[Choice]) -> Choice:
        """Takes a field that must be one of `choices`, in any case. The first is the default."""
        written = self.text(name)
        if not written:
            return choices[0]
        for choice in choices:
            if written.strip().lower() == choice:
                return choice
        raise self.error(name, f"'{name}' must be one of {', '.join(choices)}")

    def refuse_unread(self, owner: str) -> None:
        """Raises ClocheError if any field has not been taken."""
        misread_keys.refuse_conditions(self, owner)
        if self.unread:
            name = next(iter(self.unread))
            raise self.error(name, f"'{name[:80]}' is not a field of {owner} in Amplifier's dialect")

    def _scalar(self, node: Node) -> object:
        text = node.text or ""
        has_mixed_case = text not in (text.lower(), text.title(), text.upper())
        if node.quoted or has_mixed_case:
            return node.value
        return TRUTHS.get(text.lower(), node.value)
