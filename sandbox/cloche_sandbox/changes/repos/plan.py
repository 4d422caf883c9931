"""Decides what a run's history does to the user's repository as that is now. Nothing changes yet.

What the user has not touched since the run began becomes as the run left it. Where both moved a ref, the user's stays.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model.history import Checkout, FileMove, History, Move
from cloche_sandbox.changes.repos import reading, removal, update
from cloche_sandbox.changes.repos.plan_checkout import CheckoutPlanner, IsWanted
from cloche_sandbox.changes.repos.plan_refs import RefPlanner
from cloche_sandbox.changes.repos.store import ObjectStore
from cloche_sandbox.changes.repos.update import Update
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository, repository_at


class Plan(NamedTuple):
    """Says what `apply` would do to one repository."""

    updates: list[Update]  # first what its checkouts share, and then one for each of them
    refs: dict[str, str]  # all of the repository's, afterwards
    notes: list[str]


def plan(history: History, store: ObjectStore, run_id: str, is_wanted: IsWanted) -> Plan:
    """Plans the return of a history to a repository that the user has."""
    assert history.repository
    repository = history.repository
    git = store.git
    notes: list[str] = []
    refs = RefPlanner(history, repository, store, run_id, notes)
    existing = {checkout.repository: checkout for checkout in history.checkouts if checkout.repository}
    going = _going_worktrees(existing, git, notes)
    staying = {place: checkout for place, checkout in existing.items() if not checkout.removed_index}
    heads = {place.top: reading.head(reading.on_host(place, git)) for place in staying}

    refs.move_all(heads, going_tops={worktree.top for worktree in going})
    checkouts = CheckoutPlanner(history, store, refs, is_wanted, notes)
    own_updates = [checkouts.update_for(place, checkout, heads[checkout.top]) for place, checkout in staying.items()]
    refs.note_lost_tips({f"The worktree {worktree.top}": existing[worktree].head.old for worktree in going})

    files = _shallow_file(history, repository, store)
    for worktree in going:
        files |= removal.files(worktree, repository)
    refs_after = refs.after()
    shared = Update(repository, stash=history.stash, config=_upstreams(history, refs_after), files=files)
    shared = update.where_unchanged(shared, git)._replace(refs=refs.moves)
    return Plan([each for each in (shared, *own_updates) if not each.is_empty], refs_after, notes)


def _going_worktrees(existing: Mapping[Repository, Checkout], git: Git, notes: list[str]) -> list[Repository]:
    """Returns the worktrees that the run removed or moved and that can go with no loss, and notes the others."""
    going = []
    for worktree, checkout in existing.items():
        if not checkout.removed_index or repository_at(Path(worktree.top)) != worktree:
            continue
        if reason := removal.why_it_stays(checkout, worktree, git):
            notes.append(f"The run removed the worktree {worktree.top}, whose .git stays, since {reason}.")
        else:
            going.append(worktree)
    return going


def _upstreams(history: History, refs_after: Mapping[str, str]) -> dict[str, Move]:
    """A branch gets its upstream only if it comes back, and loses it only if it goes."""
    config = {}
    for key, move in history.upstreams.items():
        has_branch = reading.branch_of_setting(key) in refs_after
        if has_branch == bool(move.new):
            config[key] = move
    return config


def _shallow_file(history: History, repository: Repository, store: ObjectStore) -> dict[str, FileMove]:
    """A commit that the run fetched without its parents must be marked as such.

    One in the user's own history never is, since git would then drop what came before it.
    """
    if not history.shallow:
        return {}
    edges = {commit.id for commit in store.commits}.intersection(history.shallow)
    users_commits = store.git.run(repository, "rev-list", "--all").decode().split() if edges else []
    name = os.path.relpath(f"{repository.common_dir}/shallow", repository.git_dir)
    old = reading.read_state(f"{repository.git_dir}/{name}")
    listed = old or ""
    added = sorted(edges.difference(users_commits, listed.split()))
    if not added:
        return {}
    return {name: FileMove(old, listed + reading.lines(added).decode())}
