"""`cloche runs list`, `show` and `rm`."""

import click

from cloche_cli.commands.common import caller, run_argument
from cloche_cli.commands.completion import run_ids
from cloche_cli.display import output, result_table
from cloche_sandbox.api import records

_HEADING = ["RUN", "STARTED (UTC)", "RECIPE", "STATUS", "CHANGES", "SIZE", "DIRECTORY"]


@click.command("list")
@output.format_option
def list_command(output_format: str) -> None:
    """List runs, newest first."""
    rows = records.list_runs(caller=caller())
    output.emit(
        rows, output_format, lambda: output.columns([_HEADING, *map(_run_cells, rows)]) if rows else ["No runs yet."]
    )


@click.command()
@run_argument
@output.format_option
def show(run: str | None, output_format: str) -> None:
    """Print a run's result again."""
    result_table.show(records.show(run, caller=caller()), output_format)


@click.command()
@click.argument("run", nargs=-1, shell_complete=run_ids)
def rm(run: tuple[str, ...]) -> None:
    """Remove runs, with their logs and any held changes. With no RUN, this directory's latest if it holds none."""
    for run_id in records.remove(run, caller()):
        output.show([f"Removed {run_id}"])


def _run_cells(row: records.RunRow) -> list[str]:
    return [
        row["run_id"][:8],
        row["started_at"][:19].replace("T", " "),
        row.get("recipe_name", "")[:40],
        row["status"],
        row["changes"]["state"] if "changes" in row else "",
        output.size(row["size"]),
        row.get("started_from", ""),
    ]
