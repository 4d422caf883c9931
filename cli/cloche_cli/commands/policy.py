"""`cloche policy`."""

import json
from pathlib import Path

import click

from cloche_cli.commands.common import caller
from cloche_cli.commands.policy_flags import choice_options
from cloche_cli.display import output
from cloche_sandbox.api import policies


@click.group()
def policy() -> None:
    """Show or start a policy."""


@policy.command()
@choice_options
@output.format_option
def show(policy_choice: policies.Choice, output_format: str) -> None:
    """Print each value in force, and where it came from."""
    settings = policies.settings_of(policy_choice, caller())
    rows = [(each.key, json.dumps(each.value), each.origin) for each in settings]
    data = {each.key: {"value": each.value, "from": each.origin} for each in settings}
    output.emit(data, output_format, lambda: output.columns([("KEY", "VALUE", "FROM"), *rows]))


@policy.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
def init(file: Path | None) -> None:
    """Write a commented policy file: by default, the one that every run reads."""
    path = policies.write_starter(file, caller())
    output.show([f"Wrote {file}. Use it with --policy {path}" if file else f"Wrote {path}"])
