"""Validates a policy file or a variable once, and keeps the result on disk.

Validation's imports take half as long as a run, so they happen only for something new. An entry is named by all that
it depends on, and holds paths as they were written. So runs with different variables may share the cache.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cloche_policy.folders import cache_folder

# A change to any of these may change what is valid.
_VALIDATING_MODULES = ("model.py", "validation.py", "variables.py", "conversion.py", "hosts.py")


def file_values(data: object, source: str, environ: Mapping[str, str]) -> dict[str, object]:
    """Returns the checked values that a file's content sets."""

    def validate() -> dict[str, object]:
        from cloche_policy import validation

        return validation.file_layer(data, source)

    return _cached(_entry(("file", data, source), environ), validate)


def variable_values(name: str, environ: Mapping[str, str]) -> dict[str, object]:
    """Returns the checked values that one of these variables sets."""
    text = environ[name]

    def validate() -> dict[str, object]:
        from cloche_policy import validation, variables

        return validation.variable_layer(variables.read(name, text), f"${name}")

    return _cached(_entry(("variable", name, text), environ), validate)


def _entry(subject: object, environ: Mapping[str, str]) -> Path:
    code_times = [os.stat(Path(__file__).with_name(module)).st_mtime_ns for module in _VALIDATING_MODULES]
    name = hashlib.sha256(ascii((code_times, subject)).encode()).hexdigest()
    return cache_folder(environ) / "policies" / name


def _cached(entry: Path, validate: Callable[[], dict[str, object]]) -> dict[str, object]:
    with suppress(OSError, ValueError):  # an entry that is half written is not JSON, and counts as absent
        return dict(json.loads(entry.read_bytes()))
    values = validate()
    if not _may_hold_secret(values):
        with suppress(OSError):
            entry.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            entry.parent.mkdir(0o700, exist_ok=True)
            entry.write_text(json.dumps(values))
    return values


def _may_hold_secret(values: Mapping[str, object]) -> bool:
    env = values.get("env")
    return isinstance(env, dict) and bool(env.get("set"))
