"""Remembers which run was last read, so that an `apply` with no id never lands another."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.records.store import Record

FOLDER = "reviewed"  # in the state folder: a file for each directory, with a run's id and the version of its changes


def note(record: Record) -> None:
    """Notes that a run's changes are being read. A full disk must not keep anyone from reading."""
    with suppress(OSError):
        marker = _marker(record)
        marker.parent.mkdir(exist_ok=True)
        marker.write_text(f"{record.id} {_version(record)}")


def require_latest_is_meant(latest: Record) -> None:
    """Raises ClocheError if the changes that were last read in this workspace are still held, and are not these."""
    try:
        run_id, _, version = _marker(latest).read_text().partition(" ")
        last_read = Record(latest.store_folder, run_id)
        is_held = last_read.read().changes_are("held")
        is_same = run_id == latest.id and version == _version(latest)
    except (OSError, ClocheError):
        return  # nothing was read, or that run is gone
    if is_same or not is_held:
        return
    advice = f"`cloche runs diff {latest.short_id}`, or apply it unread with `cloche runs apply {latest.short_id}`"
    if run_id == latest.id:
        raise ClocheError(
            f"Run {latest.short_id} has been resumed since you read its changes. Read them again with {advice}."
        )
    raise ClocheError(
        f"You last read run {last_read.short_id}, but the latest here is {latest.short_id}. To apply the one that you "
        f"read: `cloche runs apply {last_read.short_id}`. Otherwise read the latest with {advice}."
    )


def _version(record: Record) -> str:
    """A resumed run has other changes under the same id."""
    return str((record.folder / "changes.json").stat().st_mtime_ns)


def _marker(record: Record) -> Path:
    state = record.read()
    place = state.workspaces[0] if state.workspaces else state.started_from
    return record.store_folder / FOLDER / hashlib.sha256(os.fsencode(place)).hexdigest()[:32]
