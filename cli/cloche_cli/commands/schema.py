"""Defines `cloche schema`."""

import click

from cloche_cli.display import output


@click.command()
@click.argument("name", type=click.Choice(["recipe", "policy", "result"]))
def schema(name: str) -> None:
    """Print the JSON Schema of a recipe, a policy file or a result."""
    from cloche_sandbox.api.schemas import schema_of  # pydantic is slow to load, and `--help` needs none

    output.show_json(schema_of(name))
