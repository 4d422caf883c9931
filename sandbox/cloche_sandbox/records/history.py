"""Lists past runs, and removes them."""

import time
from contextlib import suppress

from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.records.result_format import RunRow
from cloche_sandbox.records.state import RunState, RunStatus
from cloche_sandbox.records.store import Record, Store
from cloche_sandbox.records.summary import summary_data

DAY_SECONDS = 86400
KEPT_DAYS = 30


def listing(store: Store) -> list[RunRow]:
    """Every run, newest first."""
    return [_row(found.record, found.state) for found in store.newest_first()]


def _row(record: Record, state: RunState) -> RunRow:
    row: RunRow = {
        "run_id": state.run_id,
        "status": state.status.value,
        "started_at": state.started_at,
        "size": record.size(),
    }
    if state.status is not RunStatus.DAMAGED:
        row["recipe_name"] = state.recipe_name
        row["started_from"] = state.started_from
    if state.duration is not None:
        row["duration"] = state.duration
    if state.changes:
        row["changes"] = summary_data(state.changes)
    return row


def holds_changes(record: Record) -> bool:
    """Whether removing the run would lose work. On doubt, it would."""
    try:
        changes = record.read().changes
    except ClocheError:
        return True
    return changes is None or changes.state == "held" or changes.excluded > 0


def remove(record: Record) -> None:
    """Frees the run's space, with or without an engine. The next sweep takes what only the engine can remove."""
    with record:
        record.remove()
        for upper in record.live.glob("*/upper"):
            file_tree.remove(str(upper))
        with suppress(PermissionError):  # the kernel leaves a folder there that only root can enter
            for layers in record.live.glob("*/"):
                file_tree.remove(str(layers))
            file_tree.remove(str(record.live))


def prune_daily(store: Store) -> None:
    """Removes old records that hold no changes, unless that has been done within a day."""
    stamp = store.folder / "pruned"
    if stamp.exists() and stamp.stat().st_mtime > time.time() - DAY_SECONDS:
        return
    stamp.touch()
    for record in map(store.record, store.ids()):
        with suppress(ClocheError, OSError):
            if record.last_written() < time.time() - KEPT_DAYS * DAY_SECONDS and not holds_changes(record):
                remove(record)
