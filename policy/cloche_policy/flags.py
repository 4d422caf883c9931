"""Turns the command line's flags into layers of the policy."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_policy.layers import Layer, flag
from cloche_policy.model import FlagPattern


class Flag(NamedTuple):
    """Describes one flag that was given."""

    name: str  # such as `--mount`
    key: str  # the policy's, such as `workspace.mounts`
    value: str | int | bool | tuple[str, ...]  # a tuple, if the flag may be repeated


def layers_of(given: Flag, cwd: Path) -> list[Layer]:
    """Returns the layers that a flag stands for. Paths are made absolute, so that a run can be resumed anywhere."""
    if isinstance(given.value, tuple):
        return _layers_of_repeated(given, given.value, cwd)
    if given.key == "agents.mode":
        return [flag(given.name, given.key, _mode(str(given.value), cwd))]
    return [flag(given.name, given.key, given.value)]


def _layers_of_repeated(given: Flag, values: Sequence[str], cwd: Path) -> list[Layer]:
    if given.key == "workspace.mounts":
        return [flag(given.name, given.key, [_mount(path, cwd) for path in values])]
    if given.key == "workspace.show":
        return [flag(given.name, given.key, [FlagPattern(pattern) for pattern in values])]
    if given.key == "credentials":
        return [flag(given.name, given.key, {credential: {} for credential in values})]
    if given.key == "env.pass":
        return [_variable_layer(given, item) for item in values]
    return [flag(given.name, given.key, list(values))]


def _mode(choice: str, cwd: Path) -> str:
    from cloche_policy import modes

    path = os.path.abspath(cwd / choice)
    if modes.is_path(choice) and os.path.isfile(path):
        return path
    return choice


def _mount(path: str, cwd: Path) -> str:
    return path if path.startswith("~/") else str(cwd / path)


def _variable_layer(given: Flag, item: str) -> Layer:
    """Passes a variable for `NAME`, and sets one for `NAME=VALUE`."""
    name, equals, text = item.partition("=")
    if equals:
        return flag(given.name, f"env.set.{name}", text)
    return flag(given.name, given.key, [name])
