"""Gives a `changes.json` of format version 1 or 2 today's shape.

Those versions stored most records as lists. The names here are in the order that the fields had then.
"""

from typing import Any

from cloche_runner.shared.file_tree import storable_time
from cloche_sandbox.records.files import by_name


def change_set(old: Any) -> object:
    """Converts the whole file. Version 1 has only its first four parts."""
    return {
        "areas": [_area(row) for row in old["areas"]],
        "changes": [_change(row) for row in old["changes"]],
        "private": [_change(row) for row in old["private"]],
        "git": [_history(each) for each in old["git"]],
        "companions": [_change(row) for row in old.get("companions", ())],
        "began": old.get("began", 0),
        "touched": [_change(row) for row in old.get("touched", ())],
    }


def repository(row: Any) -> object:
    """Converts a repository's three places."""
    return by_name(row, "top git_dir common_dir")


def node(row: Any) -> object:
    """Converts what is at a path."""
    return with_storable_time(by_name(row, "type mode content size offset mtime"))


def with_storable_time(fields: dict[str, object] | None) -> object:
    """Those versions stored any time, however far off."""
    if fields and isinstance(mtime := fields.get("mtime"), int):
        return {**fields, "mtime": storable_time(mtime)}
    return fields


def move(row: Any) -> object:
    """Converts the old and new value of a ref, a HEAD, a setting or one of git's files."""
    return by_name(row, "old new")


def moves(rows: Any) -> object:
    """Converts moves that are stored by name."""
    return {name: move(row) for name, row in rows.items()}


def staged(rows: Any) -> object:
    """Converts the changes to an index."""
    return {path: {"old": _entry(old), "new": _entry(new)} for path, (old, new) in rows.items()}


def stashes(rows: Any) -> object:
    """Converts a list of stashes."""
    return [by_name(row, "commit message") for row in rows]


def stash_move(row: Any) -> object:
    """Converts the old and new lists of stashes."""
    old, new = row
    return {"old": stashes(old), "new": stashes(new)}


def _entry(row: Any) -> object:
    return by_name(row, "stages is_skipped is_assumed_unchanged is_intended")


def _area(row: Any) -> object:
    path, role, source, its_repository = row
    return {"path": path, "role": role, "source": source, "repository": repository(its_repository)}


def _change(row: Any) -> object:
    """Version 1 ends after `ignored`."""
    change = dict(zip(("area", "path", "before", "after", "problem", "ignored", "secrets", "seen"), row, strict=False))
    for side in ("before", "after", "seen"):
        if side in change:
            change[side] = node(change[side])
    return change


def _history(old: Any) -> object:
    if isinstance(old, list):
        return _history_of_version_1(old)
    return {
        **old,
        "repository": repository(old["repository"]),
        "refs": moves(old["refs"]),
        "checkouts": [_checkout(each) for each in old["checkouts"]],
        "pack": node(old["pack"]),
        "stash": stash_move(old["stash"]),
        "upstreams": moves(old["upstreams"]),
        "lfs": [node(row) for row in old["lfs"]],
    }


def _checkout(old: Any) -> object:
    return {
        **old,
        "repository": repository(old["repository"]),
        "head": move(old["head"]),
        "staged": staged(old["staged"]),
        "refs": moves(old["refs"]),
        "files": moves(old["files"]),
    }


def _history_of_version_1(row: Any) -> object:
    """That version has only where each ref ended. `store.opened` adds what can be told of the rest."""
    its_repository, refs, checkouts, pack, shallow, prerequisites = row
    return {
        "repository": repository(its_repository),
        "refs": {name: {"old": "", "new": commit} for name, commit in refs.items()},
        "checkouts": [
            {"top": top, "repository": repository(own), "head": {"old": head_before, "new": head}}
            for top, own, head_before, head, _users_staged in checkouts
        ],
        "pack": node(pack),
        "had": prerequisites,
        "shallow": shallow,
        "knows_start": False,
    }
