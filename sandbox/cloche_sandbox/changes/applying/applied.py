"""Stores what `apply` did, which is what `undo` reverses, in `applied.json`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.applying import old_formats
from cloche_sandbox.changes.applying.originals import Original
from cloche_sandbox.changes.model.change_set import Change, ChangeSet, Key
from cloche_sandbox.changes.repos import update
from cloche_sandbox.changes.rules import moved
from cloche_sandbox.records.files import read_record, write_record

FILE = "applied.json"


class Applied(NamedTuple):
    """Holds what one `apply` did to files and in git."""

    changes: Sequence[Change]  # each with what was there, and what was written
    originals: dict[Key, Original]
    updates: Sequence[update.Update]
    made: dict[str, str]  # each git directory or `.git` file that was built, with a repository's fingerprint


class _StoredOriginal(NamedTuple):
    area: int
    path: str
    original: Original


class _Stored(NamedTuple):
    changes: Sequence[Change]
    originals: Sequence[_StoredOriginal]
    updates: Sequence[update.Update]
    made: dict[str, str]
    workspaces: Sequence[str]  # where they were then, which is what the absolute paths here go by


def save(folder: Path, frozen: ChangeSet, done: Applied) -> None:
    """Stores what `apply` is about to do in the workspaces where `frozen` has them."""
    originals = [_StoredOriginal(area, path, original) for (area, path), original in done.originals.items()]
    stored = _Stored(done.changes, originals, done.updates, done.made, frozen.workspaces())
    write_record(folder / FILE, stored, durable=True)


def load(folder: Path, as_run: ChangeSet, workspaces: Sequence[str]) -> Applied:
    """Reads what `apply` did, for the workspaces at the places that they have now."""
    stored = read_record(folder / FILE, _Stored, partial(old_formats.applied, as_run=as_run))
    moves = moved.Moves(stored.workspaces, workspaces)
    return Applied(
        stored.changes,
        {(each.area, each.path): each.original for each in stored.originals},
        [each._replace(repository=moves.repository(each.repository)) for each in stored.updates],
        {moves.path(path): fingerprint for path, fingerprint in stored.made.items()},
    )
