"""Checks a policy file or the `CLOCHE_*` variables against the model.

Importing pydantic takes longer than the rest of a run's start, so this is imported only when it is needed.
"""

import difflib
import json
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model

from cloche_policy.conversion import converted
from cloche_policy.model import FORMAT_VERSION, Policy, to_data
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import parse_json

# In a policy's terms, where pydantic's are Python's.
_REASONS = {
    "tuple_type": "Input should be a list, such as [a, b]",
    "dict_type": "Input should be a mapping",
    "dataclass_type": "Input should be a mapping",
}


def file_layer(data: Any, source: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise ClocheError(f"{source}: a policy must be a mapping; `cloche policy init` writes one to start from")
    data = converted(data, Policy)
    if type(version := data.get("version", FORMAT_VERSION)) is not int or version != FORMAT_VERSION:
        raise ClocheError(f"{source}: this Cloche reads policy version {FORMAT_VERSION}; upgrade it or set that")
    # A section whose every line is commented out is empty.
    sections = {name for name, value in to_data(Policy()).items() if isinstance(value, dict)}
    data = {key: value for key, value in data.items() if value is not None or key not in sections}
    return _checked(data, source, lambda: TypeAdapter(Policy).validate_json(json.dumps(data), strict=True))


def variable_layer(name: str, value: str) -> dict[str, Any]:
    """Each `__` in the name descends one key. Keys are in any case, but a name under `env.set` keeps its own."""
    parts = name.removeprefix("CLOCHE_").split("__", 2)
    path = [part.lower() for part in parts]
    data: Any = value
    if path[:2] == ["env", "set"] and len(path) == 3:
        path[2] = parts[2]
    elif isinstance(default := _default(path), list | dict):
        if type(data := _decoded(value, type(default))) is not type(default):
            shape = 'a list as JSON, such as ["a", "b"]' if isinstance(default, list) else "a map as a JSON object"
            raise ClocheError(f"${name}: write {shape}")
    else:
        data = _decoded(value, str)
    for key in reversed(path):
        data = {key: data}
    data = converted(data, Policy)
    return _checked(data, f"${name}", lambda: TypeAdapter(Policy).validate_python(data))


def _decoded(text: str, kind: type) -> Any:
    """A variable's value as pydantic-settings reads it for a field of this kind; None if it cannot."""
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

    class OneVariable(EnvSettingsSource):
        def _load_env_vars(self) -> dict[str, str | None]:
            return {"value": None if text == "null" else text}

        def decode_complex_value(self, field_name: str, field: Any, value: Any) -> Any:
            return parse_json(value)  # which keeps the spelling of numbers

    try:
        return OneVariable(create_model("Variable", __base__=BaseSettings, value=(kind, None)))().get("value")
    except (SettingsError, RecursionError):
        return None


def _default(path: list[str]) -> Any:
    value = to_data(Policy())
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _checked(data: dict[str, Any], source: str, validate: Callable[[], Policy]) -> dict[str, Any]:
    try:
        return dict(_only(to_data(validate()), data))
    except ValidationError as error:
        # Of a host entry's two forms, the one that got further is the one that was meant.
        problem = max(error.errors(include_input=False)[:2], key=lambda each: "Host" in each["loc"])
        path = [str(part) for part in problem["loc"] if part != "Host"]
        reason = _REASONS.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
            reason = _unknown_key(path)
        if path[:2] == ["network", "allow"] and problem["type"] in ("unexpected_keyword_argument", "missing"):
            reason = "write an entry as HOST:PORT, or as {host: HOST:PORT, access: read, private: true}"
        if len(path) > 2 and path[-1] == "str":  # pydantic names the member of a union that it tried
            path.pop()
            reason = "Input should be text or a number" if path[0] == "env" else "Input should be a size, such as 8g"
            reason = "Input should be a host" if path[0] == "network" else reason
        raise ClocheError(f"{source}: {'.'.join(path) or 'policy'}: {reason}") from None
    except OverflowError:
        raise ClocheError(f"{source}: a number is too large") from None


def _unknown_key(path: list[str]) -> str:
    if close := difflib.get_close_matches(path[-1].lower(), list(_default(path[:-1]) or ()), 1):
        return f"unknown key; did you mean '{close[0]}'?"
    return "unknown key; `cloche policy show` lists the keys"


def _only(whole: Any, given: Any) -> Any:
    """Of the validated values, those that this layer sets."""
    if isinstance(whole, dict) and isinstance(given, dict):
        return {key: _only(whole[key], given[key]) for key in given}
    return whole
