"""`cloche runs export`."""

from pathlib import Path

import click

from cloche_cli.commands.changes import patterns_from
from cloche_cli.commands.runs import find, run_argument
from cloche_cli.display import output


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@run_argument
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave these paths out; .git leaves out commits.")
@click.option("--ignored", is_flag=True, help="Also copy the files that git ignores.")
def export(directory: Path, run: str | None, exclude: tuple[str, ...], ignored: bool) -> None:
    """Copy the files that a run made or changed into DIR, with its result, logs and artifacts."""
    from cloche_sandbox.changes.export import export as export_run

    with find(run) as record:
        notes = export_run(record, directory, patterns_from(exclude), with_ignored=ignored)
    for note in notes:
        output.warn(output.one_line(note))
    output.show([f"Exported run {record.id[:8]} to {directory}"])
