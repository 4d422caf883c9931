"""Reverses `apply`: all of it that is not excluded, or none."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cloche_sandbox.changes.applying import applied
from cloche_sandbox.changes.applying.refusal import Refused, all_or_nothing, despite_builds, facts_in, kept_line
from cloche_sandbox.changes.applying.staging import Staging
from cloche_sandbox.changes.applying.transaction import Transaction
from cloche_sandbox.changes.model.change_set import load
from cloche_sandbox.changes.repos import made, returning
from cloche_sandbox.changes.rules import conflicts, moved
from cloche_sandbox.changes.rules.selection import Selection
from cloche_sandbox.core import git
from cloche_sandbox.records.store import Record, Store

CHANGED = "it has changed since the run was applied"
ADVICE = "Keep a path as it is with --exclude PATH, and all that is in git with --exclude .git."


def undo(store: Store, record: Record, exclude: Sequence[str] = (), *, to: str | None = None) -> dict[str, Any]:
    """Returns the new summary. The changes are held again, and what was excluded is the user's own from then on."""
    return despite_builds(lambda: _undo(store, record, exclude, to))


def _undo(store: Store, record: Record, exclude: Sequence[str], to: str | None) -> dict[str, Any]:
    facts = facts_in(record, "applied")
    workspaces = moved.places(record, to)
    with all_or_nothing(store, record, workspaces, "undone"):
        as_run = load(record.folder)
        frozen = moved.follow(as_run, workspaces)
        done = applied.load(record.folder, frozen, as_run.workspaces())
        selection = Selection(frozen, exclude)
        changes = [change.reversed() for change in selection.changes(done.changes)]
        transaction = Transaction(record, "held")
        for change in done.changes:
            if change.after and change.after.type == "dir":
                transaction.open_if_closed(frozen.absolute(change), change.after.mode)
        built = _built_and_going(done.made, selection)
        updates = [each for each in done.updates if selection.has(f"{each.repository.top}/.git")]

        verdict = conflicts.judge(frozen, changes, CHANGED, also_going=built, opened=transaction.opened)
        had = [commit for history in frozen.git for commit in history.had]
        reversals, moved_refs = returning.reversal(updates, built, had)
        worked_in = [path for path, first in built.items() if first and made.fingerprint(path) != first]
        if faults := verdict.faults | dict.fromkeys([*moved_refs, *worked_in], CHANGED):
            raise Refused("Nothing was undone:", faults, ADVICE)

        transaction.updates = reversals
        for path in built:
            transaction.take(path, frozen.root_of(path), whole=True)
        staging = Staging(transaction, frozen, verdict, done.originals)
        staging.build()
        staging.date(None)

        notes = moved.notes(record, workspaces)
        notes += kept_line(frozen, verdict.staying, "git ignores it and you have changed it since")
        summary = {name: value for name, value in facts["changes"].items() if name not in ("excluded", "notes")}
        summary["state"] = "held"
        transaction.commit({**facts, **moved.facts_for(workspaces), "changes": summary})
    return {**summary, "notes": notes} if notes else summary


def _built_and_going(built: dict[str, str], selection: Selection) -> dict[str, str]:
    """Of the repositories and worktrees that `apply` made. A worktree that stays keeps its git directory."""
    staying = [path for path in built if not selection.has(path)]
    needed = [git.read_small(Path(path)).removeprefix("gitdir: ").rstrip("\n") for path in staying]
    return {
        path: fingerprint
        for path, fingerprint in built.items()
        if os.path.lexists(path) and path not in staying and not any(Path(each).is_relative_to(path) for each in needed)
    }
