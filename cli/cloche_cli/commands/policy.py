"""`cloche policy`."""

import json
import os
from pathlib import Path

import click

from cloche_cli.commands.policy_flags import policy_options
from cloche_cli.display import output
from cloche_policy.layers import Settled, default_file, write_starter
from cloche_policy.secrets import shown_value


@click.group()
def policy() -> None:
    """Show or start a policy."""


@policy.command()
@policy_options
@output.format_option
def show(settled: Settled, output_format: str) -> None:
    """Print each value in force, and where it came from."""
    rows = [(key, shown_value(key, value), origin) for key, value, origin in settled.rows()]
    table = [("KEY", "VALUE", "FROM"), *((key, json.dumps(value), origin) for key, value, origin in rows)]
    data = {key: {"value": value, "from": origin} for key, value, origin in rows}
    output.emit(data, output_format, lambda: output.columns(table))


@policy.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
def init(file: Path | None) -> None:
    """Write a commented policy file: by default, the one that every run reads."""
    path = file or default_file(os.environ)
    write_starter(path)
    output.show([f"Wrote {path}" + (f". Use it with --policy {path.absolute()}" if file else "")])
