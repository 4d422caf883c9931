"""Gives a checkout's start, and an update to git, of format version 1 or 2 today's shape."""

from collections.abc import Mapping
from typing import Any

from cloche_sandbox.changes.model import old_formats as old_model

# An update of version 1, as a JSON list: its kind, its repository, a name, and the old and the new value.
_Row = tuple[str, list[str], str, str, str]


def start(old: Mapping[str, Any]) -> object:
    """Converts a file in `git-start`. Version 1 has none."""
    return {"refs": old["refs"], "head": old["head"], "stashes": old_model.stashes(old["stashes"])}


def update(old: Mapping[str, Any] | _Row) -> object:
    """Converts one of the `settings` in `applied.json` or in a transaction's `git.json`."""
    if not isinstance(old, Mapping):
        return _update_of_version_1(old)
    return {
        "repository": old_model.repository(old["repository"]),
        "refs": old_model.moves(old["refs"]),
        "head": old_model.move(old["head"]),
        "staged": old_model.staged(old["staged"]),
        "stash": old_model.stash_move(old["stash"]),
        "files": old_model.moves(old["files"]),
        "config": old_model.moves(old["config"]),
    }


def _update_of_version_1(row: _Row) -> object:
    """That version has one row for each ref, HEAD or index."""
    kind, place, name, old, new = row
    repository = old_model.repository(place)
    if kind == "ref":
        return {"repository": repository, "refs": {name: {"old": old, "new": new}}}
    if kind == "head":
        return {"repository": repository, "head": {"old": old, "new": new}}
    before = _stages_by_path(old)
    after = _stages_by_path(new)
    staged = {path: {"old": {"stages": before[path]}, "new": {"stages": after[path]}} for path in after}
    return {"repository": repository, "staged": staged}


def _stages_by_path(text: str) -> dict[str, list[str]]:
    """Parses input for `git update-index`, in which a path is first removed, with mode 0, and then given anew."""
    found: dict[str, list[str]] = {}
    for line in text.split("\0")[:-1]:
        fields, _, path = line.partition("\t")
        if fields.startswith("0 "):
            found[path] = []
        else:
            found[path].append(" ".join([*fields.split(), "0"][:3]))  # the stage is 0 unless it is given
    return found
