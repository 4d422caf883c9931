"""`cloche runs apply`, `undo` and `export`."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from cloche_cli.commands.common import caller, run_argument
from cloche_cli.display import output
from cloche_sandbox.api import changes

_to_option = click.option("--to", metavar="DIR", help="Where the workspace is now, if it has moved.")
_exclude_option = click.option(
    "--exclude", multiple=True, metavar="PATTERN", help="Leave these paths out; .git leaves out commits."
)


@click.command()
@run_argument
@_exclude_option
@click.option("--allow-protected", is_flag=True, help="Also change paths that tools act on unasked.")
@_to_option
def apply(run: str | None, exclude: tuple[str, ...], allow_protected: bool, to: str | None) -> None:
    """Make a run's changes in the workspace: all of them, or none."""
    try:
        output.show(changes.apply_run(run, _patterns(exclude), to, caller(), allow_protected=allow_protected).lines())
    except changes.NothingChanged as nothing:
        output.show([str(nothing)])


@click.command()
@run_argument
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Keep these paths as they are; .git keeps commits.")
@_to_option
def undo(run: str | None, exclude: tuple[str, ...], to: str | None) -> None:
    """Reverse `apply`. The changes are then held again."""
    landed = changes.undo_run(run, _patterns(exclude), to, caller())
    output.show(["Undone, but for what you excluded." if exclude else "Undone.", *landed.lines()])


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@run_argument
@_exclude_option
@click.option("--ignored", is_flag=True, help="Also copy the files that git ignores.")
def export(directory: Path, run: str | None, exclude: tuple[str, ...], ignored: bool) -> None:
    """Copy the files that a run made or changed into DIR, with its result, logs and artifacts."""
    exported = changes.export_run(run, directory, _patterns(exclude), caller(), ignored=ignored)
    for note in exported.notes:
        output.warn(output.one_line(note))
    output.show([f"Exported run {exported.short_id} to {directory}"])


def _patterns(exclude: Sequence[str]) -> list[str]:
    """One that starts with `./` or `../` is a path from here, as a shell completes it."""
    return [os.path.abspath(each) if each.startswith(("./", "../")) else each for each in exclude]
