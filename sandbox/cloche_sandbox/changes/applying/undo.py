"""Reverses `apply`: all of it that is not excluded, or none."""

import os
from collections.abc import Sequence
from pathlib import Path

from cloche_sandbox.changes.applying import applied
from cloche_sandbox.changes.applying.assembly import Assembly
from cloche_sandbox.changes.applying.refusal import Refused, all_or_nothing, changes_of, despite_builds, kept_line
from cloche_sandbox.changes.applying.transaction import Transaction
from cloche_sandbox.changes.model.change_set import load
from cloche_sandbox.changes.repos import made
from cloche_sandbox.changes.repos.reversing import reversal
from cloche_sandbox.changes.rules import conflicts, moved
from cloche_sandbox.changes.rules.selection import Selection
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import read_small
from cloche_sandbox.records.directories import with_workspaces
from cloche_sandbox.records.state import ChangeSummary
from cloche_sandbox.records.store import Record

CHANGED = "it has changed since the run was applied"
ADVICE = "Keep a path as it is with --exclude PATH, and all that is in git with --exclude .git."


def undo(record: Record, caller: Caller, exclude: Sequence[str] = (), *, to: str | None = None) -> ChangeSummary:
    """Puts back what `apply` changed, and returns the new summary.

    The changes are held again, and what was excluded is the user's own from then on.
    """
    return despite_builds(lambda: _undo(record, caller, exclude, to))


def _undo(record: Record, caller: Caller, exclude: Sequence[str], to: str | None) -> ChangeSummary:
    state = record.read()
    summary = changes_of(state, "applied")
    workspaces = moved.places(record, caller, to)
    with all_or_nothing(record, caller, workspaces, "undone"):
        as_run = load(record.folder)
        untrusted = moved.all_places(record, as_run, workspaces)
        git = Git(caller.environ, untrusted)
        frozen = moved.follow(as_run, workspaces)
        done = applied.load(record.folder, as_run, frozen.workspaces())
        selection = Selection(frozen, exclude)
        changes = [change.reversed() for change in selection.changes(done.changes)]
        transaction = Transaction(record, "held", git, untrusted)
        for change in done.changes:
            if change.after and change.after.type == "dir":
                transaction.open_if_closed(frozen.absolute(change), change.after.mode)
        built = _built_and_going(done.made, selection)
        updates = [each for each in done.updates if selection.has(f"{each.repository.top}/.git")]

        verdict = conflicts.judge(frozen, changes, CHANGED, also_going=built, opened=transaction.opened)
        had = [commit for history in frozen.git for commit in history.had]
        reversals, moved_refs = reversal(updates, built, had, git)
        worked_in = [path for path, first in built.items() if first and made.fingerprint(path, git) != first]
        faults = verdict.faults | dict.fromkeys([*moved_refs, *worked_in], CHANGED)
        if faults:
            raise Refused("Nothing was undone:", faults, ADVICE)

        transaction.updates = reversals
        for path in built:
            transaction.take(path, frozen.root_of(path), whole=True)
        assembly = Assembly(transaction, frozen, verdict, done.originals)
        assembly.build()
        assembly.date(limit=None)

        notes = moved.notes(record, workspaces)
        notes += kept_line(frozen, verdict.staying, "git ignores it and you have changed it since")
        summary = summary._replace(state="held", excluded=0, notes=())
        transaction.commit(with_workspaces(state, workspaces)._replace(changes=summary))
    return summary._replace(notes=notes)


def _built_and_going(built: dict[str, str], selection: Selection) -> dict[str, str]:
    """Picks the repositories and worktrees that `apply` made and that are to go.

    A worktree that stays keeps its git directory.
    """
    staying = [path for path in built if not selection.has(path)]
    git_dirs = [Path(read_small(Path(path)).removeprefix("gitdir: ").rstrip("\n")) for path in staying]
    going = {}
    for path, fingerprint in built.items():
        is_needed = path in staying or any(git_dir.is_relative_to(path) for git_dir in git_dirs)
        if os.path.lexists(path) and not is_needed:
            going[path] = fingerprint
    return going
