"""`cloche image`."""

import os
from contextlib import closing

import click

from cloche_cli.display import output


@click.group()
def image() -> None:
    """Build the standard image."""


@image.command()
@click.option("--bootstrap", is_flag=True, help="Make the base from Debian's packages, where no registry answers.")
@click.option(
    "--agent", "agents", multiple=True, type=click.Choice(["claude", "codex", "copilot"]), help="Add an agent CLI."
)
def build(bootstrap: bool, agents: tuple[str, ...]) -> None:
    """Build the standard image on the current engine."""
    from cloche_sandbox.engines.docker import image_build, images
    from cloche_sandbox.engines.docker.client import Engine

    with closing(Engine(os.environ)) as engine:
        if bootstrap or not agents or not images.find(engine, image_build.standard_reference(), "standard"):
            output.show([f"Built {image_build.build(engine, output.warn, bootstrap=bootstrap)}"])
        for cli in agents:
            output.show([f"Built {image_build.add_agent(engine, cli, os.environ, output.warn)}"])
