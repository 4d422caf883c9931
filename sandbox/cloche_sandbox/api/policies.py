"""Loads, shows and starts policies."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_policy import layers
from cloche_policy.flags import Flag, layers_of
from cloche_policy.model import AGENT_CLIS, Policy, to_data
from cloche_sandbox.core.caller import Caller

__all__ = [
    "AGENT_CLIS",
    "Choice",
    "Flag",
    "Policy",
    "Setting",
    "load_policy",
    "policy_of",
    "settings_of",
    "write_starter",
]


class Choice(NamedTuple):
    """What a command line says of the policy."""

    name: str | None  # of a built-in policy, or a file
    flags: Sequence[Flag]


class Setting(NamedTuple):
    key: str
    value: object  # with a secret masked
    origin: str


def load_policy(
    choice: str | None = None, values: Mapping[str, object] | None = None, *, caller: Caller | None = None
) -> Policy:
    """The policy that the command line would use, with `values` added as flags are. They are written as in a file."""
    caller = caller or Caller.here()
    added = []
    if values:
        from cloche_policy.validation import file_layer

        added.append(layers.Layer("values", file_layer(dict(values), "values"), adds=True))
    return layers.policy_in_force(choice, added, caller.environ, caller.cwd).policy


def policy_of(choice: Choice, caller: Caller, of_run: Policy | None = None) -> Policy:
    """The policy for a command line. That `of_run` takes the place of the usual one."""
    return _in_force(choice, caller, of_run).policy


def settings_of(choice: Choice, caller: Caller) -> list[Setting]:
    """Each value in force, and where it came from."""
    from cloche_policy.secrets import shown_value

    return [Setting(key, shown_value(key, value), origin) for key, value, origin in _in_force(choice, caller).rows()]


def write_starter(file: Path | None, caller: Caller) -> Path:
    """Writes a commented policy file: by default, the one that every run reads. Returns its path."""
    path = caller.cwd / file if file else layers.default_file(caller.environ)
    layers.write_starter(path)
    return path


def _in_force(choice: Choice, caller: Caller, of_run: Policy | None = None) -> layers.PolicyInForce:
    flags = [layer for flag in choice.flags for layer in layers_of(flag, caller.cwd)]
    own = layers.Layer("the run", to_data(of_run)) if of_run else None
    return layers.policy_in_force(choice.name, flags, caller.environ, caller.cwd, own)
