"""Remembers which run was last read, so that an `apply` with no id never lands another."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.records.store import Record

FOLDER = "reviewed"  # in the state folder: a file for each directory, with a run's id and the version of its changes


def _version(record: Record) -> str:
    """A resumed run has other changes under the same id."""
    return str((record.folder / "changes.json").stat().st_mtime_ns)


def _marker(record: Record) -> Path:
    facts = record.read()
    place = next(iter(facts["workspaces"]), facts["started_from"])
    return record.state / FOLDER / hashlib.sha256(os.fsencode(place)).hexdigest()[:32]


def note(record: Record) -> None:
    """A full disk must not keep anyone from reading."""
    with suppress(OSError):
        (marker := _marker(record)).parent.mkdir(exist_ok=True)
        marker.write_text(f"{record.id} {_version(record)}")


def require_latest_is_meant(latest: Record) -> None:
    """Raises ClocheError if the changes that were last read in this workspace are still held, and are not these."""
    try:
        run_id, _, version = _marker(latest).read_text().partition(" ")
        read = Record(latest.state, run_id)
        is_held = read.read()["changes"]["state"] == "held"
        is_same = run_id == latest.id and version == _version(latest)
    except (OSError, ClocheError, KeyError):
        return  # nothing was read, or that run is gone
    if is_same or not is_held:
        return
    short, advice = (
        latest.id[:8],
        f"`cloche runs diff {latest.id[:8]}`, or apply it unread with `cloche runs apply {latest.id[:8]}`",
    )
    if run_id == latest.id:
        raise ClocheError(f"Run {short} has been resumed since you read its changes. Read them again with {advice}.")
    raise ClocheError(
        f"You last read run {run_id[:8]}, but the latest here is {short}. To apply the one that you read: "
        f"`cloche runs apply {run_id[:8]}`. Otherwise read the latest with {advice}."
    )
