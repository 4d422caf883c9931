"""Finds the repositories that a run changed or made, once its files are frozen, and captures a history of each.

Only names, object ids, a few messages and a pack come out of the sandbox. All are checked before the host uses them.
"""

import os
from collections.abc import Sequence

from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.history import History
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.model.plain_paths import is_git_path
from cloche_sandbox.changes.repos import start
from cloche_sandbox.changes.repos.capture_history import HistoryCapture
from cloche_sandbox.changes.repos.evidence import Evidence, Inside, Written
from cloche_sandbox.changes.repos.start import Starts
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository
from cloche_sandbox.workspace.hiding.scanning import Scan

MAX_CHECKOUTS = 200
# The paths in a git directory that hold refs, stashes or the state of a merge or rebase, for any of its worktrees.
_REF_FILES = r"(?:worktrees/[^/]+/)?(?:[A-Z_]+|packed-refs|reftable/.*|refs/.*|logs/refs/stash|rebase-.*|sequencer.*)"


def capture(
    frozen: ChangeSet, scans: Sequence[Scan], blobs: Blobs, starts: Starts, inside: Inside, git: Git
) -> list[History]:
    """Returns a history for each repository that the run changed or made."""
    written = Written(frozen, blobs)
    evidence = Evidence(inside, written, starts, git)
    users = start.repositories(frozen.areas, scans)
    made = _made_checkouts(frozen, inside)
    moved_refs = {each for each in users if written.below(each.common_dir, _REF_FILES)}
    staged = {each for each in users if f"{each.git_dir}/index" in written.nodes}
    configured = {each for each in users if f"{each.common_dir}/config" in written.nodes}
    histories = []
    for common_dir in sorted({each.common_dir for each in (*moved_refs, *staged, *configured, *made)}):
        history = _history_of(common_dir, users, made, evidence)
        if history:
            histories.append(history)
    for repository in users:
        starts.forget(repository, refs=repository not in moved_refs, index=repository not in staged)
    _drop_removed_pointers(frozen, histories)
    return histories


def _history_of(
    common_dir: str, users: Sequence[Repository], made: Sequence[Repository], evidence: Evidence
) -> History | None:
    """The first checkout stands for the repository, so one that is gone, or is only a worktree, comes later."""
    its_existing = [each for each in users if each.common_dir == common_dir]
    its_existing.sort(key=lambda each: each.top in evidence.written.removed_folders)
    its_made = [each for each in made if each.common_dir == common_dir]
    its_made.sort(key=lambda each: each.git_dir != each.common_dir)
    return HistoryCapture(common_dir, its_existing, its_made, evidence).history()


def _made_checkouts(frozen: ChangeSet, inside: Inside) -> list[Repository]:
    """Returns the repositories and worktrees that the run made."""
    tops = []
    for change in frozen.private:
        area = frozen.areas[change.area]
        folder, _, name = change.path.rpartition("/")
        if area.role != "workspace" or name != ".git" or not change.after or is_git_path(folder):
            continue
        if area.source is None or not os.path.lexists(frozen.absolute(change)):
            tops.append(os.path.normpath(f"{area.path}/{folder}"))
    checkouts = map(inside.repository_at, tops[:MAX_CHECKOUTS])
    return [checkout for checkout in checkouts if checkout]


def _drop_removed_pointers(frozen: ChangeSet, histories: Sequence[History]) -> None:
    """A removed worktree's `.git` now goes with its history, so it is no longer a private change that stays undone."""
    pointers = set()
    for history in histories:
        pointers |= {f"{checkout.top}/.git" for checkout in history.checkouts if checkout.removed_index}
    if pointers:
        frozen.private[:] = [change for change in frozen.private if frozen.absolute(change) not in pointers]
