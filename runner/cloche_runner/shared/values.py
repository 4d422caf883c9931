"""Context values: how text is typed, how a value is written, and how templates are filled."""

from __future__ import annotations

import json
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from cloche_runner.shared.plan import Plan

PLACEHOLDER = re.compile(r"\{\{([A-Za-z0-9_.-]+)\}\}")
BUILT_IN_NAMES = ("recipe", "session", "step", "stage")  # in Amplifier's dialect
TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}  # as YAML 1.1 has them
MAX_JSON_DEPTH = 128
_DECIMAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_JSON_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"  # not 007, +5 or .5
_quote = json.JSONEncoder(ensure_ascii=False, default=str).encode


class WrittenInt(int):
    """An integer that keeps its spelling, such as `007`."""

    text: str


class WrittenFloat(float):
    """A float that keeps its spelling, such as `1.10` or the commit id `1234567e8`."""

    text: str


def number(text: str) -> int | float | None:
    """The finite decimal number that `text` spells, if any."""
    if len(text) > 4000 or not re.fullmatch(_DECIMAL, text):
        return None
    plain = int(text) if text.lstrip("+-").isdigit() else float(text)
    if repr(plain) == text:  # the usual case, in a tenth of the memory
        return plain
    value = WrittenInt(plain) if isinstance(plain, int) else WrittenFloat(plain)
    value.text = text
    return None if abs(value) == float("inf") else value


def written_number(text: str) -> int | float | None:
    """As `number`, but also an integer in the bases that YAML has, such as `0x1F`."""
    if len(text) > 1000 or not re.fullmatch(r"[-+]?(?:0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)", text):
        return number(text)
    value = WrittenInt(int(text, 0))
    value.text = text
    return value


def width_in(text: str, most: int) -> int | None:
    """How many rounds a loop's `parallel` runs at once: 0 for one after another, or None if it makes no sense."""
    text = text.strip().lower()
    if text in TRUTHS:
        return most if TRUTHS[text] else 0
    found = written_number(text)
    return min(int(found), most) if found is not None and found >= 0 and found == int(found) else None


def _json_number(text: str) -> int | float:
    if (value := number(text)) is None:
        raise ValueError(f"not a finite number: {text[:20]}")
    return value


_decoder = json.JSONDecoder(parse_int=_json_number, parse_float=_json_number, parse_constant=_json_number)


def parse_json(text: str) -> Any:
    """Strict JSON whose numbers keep their spelling. Raises ValueError for anything else, or for deep nesting."""
    try:
        value = _decoder.decode(text)
        if "\\ud" in text or "\\uD" in text:
            _quote(value).encode()  # half a surrogate pair is not text, and raises a ValueError here
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        level = [
            member
            for item in level
            if isinstance(item, dict | list)
            for member in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return value
    raise ValueError("JSON is nested too deeply")


def from_output(text: str) -> Any:
    """What a step's output is stored as."""
    try:
        return parse_json(text)
    except ValueError:
        return text


def from_text(text: str) -> Any:
    """What text from the command line, a variable or the top recipe's defaults is stored as."""
    if text in ("True", "False"):
        return text == "True"
    if not isinstance(value := from_output(text), str):
        return value
    return text if (value := number(text)) is None else value


def packed(value: Any) -> Any:
    """A value as plain JSON data, which has no way to spell `3.10` or `0x1F`.

    Such a number becomes `["number", text]`. So that it cannot be mistaken, a list becomes `["list", *items]`.
    """
    if isinstance(value, dict):
        return {key: packed(member) for key, member in value.items()}
    if isinstance(value, list):
        return ["list", *map(packed, value)]
    return ["number", value.text] if isinstance(value, WrittenInt | WrittenFloat) else value


def unpacked(data: Any) -> Any:
    """The reverse of `packed`."""
    if isinstance(data, dict):
        return {key: unpacked(member) for key, member in data.items()}
    if not isinstance(data, list):
        return data
    tag, *items = data
    return written_number(items[0]) if tag == "number" else [unpacked(item) for item in items]


def as_shown(value: Any) -> Any:
    """A value for a JSON or YAML writer, with each number that the writer would spell otherwise as text."""
    if isinstance(value, dict):
        return {key: as_shown(member) for key, member in value.items()}
    if isinstance(value, list):
        return [as_shown(item) for item in value]
    return value.text if isinstance(value, WrittenInt | WrittenFloat) else value


def starting_context(plan: Plan) -> dict[str, Any]:
    defaults = unpacked(plan["recipes"][plan["top"]]["defaults"])
    return {**defaults, **{key: from_text(text) for key, text in plan["given"].items()}}


def to_json(value: Any) -> str:
    """Compact JSON with sorted keys."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_quote(key)}:{to_json(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(to_json, value)) + "]"
    if isinstance(value, WrittenInt | WrittenFloat) and re.fullmatch(_JSON_NUMBER, value.text):
        return value.text
    return _quote(value)


def text_form(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, WrittenInt | WrittenFloat):
        return value.text
    if isinstance(value, dict | list | tuple | int | float):
        return to_json(value)
    return "" if value is None else str(value)  # the API may be given a Decimal, a date or a path


def lookup(context: Mapping[str, Any], name: str) -> Any:
    """The value of a placeholder's name. Dots descend through maps only; anything missing is None."""
    value: Any = context
    for part in name.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(part)
    return value


def render(template: str, context: Mapping[str, Any]) -> str:
    return PLACEHOLDER.sub(lambda match: text_form(lookup(context, match[1])), template)


def strings_in(value: Any) -> list[str]:
    """The text in a value, at any depth."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return [text for member in members for text in strings_in(member)]
    return [value] if isinstance(value, str) else []


def slot_name(index: int) -> str:
    return f"CLOCHE_VALUE_{index}"
