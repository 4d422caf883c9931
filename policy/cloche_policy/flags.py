"""Turns the command line's flags into layers of the policy."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_policy.layers import Layer, flag
from cloche_policy.model import Typed


class Flag(NamedTuple):
    """One flag that was given."""

    name: str  # such as `--mount`
    key: str  # the policy's, such as `workspace.mounts`
    value: str | int | bool | tuple[str, ...]  # a tuple, if the flag may be repeated


def layers_of(given: Flag, cwd: Path) -> list[Layer]:
    """Paths are made absolute here, so that a run can be resumed from anywhere."""
    if isinstance(given.value, tuple):
        return _layers_of_repeated(given, given.value, cwd)
    if given.key == "agents.mode":
        from cloche_policy import modes

        path = os.path.abspath(cwd / str(given.value))
        if modes.is_path(str(given.value)) and os.path.isfile(path):
            return [flag(given.name, given.key, path)]
    return [flag(given.name, given.key, given.value)]


def _layers_of_repeated(given: Flag, values: Sequence[str], cwd: Path) -> list[Layer]:
    if given.key == "workspace.mounts":
        return [flag(given.name, given.key, [path if path.startswith("~/") else str(cwd / path) for path in values])]
    if given.key == "workspace.show":
        return [flag(given.name, given.key, [Typed(pattern) for pattern in values])]
    if given.key == "credentials":
        return [flag(given.name, given.key, {credential: {} for credential in values})]
    if given.key == "env.pass":
        return [_variable(given, item) for item in values]
    return [flag(given.name, given.key, list(values))]


def _variable(given: Flag, item: str) -> Layer:
    """`NAME` passes a variable, and `NAME=VALUE` sets one."""
    name, equals, text = item.partition("=")
    return flag(given.name, f"env.set.{name}", text) if equals else flag(given.name, given.key, [name])
