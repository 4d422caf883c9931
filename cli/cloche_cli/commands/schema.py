"""`cloche schema`."""

import click

from cloche_cli.display import output


@click.command()
@click.argument("name", type=click.Choice(["recipe", "policy", "result"]))
def schema(name: str) -> None:
    """Print the JSON Schema of a recipe, a policy file or a result."""
    from cloche_sandbox.api.schemas import schema_of

    output.emit(schema_of(name), "json", list)
