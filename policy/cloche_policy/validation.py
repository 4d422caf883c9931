"""Checks a policy file or the `CLOCHE_*` variables against the model.

Importing pydantic takes longer than the rest of a run's start, so this is imported only when it is needed.
"""

import difflib
import json
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model

from cloche_policy.model import FORMAT_VERSION, Policy, to_data
from cloche_runner.errors import ClocheError


def file_layer(data: Any, source: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise ClocheError(f"{source}: a policy must be a mapping; `cloche policy init` writes one to start from")
    if data.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise ClocheError(f"{source}: this Cloche reads policy version {FORMAT_VERSION}; upgrade it or set that")
    # A section whose every line is commented out is empty.
    sections = {name for name, value in to_data(Policy()).items() if isinstance(value, dict)}
    data = {key: value for key, value in data.items() if value is not None or key not in sections}
    return _checked(data, source, lambda: TypeAdapter(Policy).validate_json(json.dumps(data), strict=True))


def variable_layer(name: str, value: str) -> dict[str, Any]:
    from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

    class OneVariable(EnvSettingsSource):
        def _load_env_vars(self) -> Mapping[str, str | None]:
            return {name.lower(): None if value == "null" else value}

    members: dict[str, Any] = {each.name: (each.type, None) for each in fields(Policy)}
    settings = create_model("Settings", __base__=BaseSettings, **members)
    try:
        data = OneVariable(settings, env_prefix="CLOCHE_", env_nested_delimiter="__")()
        data = _keep_case(data, name.removeprefix("CLOCHE_").split("__"), value)
    except (SettingsError, ValueError):
        raise ClocheError(f'${name}: write a list or a map as JSON, such as ["a", "b"]') from None
    return _checked(data, f"${name}", lambda: TypeAdapter(Policy).validate_python(data))


def _keep_case(data: dict[str, Any], path: list[str], value: str) -> dict[str, Any]:
    """Two keys that the settings source cannot spell: the names under `env.set`, and `env.pass`."""
    if path[:2] == ["ENV", "SET"] and len(path) > 2:
        return {"env": {"set": {"__".join(path[2:]): value}}}
    return {"env": {"pass": json.loads(value)}} if path == ["ENV", "PASS"] else data


def _checked(data: dict[str, Any], source: str, validate: Callable[[], Policy]) -> dict[str, Any]:
    try:
        return dict(_only(to_data(validate()), data))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        path = [str(part) for part in problem["loc"]]
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
            reason = _unknown_key(path)
        raise ClocheError(f"{source}: {'.'.join(path) or 'policy'}: {reason}") from None


def _unknown_key(path: list[str]) -> str:
    known: Any = to_data(Policy())
    for part in path[:-1]:
        known = known.get(part, {}) if isinstance(known, dict) else {}
    if close := difflib.get_close_matches(path[-1], list(known), 1):
        return f"unknown key; did you mean '{close[0]}'?"
    return "unknown key; `cloche policy show` lists the keys"


def _only(whole: Any, given: Any) -> Any:
    """Of the validated values, those that this layer sets."""
    if isinstance(whole, dict) and isinstance(given, dict):
        return {key: _only(whole[key], given[key]) for key in given}
    return whole
