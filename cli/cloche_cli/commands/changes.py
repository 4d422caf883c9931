"""`cloche runs apply` and `undo`."""

import os

import click

from cloche_cli.commands.runs import find, run_argument
from cloche_cli.display import output
from cloche_sandbox.records import reviewed
from cloche_sandbox.records.store import Store
from cloche_sandbox.run import advice

to_option = click.option("--to", metavar="DIR", help="Where the workspace is now, if it has moved.")


def patterns_from(exclude: tuple[str, ...]) -> list[str]:
    return [os.path.abspath(each) if each.startswith(("./", "../")) else each for each in exclude]


@click.command()
@run_argument
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave these paths out; .git leaves out commits.")
@click.option("--allow-protected", is_flag=True, help="Also change paths that tools act on unasked.")
@to_option
def apply(run: str | None, exclude: tuple[str, ...], allow_protected: bool, to: str | None) -> None:
    """Make a run's changes in the workspace: all of them, or none."""
    from cloche_sandbox.changes.applying.apply import apply as apply_changes

    with find(run) as record:
        if run is None:
            reviewed.require_latest_is_meant(record)
        if record.read().get("changes", {}).get("state") == "none":
            output.show([f"Run {record.id[:8]} changed nothing."])
            return
        summary = apply_changes(
            Store(os.environ), record, patterns_from(exclude), allow_protected=allow_protected, to=to
        )
    output.show(advice.changes(summary, record.id))


@click.command()
@run_argument
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Keep these paths as they are; .git keeps commits.")
@to_option
def undo(run: str | None, exclude: tuple[str, ...], to: str | None) -> None:
    """Reverse `apply`. The changes are then held again."""
    from cloche_sandbox.changes.applying.undo import undo as undo_changes

    with find(run) as record:
        summary = undo_changes(Store(os.environ), record, patterns_from(exclude), to=to)
    output.show(["Undone, but for what you excluded." if exclude else "Undone.", *advice.changes(summary, record.id)])
