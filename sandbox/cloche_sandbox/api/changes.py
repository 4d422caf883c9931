"""Applies, undoes and exports a run's changes.

`apply`, `undo` and `export` give plain data. Each wraps a function below it, which also tells which run it was.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from cloche_sandbox.api.arguments import PathArgument, caller_or_here, several
from cloche_sandbox.api.finding import found_run
from cloche_sandbox.changes.applying.refusal import NothingChanged
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.records import reviewed
from cloche_sandbox.records.result_format import ChangesData
from cloche_sandbox.records.state import ChangeSummary
from cloche_sandbox.records.summary import summary_data, summary_lines

__all__ = ["Exported", "Landed", "NothingChanged", "apply", "apply_run", "export", "export_run", "undo", "undo_run"]


class Landed(NamedTuple):
    """How a run's changes stand after `apply` or `undo`."""

    short_id: str
    summary: ChangeSummary

    def lines(self) -> list[str]:
        return summary_lines(self.summary, self.short_id)


class Exported(NamedTuple):
    short_id: str
    notes: list[str]  # on what was left out


def apply(
    run_id: str | None = None,
    *,
    exclude: Sequence[str] = (),
    allow_protected: bool = False,
    to: PathArgument | None = None,
    caller: Caller | None = None,
) -> ChangesData:
    """Makes the changes in the workspace, all or none, and returns their summary. `to` is where it has moved to."""
    landed = apply_run(run_id, several(exclude), to, caller_or_here(caller), allow_protected=allow_protected)
    return summary_data(landed.summary)


def undo(
    run_id: str | None = None,
    *,
    exclude: Sequence[str] = (),
    to: PathArgument | None = None,
    caller: Caller | None = None,
) -> ChangesData:
    """Reverses `apply`, but for what is excluded. The changes are then held again."""
    return summary_data(undo_run(run_id, several(exclude), to, caller_or_here(caller)).summary)


def export(
    directory: PathArgument,
    run_id: str | None = None,
    *,
    exclude: Sequence[str] = (),
    ignored: bool = False,
    caller: Caller | None = None,
) -> list[str]:
    """Copies what a run made into a new directory, and returns notes on what was left out."""
    return export_run(run_id, directory, several(exclude), caller_or_here(caller), ignored=ignored).notes


def apply_run(
    run_id: str | None, exclude: Sequence[str], to: PathArgument | None, caller: Caller, *, allow_protected: bool
) -> Landed:
    """As `apply`. Raises NothingChanged for a run that changed nothing."""
    from cloche_sandbox.changes.applying import apply as applying

    with found_run(run_id, caller) as record, record:
        if run_id is None:
            reviewed.require_latest_is_meant(record)
        summary = applying.apply(record, caller, exclude, allow_protected=allow_protected, to=_text(to))
        return Landed(record.short_id, summary)


def undo_run(run_id: str | None, exclude: Sequence[str], to: PathArgument | None, caller: Caller) -> Landed:
    """As `undo`."""
    from cloche_sandbox.changes.applying import undo as undoing

    with found_run(run_id, caller) as record, record:
        return Landed(record.short_id, undoing.undo(record, caller, exclude, to=_text(to)))


def export_run(
    run_id: str | None, directory: PathArgument, exclude: Sequence[str], caller: Caller, *, ignored: bool
) -> Exported:
    """As `export`."""
    from cloche_sandbox.changes import export as exporting

    with found_run(run_id, caller) as record, record:
        notes = exporting.export(record, caller, caller.cwd / directory, exclude, with_ignored=ignored)
        return Exported(record.short_id, notes)


def _text(path: PathArgument | None) -> str | None:
    return None if path is None else os.fspath(path)
