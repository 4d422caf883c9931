"""Says how text becomes a context value, how a value is written, and how templates are filled."""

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
# Python refuses to convert an integer of more than 4,300 decimal digits. These stay below that.
_MAX_DECIMAL_LENGTH = 4000
_MAX_OTHER_BASE_LENGTH = 1000
_DECIMAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_OTHER_BASE = r"[-+]?(?:0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)"
_JSON_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"  # not 007, +5 or .5
_encode_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


class WrittenInt(int):
    """This integer keeps its spelling, such as `007`."""

    text: str


class WrittenFloat(float):
    """This float keeps its spelling, such as `1.10` or the commit id `1234567e8`."""

    text: str


def number(text: str) -> int | float | None:
    """Returns the finite decimal number that `text` spells, if any."""
    if len(text) > _MAX_DECIMAL_LENGTH or not re.fullmatch(_DECIMAL, text):
        return None
    plain = int(text) if text.lstrip("+-").isdigit() else float(text)
    if repr(plain) == text:  # the usual case, in a tenth of the memory
        return plain
    if abs(plain) == float("inf"):
        return None
    value = WrittenInt(plain) if isinstance(plain, int) else WrittenFloat(plain)
    value.text = text
    return value


def written_number(text: str) -> int | float | None:
    """Reads what `number` does, and also an integer in the bases that YAML has, such as `0x1F`."""
    if len(text) > _MAX_OTHER_BASE_LENGTH or not re.fullmatch(_OTHER_BASE, text):
        return number(text)
    value = WrittenInt(int(text, 0))
    value.text = text
    return value


def width_in(text: str, most: int) -> int | None:
    """Returns how many rounds a loop's `parallel` runs at once: 0 for one after another, or None for nonsense."""
    text = text.strip().lower()
    if text in TRUTHS:
        return most if TRUTHS[text] else 0
    width = written_number(text)
    if width is None or width < 0 or width != int(width):
        return None
    return min(int(width), most)


def _json_number(text: str) -> int | float:
    value = number(text)
    if value is None:
        raise ValueError(f"not a finite number: {text[:20]}")
    return value


_decoder = json.JSONDecoder(parse_int=_json_number, parse_float=_json_number, parse_constant=_json_number)


def parse_json(text: str) -> Any:
    """Reads strict JSON, whose numbers keep their spelling. Raises ValueError for anything else, or deep nesting."""
    try:
        value = _decoder.decode(text)
        if "\\ud" in text or "\\uD" in text:
            _encode_json(value).encode()  # half a surrogate pair is not text, and raises a ValueError here
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None
    if _is_too_deep(value):
        raise ValueError("JSON is nested too deeply")
    return value


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        below: list[object] = []
        for item in level:
            if isinstance(item, dict):
                below += item.values()
            elif isinstance(item, list):
                below += item
        if not below:
            return False
        level = below
    return True


def from_output(text: str) -> Any:
    """Returns what a step's output is stored as: its value if it is JSON, or else the text itself."""
    try:
        return parse_json(text)
    except ValueError:
        return text


def from_text(text: str) -> Any:
    """Returns what text from the command line, a variable or the top recipe's defaults is stored as."""
    if text in ("True", "False"):
        return text == "True"
    value = from_output(text)
    if not isinstance(value, str):
        return value
    as_number = number(text)
    return text if as_number is None else as_number


def packed(value: object) -> Any:
    """Returns a value as plain JSON data, which has no way to spell `3.10` or `0x1F`.

    Such a number becomes `["number", text]`. So that it cannot be mistaken, a list becomes `["list", *items]`.
    """
    if isinstance(value, dict):
        return {key: packed(member) for key, member in value.items()}
    if isinstance(value, list):
        return ["list", *map(packed, value)]
    if isinstance(value, WrittenInt | WrittenFloat):
        return ["number", value.text]
    return value


def unpacked(data: object) -> Any:
    """Reverses `packed`."""
    if isinstance(data, dict):
        return {key: unpacked(member) for key, member in data.items()}
    if not isinstance(data, list):
        return data
    tag, *items = data
    if tag == "number":
        return written_number(items[0])
    return [unpacked(item) for item in items]


def as_shown(value: object) -> Any:
    """Returns a value for a JSON or YAML writer, with each number that the writer would spell otherwise as text."""
    if isinstance(value, dict):
        return {key: as_shown(member) for key, member in value.items()}
    if isinstance(value, list):
        return [as_shown(item) for item in value]
    if isinstance(value, WrittenInt | WrittenFloat):
        return value.text
    return value


def starting_context(plan: Plan) -> dict[str, Any]:
    """Returns the top recipe's defaults, with what the user gave laid over them."""
    defaults = unpacked(plan["recipes"][plan["top"]]["defaults"])
    given = {key: from_text(text) for key, text in plan["given"].items()}
    return {**defaults, **given}


def to_json(value: object) -> str:
    """Writes compact JSON with sorted keys. A number keeps its spelling where JSON allows that."""
    if isinstance(value, dict):
        members = [f"{_encode_json(key)}:{to_json(value[key])}" for key in sorted(value)]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(to_json, value)) + "]"
    if isinstance(value, WrittenInt | WrittenFloat) and re.fullmatch(_JSON_NUMBER, value.text):
        return value.text
    return _encode_json(value)


def text_form(value: object) -> str:
    """Returns a value as a template or a variable shows it."""
    if isinstance(value, str):
        return value
    if isinstance(value, WrittenInt | WrittenFloat):
        return value.text
    if isinstance(value, dict | list | tuple | int | float):
        return to_json(value)
    if value is None:
        return ""
    return str(value)  # the API may be given a Decimal, a date or a path


def lookup(context: Mapping[str, object], name: str) -> Any:
    """Returns the value of a placeholder's name. Dots descend through maps only; anything missing is None."""
    value: object = context
    for part in name.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(part)
    return value


def render(template: str, context: Mapping[str, object]) -> str:
    """Fills each placeholder of a template with its value's text."""
    return PLACEHOLDER.sub(lambda match: text_form(lookup(context, match[1])), template)


def strings_in(value: object) -> list[str]:
    """Returns the text in a value, at any depth."""
    if isinstance(value, str):
        return [value]
    texts = []
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        for member in members:
            texts += strings_in(member)
    return texts


def slot_name(index: int) -> str:
    """Returns the shell variable from which a script reads one of its values."""
    return f"CLOCHE_VALUE_{index}"
