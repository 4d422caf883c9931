"""`cloche image`."""

import os
from contextlib import closing

import click

from cloche_cli import output


@click.group()
def image() -> None:
    """Build the standard image."""


@image.command()
@click.option("--bootstrap", is_flag=True, help="Make the base from Debian's packages, where no registry answers.")
def build(bootstrap: bool) -> None:
    """Build the standard image on the current engine."""
    from cloche_sandbox import image_build
    from cloche_sandbox.engine import Engine

    with closing(Engine(os.environ)) as engine:
        output.show([f"Built {image_build.build(engine, output.warn, bootstrap=bootstrap)}"])
