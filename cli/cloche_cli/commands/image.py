"""`cloche image`."""

import click

from cloche_cli.commands.common import caller
from cloche_cli.display import output
from cloche_sandbox.api import machine
from cloche_sandbox.api.policies import AGENT_CLIS


@click.group()
def image() -> None:
    """Build the standard image."""


@image.command()
@click.option("--bootstrap", is_flag=True, help="Make the base from Debian's packages, where no registry answers.")
@click.option("--agent", "agents", multiple=True, type=click.Choice(AGENT_CLIS), help="Add an agent CLI.")
def build(bootstrap: bool, agents: tuple[str, ...]) -> None:
    """Build the standard image on the current engine."""
    for name in machine.build_images(agents, output.warn, caller(), bootstrap=bootstrap):
        output.show([f"Built {name}"])
