"""`cloche runs export`."""

from pathlib import Path

import click

from cloche_cli import output
from cloche_cli.runs import find, run_argument


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@run_argument
def export(directory: Path, run: str | None) -> None:
    """Copy the files that a run made or changed into DIR, with its result, logs and artifacts."""
    from cloche_sandbox.changeset.export import export as export_run

    with find(run) as record:
        notes = export_run(record, directory)
    for note in notes:
        output.warn(output.one_line(note))
    output.show([f"Exported run {record.id[:8]} to {directory}"])
