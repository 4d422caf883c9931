"""Gives `applied.json` and a transaction's files of format version 1 or 2 today's shape.

Those versions stored most records as lists. The names here are in the order that the fields had then.
"""

from typing import Any

from cloche_sandbox.changes.model import old_formats as old_model
from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.repos import old_formats as old_repos
from cloche_sandbox.core.codec import to_data
from cloche_sandbox.records.files import by_name


def applied(old: Any, as_run: ChangeSet) -> object:
    """Converts `applied.json`, which stored each change as its number in `as_run`.

    Version 1 has no sides, originals or workspaces.
    """
    changes = [to_data(as_run.changes[number]) for number in old["changes"]]
    for change, (before, after) in zip(changes, old.get("sides", ()), strict=False):
        change["before"] = old_model.node(before)
        change["after"] = old_model.node(after)
    originals = [
        {"area": area, "path": path, "original": {"link": link, "twin": twin, "attributes": attributes}}
        for area, path, link, twin, attributes in old.get("originals", ())
    ]
    return {
        "changes": changes,
        "originals": originals,
        "updates": [old_repos.update(each) for each in old["settings"]],
        "made": old["made"],
        "workspaces": old.get("workspaces", as_run.workspaces()),
    }


def file_plan(old: Any) -> object:
    """Converts `moves.json` or `opened.json`."""
    moves = [
        {"path": path, "place": place, "is_put": is_put, "mark": _mark(mark)}
        for path, place, is_put, mark in old["moves"]
    ]
    return {
        "goal": old["goal"],
        "moves": moves,
        "modes": {folder: by_name(row, "before after") for folder, row in old["modes"].items()},
        "inside": [_mark(row) for row in old.get("inside", ())],
        "since": old.get("since"),
    }


def git_plan(old: Any) -> object:
    """Converts `git.json`."""
    return {"goal": old["goal"], "updates": [old_repos.update(each) for each in old["settings"]]}


def _mark(row: Any) -> object:
    return old_model.with_storable_time(by_name(row, "inode size mtime"))
