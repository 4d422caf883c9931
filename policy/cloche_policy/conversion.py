"""Gives a policy's text the types of its fields.

A file is read as text, and only a field that wants a number, a boolean or a choice converts it. So `PY: 3.10` stays
`3.10`, and `pids: "1200"` is a number. What does not convert is left for validation to refuse.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import TYPE_CHECKING, Literal, Union, get_args, get_origin

from cloche_policy.model import Policy, key_of
from cloche_recipe import yaml_text
from cloche_runner.shared.values import TRUTHS, WrittenFloat, WrittenInt

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


def converted(data: Mapping[str, object]) -> dict[str, object]:
    """Returns a policy's data with each value as its field means it."""
    return _section(data, Policy)


def _section(data: Mapping[str, object], section: "type[DataclassInstance]") -> dict[str, object]:
    kinds = {key_of(each.name): each.type for each in fields(section)}
    return {key: _value(member, kinds.get(key)) for key, member in data.items()}


def _value(value: object, kind: object) -> object:
    """Converts a value for a field whose annotation is `kind`."""
    if isinstance(value, WrittenInt | WrittenFloat):  # from the JSON in a variable
        value = value.text
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        for alternative in get_args(kind):
            value = _value(value, alternative)
        return value
    if isinstance(value, str):
        return _from_text(value, kind)
    if isinstance(value, list) and origin is tuple:
        item_kind, _ellipsis = get_args(kind)
        return [_value(item, item_kind) for item in value]
    if isinstance(value, dict) and origin is dict:
        _key_kind, member_kind = get_args(kind)
        if not is_dataclass(member_kind):  # a map's own scalars are the values of variables, and stay text
            member_kind = str
        return {key: _value(member, member_kind) for key, member in value.items()}
    if isinstance(value, dict) and isinstance(kind, type) and is_dataclass(kind):
        return _section(value, kind)
    return value


def _from_text(text: str, kind: object) -> object:
    word = text.strip().lower()
    if get_origin(kind) is Literal:
        choices = {str(choice): choice for choice in get_args(kind)}
        return choices.get(word, text)
    if kind is bool:
        return TRUTHS.get(word, text)
    if kind in (int, float):
        number = yaml_text.number_in(text)
        if number is not None:  # made plain, since a number's spelling no longer matters
            return int(number) if isinstance(number, int) else float(number)
    return text
