"""`cloche runs list`, `show`, `logs` and `rm`."""

import sys
from collections.abc import Iterable, Iterator

import click

from cloche_cli.commands.common import caller, run_argument
from cloche_cli.commands.completion import run_ids
from cloche_cli.display import output, result_table
from cloche_cli.display.lines import Lines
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
@run_argument
@click.option("--step", metavar="ID", help="Only this step, without the names.")
@click.option("--network", is_flag=True, help="Each request that steps made, in place of what they printed.")
@output.format_option
def logs(run: str | None, step: str | None, network: bool, output_format: str) -> None:
    """Print everything that a run's steps printed."""
    if network:
        entries = records.requests(run, step, caller())
        output.emit(records.to_data(entries), output_format, lambda: output.columns(map(_request_cells, entries)))
    elif output_format == "table":
        output.write(sys.stdout, _log_text(records.printed(run, step, caller()), with_names=not step))
    else:
        raise click.UsageError("--format goes with --network; `runs show` gives the steps' outputs as data.")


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


def _request_cells(entry: records.AuditEntry) -> list[str]:
    if entry.refused:
        outcome = f"refused: {entry.refused}"
    elif entry.failed:
        outcome = f"failed: {entry.failed}"
    elif entry.tunnel:
        outcome = "tunnel, which can carry anything"
    else:
        outcome = str(entry.status)
    time_of_day = entry.at[11:23]
    return [time_of_day, ",".join(entry.steps), entry.method, entry.host + entry.path[:100], outcome]


def _log_text(pieces: Iterable[records.LogPiece], *, with_names: bool) -> Iterator[str]:
    """Whole lines, each after its step's name. A line ends where another step or stream cuts in."""
    lines = Lines()
    step_path = stream = ""

    def labelled(texts: list[str]) -> Iterator[str]:
        prefix = f"{output.one_line(step_path)} | " if with_names else ""
        if texts:
            yield output.sanitise(prefix + f"\n{prefix}".join(texts)) + "\n"

    for piece in pieces:
        if (piece.step_path, piece.stream) != (step_path, stream):
            yield from labelled(lines.rest())
            step_path, stream = piece.step_path, piece.stream
        yield from labelled(lines.feed(piece.data))
    yield from labelled(lines.rest())
