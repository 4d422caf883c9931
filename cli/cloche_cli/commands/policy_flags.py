"""The flags that set policy. Every command that starts or describes a run takes the same ones."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cloche_cli.commands.completion import mode_names
from cloche_policy.layers import Layer, flag, settle
from cloche_policy.model import Typed

# flag, the key that it sets, how click reads it
_FLAGS: list[tuple[str, str, dict[str, Any]]] = [
    ("--image", "image", {"metavar": "IMAGE", "help": "host, standard, or any Linux image with bash."}),
    (
        "--apply",
        "workspace.changes",
        {"flag_value": "apply", "default": None, "help": "Apply the changes if the run succeeds."},
    ),
    ("--scratch", "workspace.scratch", {"is_flag": True, "help": "Start in an empty directory."}),
    (
        "--allow-host",
        "network.allow",
        {"multiple": True, "metavar": "HOST[:PORT]", "help": "Let steps reach a host, or pypi, npm, crates or github."},
    ),
    (
        "--credential",
        "credentials",
        {"multiple": True, "metavar": "NAME", "help": "Let steps use a credential, such as github."},
    ),
    ("--env", "env.pass", {"multiple": True, "metavar": "NAME[=VALUE]", "help": "Pass or set a variable."}),
    ("--mount", "workspace.mounts", {"multiple": True, "metavar": "PATH", "help": "Let steps read a path."}),
    (
        "--tool",
        "workspace.tools",
        {"multiple": True, "metavar": "PROGRAM", "help": "Let steps run a program of yours."},
    ),
    ("--show", "workspace.show", {"multiple": True, "metavar": "PATTERN", "help": "Let steps see a hidden file."}),
    (
        "--agent",
        "agents.cli",
        {
            "type": click.Choice(["claude", "codex", "copilot", "auto"], case_sensitive=False),
            "help": "Let agent steps run this CLI.",
        },
    ),
    (
        "--mode",
        "agents.mode",
        {"metavar": "MODE", "shell_complete": mode_names, "help": "Limit the tools that agents may use."},
    ),
    (
        "--step-timeout",
        "timeouts.step",
        {"type": click.IntRange(0), "metavar": "SECONDS", "help": "Cap every step; 0 lifts all step timeouts."},
    ),
]


def _layers(name: str, key: str, value: Any) -> list[Layer]:
    if value is None or value is False or value == ():
        return []
    # Paths are made absolute, so that a run can be resumed from anywhere.
    if name == "--mount":
        return [flag(name, key, [path if path.startswith("~/") else str(Path(path).absolute()) for path in value])]
    if name == "--mode" and os.path.isfile(value) and ("/" in value or value.endswith(".md")):
        return [flag(name, key, os.path.abspath(value))]
    if name == "--show":
        return [flag(name, key, [Typed(pattern) for pattern in value])]
    if name == "--credential":
        return [flag(name, key, {credential: {} for credential in value})]
    if name == "--env":
        pairs = (item.partition("=") for item in value)
        return [flag(name, f"env.set.{var}", text) if equals else flag(name, key, [var]) for var, equals, text in pairs]
    return [flag(name, key, list(value) if isinstance(value, tuple) else value)]


def flag_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command `policy_choice` and `flags`."""

    @functools.wraps(command)
    def with_layers(**options: Any) -> Any:
        flags = [layer for name, key, _ in _FLAGS for layer in _layers(name, key, options.pop(_parameter(name)))]
        return command(flags=flags, **options)

    for name, _, settings in reversed(_FLAGS):
        click.option(name, _parameter(name), **settings)(with_layers)
    return click.option("--policy", "policy_choice", metavar="NAME|FILE", help="default, ci, or a policy file.")(
        with_layers
    )


def policy_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command `settled`: the policy, and where each value came from."""

    @functools.wraps(command)
    def with_policy(policy_choice: str | None, flags: list[Layer], **options: Any) -> Any:
        return command(settled=settle(policy_choice, flags, os.environ), **options)

    return flag_options(with_policy)


def _parameter(name: str) -> str:
    return "flag_" + name[2:].replace("-", "_")
