"""Decides what a run's history does to the user's repository as that is now. Nothing changes yet.

What the user has not touched since the run began becomes as the run left it. Where both moved a ref, the user's stays.
"""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model.history import Checkout, Entry, FileMove, History, Move, Staged, is_branch
from cloche_sandbox.changes.repos import reading, removal, update
from cloche_sandbox.changes.repos.store import ObjectStore, entry_for
from cloche_sandbox.changes.repos.update import Update
from cloche_sandbox.core.git import Git, GitError
from cloche_sandbox.core.paths import ancestors
from cloche_sandbox.core.repository import Repository, repository_at

STAGED_SINCE = "you staged it after the run began; commit or unstage it first"


class Plan(NamedTuple):
    updates: list[Update]
    refs: dict[str, str]  # all of the repository's, afterwards
    notes: list[str]


def plan(history: History, store: ObjectStore, run_id: str, is_wanted: Callable[[str], bool]) -> Plan:
    """For a repository that the user has. `is_wanted` is false for an absolute path that was excluded."""
    assert history.repository
    return _Planner(history, history.repository, store, run_id, is_wanted).plan()


def checked_out(repository: Repository, git: Git) -> dict[str, str]:
    """The top of the checkout that has each branch."""
    listing = os.fsdecode(git.run(repository, "worktree", "list", "--porcelain"))
    pairs = re.findall(r"(?m)^worktree (.*)\nHEAD .*\nbranch (.*)", listing)
    # A submodule's checkout is listed under the name of its git directory.
    return {name: repository.top if top == repository.common_dir else top for top, name in pairs}


def _current_entries(repository: Repository, checkout: Checkout, git: Git) -> dict[str, Entry]:
    if (index := reading.index(reading.on_host(repository, git))) is None:
        raise GitError(f"git cannot read the index of {checkout.top}; `git status` there says why.")
    return index.entries(set(checkout.staged))


def staged_since(checkout: Checkout, is_wanted: Callable[[str], bool], git: Git) -> dict[str, str]:
    """The absolute paths where the user has staged something that neither the run saw nor the run left."""
    if checkout.repository is None or not checkout.staged:
        return {}
    current = _current_entries(checkout.repository, checkout, git)
    paths = (
        path
        for path, (old, new) in checkout.staged.items()
        if old != new and current[path].stages not in (old.stages, new.stages)
    )
    return dict.fromkeys(filter(is_wanted, (f"{checkout.top}/{path}" for path in paths)), STAGED_SINCE)


def _has_commit_under_way(repository: Repository, git: Git) -> bool:
    """A merge, pick or revert, or anything staged. A new merge would take it in, and aborting that would discard it."""
    if any(os.path.lexists(f"{repository.git_dir}/{name}") for name in ("MERGE_HEAD", "MERGE_MSG")):
        return True
    return reading.on_host(repository, git)("diff-index", "--cached", "--name-only", "HEAD", "--") != b""


def _short(name: str) -> str:
    return name.removeprefix("refs/").removeprefix("heads/")


