"""Decides what becomes of a checkout's HEAD, index and unfinished merge, once the moves of the refs are decided."""

import os
from collections.abc import Callable

from cloche_sandbox.changes.model.history import Checkout, Entry, FileMove, History, Move, Staged, is_branch
from cloche_sandbox.changes.repos import reading, update
from cloche_sandbox.changes.repos.plan_refs import RefPlanner, short_name
from cloche_sandbox.changes.repos.store import ObjectStore, entry_for
from cloche_sandbox.changes.repos.update import Update
from cloche_sandbox.core.git import Git, GitError
from cloche_sandbox.core.repository import Repository

STAGED_SINCE = "you staged it after the run began; commit or unstage it first"
IsWanted = Callable[[str], bool]  # false for an absolute path that was excluded


def staged_since(checkout: Checkout, is_wanted: IsWanted, git: Git) -> dict[str, str]:
    """Returns the absolute paths where the user has staged something that the run neither saw nor left."""
    if checkout.repository is None or not checkout.staged:
        return {}
    current = _current_entries(checkout.repository, checkout, git)
    conflicts = {}
    for path, staged in checkout.staged.items():
        if staged.old == staged.new or current[path].stages in (staged.old.stages, staged.new.stages):
            continue
        if is_wanted(f"{checkout.top}/{path}"):
            conflicts[f"{checkout.top}/{path}"] = STAGED_SINCE
    return conflicts


class CheckoutPlanner:
    """Plans an update for each of a repository's checkouts, and adds to `notes` what the user should know of it."""

    def __init__(
        self, history: History, store: ObjectStore, refs: RefPlanner, is_wanted: IsWanted, notes: list[str]
    ) -> None:
        self._history = history
        self._store = store
        self._refs = refs
        self._is_wanted = is_wanted
        self._notes = notes

    def update_for(self, repository: Repository, checkout: Checkout, head_now: str) -> Update:
        """Returns the update for one checkout, whose HEAD the user has at `head_now`."""
        head = self._head_move(checkout, head_now)
        follows_head = head.new == checkout.head.new
        kept = self._refs.kept_as.get(checkout.head.new)
        if follows_head and not kept:
            own = Update(repository, refs=checkout.refs, files=checkout.files)
        elif follows_head and kept and self._have_both_added_to(head.new):
            own = self._as_merge(repository, checkout, kept)
        else:
            own = Update(repository)  # the run's unfinished merge belongs on its own commit
            runs_head = kept or checkout.head.new
            ended_on = short_name(runs_head) if is_branch(runs_head) else checkout.commit[:12]
            self._notes.append(
                f"{checkout.top} stays on {short_name(head.new)}, and the run ended on {ended_on}. "
                "What the run changed shows there as uncommitted."
            )
        follows_commit = reading.commit_at(head.new, self._refs.after()) == checkout.commit
        staged = self._index_changes(repository, checkout, follows_commit=follows_commit)
        return update.where_unchanged(own, self._store.git)._replace(head=head, staged=staged)

    def _head_move(self, checkout: Checkout, now: str) -> Move:
        runs_head = checkout.head.new
        if runs_head in (checkout.head.old, now):
            return Move(now, now)
        if self._may_switch(checkout, now):
            return Move(now, runs_head)
        if not is_branch(runs_head):
            self._refs.set_head_aside(runs_head)
        return Move(now, now)

    def _may_switch(self, checkout: Checkout, now: str) -> bool:
        """A checkout switches as the run's did, if it is at the commit that the run found and the branch is back."""
        if now != checkout.head.old:
            return False
        if not (self._history.knows_start or is_branch(now) or self._store.descends(now, checkout.commit)):
            return False  # the commits of the user's detached HEAD could be lost
        tip = self._refs.before.get(now, "")
        if tip and tip not in self._history.had and not self._store.descends(tip, checkout.commit):
            return False  # the user has committed since
        if is_branch(checkout.head.new):
            return self._refs.after().get(checkout.head.new, "") == checkout.commit
        return True

    def _have_both_added_to(self, branch: str) -> bool:
        """If either side has dropped or rewritten a commit instead, a merge would bring that back."""
        move = self._history.refs[branch]
        users_tip = self._refs.before.get(branch, "")
        return self._store.descends(move.old, move.new) and self._store.descends(move.old, users_tip)

    def _as_merge(self, repository: Repository, checkout: Checkout, kept: str) -> Update:
        """Both have committed here, to different files. So the index gets both, as after `git merge --no-commit`."""
        if _has_commit_under_way(repository, self._store.git):
            self._notes.append(
                f"You have a commit under way in {checkout.top}, so the run's commits show there as staged changes."
            )
            return Update(repository)
        self._notes.append(
            f"You and the run both committed in {checkout.top}, so its commits are staged there as a merge. "
            "To finish that: git commit --no-edit"
        )
        texts = {"MERGE_HEAD": f"{checkout.commit}\n", "MERGE_MSG": f"Merge {kept}\n", "MERGE_MODE": ""}
        files = {}
        for name, text in texts.items():
            files[name] = FileMove(reading.read_state(f"{repository.git_dir}/{name}"), text)
        return Update(repository, files=files)

    def _index_changes(self, repository: Repository, checkout: Checkout, *, follows_commit: bool) -> dict[str, Staged]:
        if not checkout.staged:
            return {}
        current = _current_entries(repository, checkout, self._store.git)
        excluded = {path for path in checkout.staged if not self._is_wanted(f"{checkout.top}/{path}")}
        runs_tree = self._store.tree(checkout.commit) if excluded else {}
        users_tree = self._store.tree(reading.commit_at(checkout.head.old, self._refs.before)) if excluded else {}
        changes = {}
        for path, staged in checkout.staged.items():
            entry = current[path]
            if path in excluded:
                # A commit comes back whole, so the index follows it even where the file is left as it was.
                if follows_commit and entry.stages == entry_for(users_tree.get(path)).stages:
                    changes[path] = update.with_marks_of(entry, Staged(Entry(), entry_for(runs_tree.get(path))))
            elif staged.old == staged.new:
                changes[path] = Staged(entry, entry)  # only to be written afresh
            else:
                changes[path] = update.with_marks_of(entry, staged)
        return changes


def _current_entries(repository: Repository, checkout: Checkout, git: Git) -> dict[str, Entry]:
    """Returns what the user's index has for each path that the run staged."""
    index = reading.index(reading.on_host(repository, git))
    if index is None:
        raise GitError(f"git cannot read the index of {checkout.top}; `git status` there says why.")
    return index.entries(set(checkout.staged))


def _has_commit_under_way(repository: Repository, git: Git) -> bool:
    """A new merge would take in a merge, pick or revert, or anything staged, and aborting it would discard them."""
    if any(os.path.lexists(f"{repository.git_dir}/{name}") for name in ("MERGE_HEAD", "MERGE_MSG")):
        return True
    return reading.on_host(repository, git)("diff-index", "--cached", "--name-only", "HEAD", "--") != b""
