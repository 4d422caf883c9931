"""`cloche runs logs`."""

import sys
from collections.abc import Iterable, Iterator

import click

from cloche_cli.commands.common import caller, run_argument
from cloche_cli.display import output
from cloche_cli.display.lines import Lines
from cloche_sandbox.api.logs import AuditEntry, LogPiece, printed, requests, to_data


@click.command()
@run_argument
@click.option("--step", metavar="ID", help="Only this step, without the names.")
@click.option("--network", is_flag=True, help="Each request that steps made, in place of what they printed.")
@output.format_option
def logs(run: str | None, step: str | None, network: bool, output_format: str) -> None:
    """Print everything that a run's steps printed."""
    if network:
        entries = requests(run, step, caller())
        output.emit(to_data(entries), output_format, lambda: output.columns(map(_request_cells, entries)))
    elif output_format == "table":
        output.write(sys.stdout, _log_text(printed(run, step, caller()), with_names=not step))
    else:
        raise click.UsageError("--format goes with --network; `runs show` gives the steps' outputs as data.")


def _request_cells(entry: AuditEntry) -> list[str]:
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


def _log_text(pieces: Iterable[LogPiece], *, with_names: bool) -> Iterator[str]:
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
