"""`cloche runs list`, `show`, `logs` and `rm`."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from cloche_cli.commands.completion import run_ids
from cloche_cli.display import output
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.rules import moved
from cloche_sandbox.records import history
from cloche_sandbox.records.store import Record

run_argument = click.argument("run", required=False, shell_complete=run_ids)


def find(run: str | None) -> Record:
    return moved.find(history.open_store(os.environ, output.warn), run)


@click.command("list")
@output.format_option
def list_command(output_format: str) -> None:
    """List runs, newest first."""
    rows = history.listing(history.open_store(os.environ, output.warn))

    def cells(row: dict[str, Any]) -> list[str]:
        started = row["started_at"][:19].replace("T", " ")
        state = row.get("changes", {}).get("state", "")
        named = row.get("recipe_name", "")[:40]
        return [
            row["run_id"][:8],
            started,
            named,
            row["status"],
            state,
            output.size(row["size"]),
            row.get("started_from", ""),
        ]

    heading = ["RUN", "STARTED (UTC)", "RECIPE", "STATUS", "CHANGES", "SIZE", "DIRECTORY"]
    output.emit(rows, output_format, lambda: output.columns([heading, *map(cells, rows)]) if rows else ["No runs yet."])


@click.command()
@run_argument
@output.format_option
def show(run: str | None, output_format: str) -> None:
    """Print a run's result again."""
    from cloche_cli.display import result_table
    from cloche_sandbox.records import results

    result_table.show(results.read(find(run)), output_format)


@click.command()
@run_argument
@click.option("--step", metavar="ID", help="Only this step, without the names.")
@click.option("--network", is_flag=True, help="Each request that steps made, in place of what they printed.")
@output.format_option
def logs(run: str | None, step: str | None, network: bool, output_format: str) -> None:
    """Print everything that a run's steps printed."""
    from cloche_cli.display.progress import Lines

    record = find(run)
    if network:
        entries = history.requests(record, step)
        output.emit(entries, output_format, lambda: output.columns(map(_request_cells, entries)))
        return
    if output_format != "table":
        raise click.UsageError("--format goes with --network; `runs show` gives the steps' outputs as data.")

    def blocks() -> Iterator[str]:
        source, lines = ("", ""), Lines()
        for name, stream, data in history.logs(record, step):
            if (name, stream) != source:
                yield from labelled(source[0], lines.rest())
                source = (name, stream)
            yield from labelled(name, lines.feed(data))
        yield from labelled(source[0], lines.rest())

    def labelled(name: str, lines: list[str]) -> list[str]:
        prefix = "" if step else f"{output.one_line(name)} | "
        return [output.sanitise(prefix + f"\n{prefix}".join(lines)) + "\n"] if lines else []

    output.write(sys.stdout, blocks())


@click.command()
@click.argument("run", nargs=-1, shell_complete=run_ids)
def rm(run: tuple[str, ...]) -> None:
    """Remove runs, with their logs and any held changes. With no RUN, this directory's latest if it holds none."""
    for record in [find(prefix) for prefix in run] or [find(None)]:
        with record:
            if not run and history.holds_changes(record):
                short = record.id[:8]
                raise ClocheError(
                    f"Run {short} holds changes that are not applied. To drop them: cloche runs rm {short}"
                )
            history.remove(record)
        output.show([f"Removed {record.id}"])


def _request_cells(entry: dict[str, Any]) -> list[str]:
    problem = next((f"{word}: {entry[word]}" for word in ("refused", "failed") if word in entry), "")
    outcome = problem or str(entry.get("status", "tunnel, which can carry anything"))
    where = entry.get("host", "") + entry.get("path", "")[:100]
    return [entry["at"][11:23], ",".join(entry["steps"]), entry.get("method", ""), where, outcome]
