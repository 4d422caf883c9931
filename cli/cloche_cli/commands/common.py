"""What several commands have in common."""

import click

from cloche_cli.commands import completion
from cloche_cli.display import output
from cloche_sandbox.api import Caller

recipe_argument = click.argument("recipe", shell_complete=completion.recipe_names)
run_argument = click.argument("run", required=False, shell_complete=completion.run_ids)


def caller() -> Caller:
    """This process, with its warnings on stderr."""
    return Caller.here(output.warn)
