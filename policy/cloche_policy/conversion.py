"""Gives a policy's text the types of its fields.

A file is read as text, and only a field that wants a number, a boolean or a choice converts it. So `PY: 3.10` stays
`3.10`, and `pids: "1200"` is a number. What does not convert is left for validation to refuse.
"""

from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from cloche_policy.model import key_of
from cloche_recipe import yaml_text
from cloche_runner.shared.values import TRUTHS, WrittenFloat, WrittenInt


def converted(value: Any, kind: Any) -> Any:
    """`value` as a field of this type means it."""
    origin, arguments = get_origin(kind), get_args(kind)
    if isinstance(value, WrittenInt | WrittenFloat):  # from the JSON in a variable
        value = value.text
    if origin in (Union, UnionType):
        for alternative in arguments:
            value = converted(value, alternative)
        return value
    if isinstance(value, str):
        return _from_text(value, kind)
    if isinstance(value, list) and origin is tuple:
        return [converted(item, arguments[0]) for item in value]
    if isinstance(value, dict) and origin is dict:
        # A map's own scalars are the values of variables, and stay text.
        member_kind = arguments[1] if is_dataclass(arguments[1]) else str
        return {key: converted(member, member_kind) for key, member in value.items()}
    if isinstance(value, dict) and is_dataclass(kind):
        kinds = {key_of(each.name): each.type for each in fields(kind)}
        return {key: converted(member, kinds.get(key)) for key, member in value.items()}
    return value


def _from_text(text: str, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        return next((choice for choice in get_args(kind) if str(choice) == text.strip().lower()), text)
    if kind is bool:
        return TRUTHS.get(text.strip().lower(), text)
    if kind in (int, float) and (found := yaml_text.number_in(text)) is not None:
        return int(found) if isinstance(found, int) else float(found)
    return text
