"""`applied.json`: what `apply` did, which is what `undo` reverses."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.applying.originals import Original
from cloche_sandbox.changes.model.change_set import Change, ChangeSet, Key
from cloche_sandbox.changes.model.nodes import Node
from cloche_sandbox.changes.repos import update
from cloche_sandbox.changes.rules import moved
from cloche_sandbox.records.files import read_json, write_json

FILE = "applied.json"


class Applied(NamedTuple):
    changes: Sequence[Change]  # each with what was there, and what was written
    originals: dict[Key, Original]
    updates: Sequence[update.Update]
    made: dict[str, str]  # each git directory or `.git` file that was built, with a repository's fingerprint


def save(folder: Path, frozen: ChangeSet, done: Applied) -> None:
    numbers = {change.key: number for number, change in enumerate(frozen.changes)}
    data = {
        "changes": [numbers[change.key] for change in done.changes],
        "sides": [(change.before, change.after) for change in done.changes],
        "originals": [(*key, *original) for key, original in done.originals.items()],
        "settings": update.to_stored(done.updates),
        "made": done.made,
        "workspaces": frozen.workspaces(),
    }
    write_json(folder / FILE, data, durable=True)


def load(folder: Path, frozen: ChangeSet, first_places: Sequence[str]) -> Applied:
    """For the workspaces where `frozen` has them. Format version 1 knew only `first_places`, where the run was."""
    data = read_json(folder / FILE)
    changes = [frozen.changes[number] for number in data["changes"]]
    for index, (before, after) in enumerate(data.get("sides", ())):
        changes[index] = changes[index]._replace(before=before and Node(*before), after=after and Node(*after))
    moves = moved.Moves(data.get("workspaces", first_places), frozen.workspaces())
    updates = update.from_stored(data["settings"])
    return Applied(
        changes,
        {(area, path): Original(*rest) for area, path, *rest in data.get("originals", ())},
        [each._replace(repository=moves.repository(each.repository)) for each in updates],
        {moves.path(path): fingerprint for path, fingerprint in data["made"].items()},
    )