class _Planner:
    def __init__(
        self,
        history: History,
        repository: Repository,
        store: ObjectStore,
        run_id: str,
        is_wanted: Callable[[str], bool],
    ) -> None:
        self.history, self.repository, self.store = history, repository, store
        self.run_id, self.is_wanted = run_id, is_wanted
        self.git = store.git
        self.before = reading.refs(reading.on_host(repository, self.git)) or {}
        self.moves: dict[str, Move] = {}
        self.aside: dict[str, str] = {}  # where each of the run's refs is kept that cannot take its place
        self.notes: list[str] = []

    def after(self) -> dict[str, str]:
        refs = self.before | {name: move.new for name, move in self.moves.items()}
        return {name: commit for name, commit in refs.items() if commit}

    def plan(self) -> Plan:
        existing = {each.repository: each for each in self.history.checkouts if each.repository}
        going = self._going_worktrees(existing)
        staying = {repository: each for repository, each in existing.items() if not each.removed_index}
        heads = {repository.top: reading.head(reading.on_host(repository, self.git)) for repository in staying}
        going_tops = {worktree.top for worktree in going}
        self._move_refs(
            {name: top for name, top in checked_out(self.repository, self.git).items() if top not in going_tops}, heads
        )
        own = [self._checkout(repository, each, heads[each.top]) for repository, each in staying.items()]
        self._note_lost_tips({f"The worktree {each.top}": existing[each].head.old for each in going})
        files = self._shallow()
        for worktree in going:
            files |= removal.files(worktree, self.repository)
        shared = Update(self.repository, stash=self.history.stash, config=self._upstreams(), files=files)
        shared = update.where_unchanged(shared, self.git)._replace(refs=self.moves)
        return Plan([each for each in (shared, *own) if not each.is_empty], self.after(), self.notes)

    def _going_worktrees(self, existing: Mapping[Repository, Checkout]) -> list[Repository]:
        """Those that the run removed or moved, and that can go with no loss."""
        going = []
        for worktree, checkout in existing.items():
            if not checkout.removed_index or repository_at(Path(worktree.top)) != worktree:
                continue
            if reason := removal.why_it_stays(checkout, worktree, self.git):
                self.notes.append(f"The run removed the worktree {worktree.top}, whose .git stays, since {reason}.")
            else:
                going.append(worktree)
        return going

    def _move_refs(self, in_use: Mapping[str, str], heads: Mapping[str, str]) -> None:
        """Deletions come first, since the branch `a` must have gone before there can be an `a/b`."""
        free = {name for name, move in self.history.refs.items() if self._is_free(name, move, in_use.get(name), heads)}
        for name, move in self.history.refs.items():
            if not move.new:
                self._move(name, move, is_free=name in free)
        # A ref that only names another, as `master` may name `main`, is none of `before`, and is never replaced.
        listed = os.fsdecode(self.git.run(self.repository, "for-each-ref", "--format=%(refname)")).split("\n")
        aliases = set(listed).difference(self.before)
        names = {*self.after(), *aliases}
        folders = {folder for name in names for folder in ancestors(name)}
        for name, move in self.history.refs.items():
            if move.new:
                clashes = name in aliases or name in folders or any(folder in names for folder in ancestors(name))
                self._move(name, move, is_free=name in free and not clashes)

    def _upstreams(self) -> dict[str, Move]:
        """A branch gets its upstream only if it comes back, and loses it only if it goes."""
        refs, config = self.after(), {}
        for key, move in self.history.upstreams.items():
            branch = "refs/heads/" + key.removeprefix("branch.").rpartition(".")[0]
            if (branch in refs) == bool(move.new):
                config[key] = move
        return config

    def _shallow(self) -> dict[str, FileMove]:
        """A commit that the run fetched without its parents must be marked as such.

        One in the user's own history never is, since git would then drop what came before it.
        """
        if not (marked := set(self.history.shallow)):
            return {}
        edges = [each.id for each in self.store.commits if each.id in marked]
        users = self.git.run(self.repository, "rev-list", "--all").decode().split() if edges else []
        name = os.path.relpath(f"{self.repository.common_dir}/shallow", self.repository.git_dir)
        old = reading.read_state(f"{self.repository.git_dir}/{name}")
        added = sorted(set(edges).difference(users, (old or "").split()))
        return {name: FileMove(old, (old or "") + reading.lines(added).decode())} if added else {}

    def _is_free(self, name: str, move: Move, top: str | None, heads: Mapping[str, str]) -> bool:
        """A branch must not move under files that do not move with it, nor go from under a checkout."""
        if top is None:
            return True
        checkout = next((each for each in self.history.checkouts if each.top == top and each.repository), None)
        if checkout is None or checkout.removed_index:
            return False
        if not move.new:
            return checkout.head.old == heads[top] != checkout.head.new
        return name in checkout.head

    def _move(self, name: str, move: Move, *, is_free: bool) -> None:
        now, descends = self.before.get(name, ""), self.store.descends
        if now == move.new:
            return
        may_move = now == move.old and (self.history.knows_start or not now)
        is_remote = name.startswith("refs/remotes/")
        if not may_move and now and move.new and not is_remote and not name.startswith("refs/tags/"):
            # Both have moved a branch, which is no conflict if one of them only went further than the other.
            if descends(move.old, move.new) and descends(move.new, now):
                return
            may_move = descends(move.old, now) and descends(now, move.new)
        if is_free and may_move and not name.startswith("refs/stash"):
            self.moves[name] = Move(now, move.new)
        elif is_remote:
            return  # the user's own fetch says more of a remote than the run's
        elif move.new:
            self._set_aside(name, move.new)
        else:
            self.notes.append(
                f"The run deleted {_short(name)}, which stays, since you have moved it or checked it out."
            )

    def _note_lost_tips(self, heads: Mapping[str, str]) -> None:
        """Give the id of each tip that no ref will have. `heads` are those of the worktrees that go."""
        tips = {_short(name): move.old for name, move in self.moves.items() if not name.startswith("refs/remotes/")}
        tips = {name: tip for name, tip in {**tips, **heads}.items() if tip and not is_branch(tip)}
        if not tips:
            return
        lost = self.store.walk(tips.values(), self.after().values())
        peeled = reading.lines([f"{tip}^{{}}" for tip in tips.values()])  # an annotated tag stands for its commit
        commits = self.store.run("cat-file", "--batch-check=%(objectname)", stdin=peeled).decode().splitlines()
        for (name, tip), commit in zip(tips.items(), commits, strict=True):
            if commit in lost:
                self.notes.append(f"{name} was at {tip[:12]}, which no ref has now.")

    def _set_aside(self, name: str, commit: str) -> None:
        self.aside[name] = kept = f"refs/cloche/{self.run_id[:8]}/{_short(name)}"
        self.moves[kept] = Move(self.before.get(kept, ""), commit)
        self.notes.append(f"The run's {name} is kept as {kept}, and none of yours has moved.")

    def _head(self, checkout: Checkout, now: str) -> Move:
        """A checkout switches as the run's did, if it is at the commit that the run found and the branch is back."""
        old, new = checkout.head
        if new in (old, now):
            return Move(now, now)
        is_safe = self.history.knows_start or is_branch(now) or self.store.descends(now, checkout.commit)
        tip = self.before.get(old, "")
        has_committed = bool(tip) and tip not in self.history.had and not self.store.descends(tip, checkout.commit)
        if (
            now == old
            and is_safe
            and not has_committed
            and (not is_branch(new) or self.after().get(new, "") == checkout.commit)
        ):
            return Move(now, new)
        if not is_branch(new):
            self._set_aside(f"HEAD-{new[:8]}", new)
            self.aside[new] = self.aside[f"HEAD-{new[:8]}"]
        return Move(now, now)

    def _checkout(self, repository: Repository, checkout: Checkout, now: str) -> Update:
        head = self._head(checkout, now)
        ends_at = self.after().get(head.new, "") if is_branch(head.new) else head.new
        kept = self.aside.get(checkout.head.new)
        if kept and head.new == checkout.head.new and self._have_both_added_to(head.new):
            own = self._merging(repository, checkout, kept)
        elif kept or head.new != checkout.head.new:
            own = Update(repository)  # the run's unfinished merge belongs on its own commit
            where = _short(kept or checkout.head.new) if is_branch(kept or checkout.head.new) else checkout.commit[:12]
            self.notes.append(
                f"{checkout.top} stays on {_short(head.new)}, and the run ended on {where}. "
                "What the run changed shows there as uncommitted."
            )
        else:
            own = Update(repository, refs=checkout.refs, files=checkout.files)
        staged = self._index(repository, checkout, follows_commit=ends_at == checkout.commit)
        return update.where_unchanged(own, self.git)._replace(head=head, staged=staged)

    def _have_both_added_to(self, branch: str) -> bool:
        """If either side has dropped or rewritten a commit instead, a merge would bring that back."""
        start, runs_tip = self.history.refs[branch]
        return self.store.descends(start, runs_tip) and self.store.descends(start, self.before.get(branch, ""))

    def _merging(self, repository: Repository, checkout: Checkout, kept: str) -> Update:
        """Both have committed here, to different files. So the index gets both, as after `git merge --no-commit`."""
        if _has_commit_under_way(repository, self.git):
            self.notes.append(
                f"You have a commit under way in {checkout.top}, so the run's commits show there as staged changes."
            )
            return Update(repository)
        self.notes.append(
            f"You and the run both committed in {checkout.top}, so its commits are staged there as a merge. "
            "To finish that: git commit --no-edit"
        )
        files = {"MERGE_HEAD": f"{checkout.commit}\n", "MERGE_MSG": f"Merge {kept}\n", "MERGE_MODE": ""}
        moves = {
            name: FileMove(reading.read_state(f"{repository.git_dir}/{name}"), text) for name, text in files.items()
        }
        return Update(repository, files=moves)

    def _index(self, repository: Repository, checkout: Checkout, *, follows_commit: bool) -> dict[str, Staged]:
        if not checkout.staged:
            return {}
        current, changes = _current_entries(repository, checkout, self.git), {}
        left_out = {path for path in checkout.staged if not self.is_wanted(f"{checkout.top}/{path}")}
        committed = self.store.tree(checkout.commit) if left_out else {}
        users_commit = self.before.get(checkout.head.old, "" if is_branch(checkout.head.old) else checkout.head.old)
        earlier = self.store.tree(users_commit) if left_out else {}
        for path, staged in checkout.staged.items():
            if path not in left_out and staged.old == staged.new:
                changes[path] = Staged(current[path], current[path])  # only to be written afresh
            elif path not in left_out:
                changes[path] = update.with_marks_of(current[path], staged)
            elif follows_commit and current[path].stages == entry_for(earlier.get(path)).stages:
                # A commit comes back whole, so the index follows it even where the file is left as it was.
                changes[path] = update.with_marks_of(
                    current[path], Staged(entry_for(None), entry_for(committed.get(path)))
                )
        return changes
