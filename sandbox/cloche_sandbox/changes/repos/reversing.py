"""Prepares git's part in `undo`, and finds the user's later work that an undo would spoil."""

import os
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from cloche_sandbox.changes.repos import reading, update
from cloche_sandbox.changes.repos.update import Update
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository

_USERS_WORK = ("refs/heads/", "refs/tags/", "refs/notes/")


class Reversal(NamedTuple):
    """Says what undoes an `apply` in git, and what stands in the way."""

    updates: list[Update]
    obstacles: list[str]  # the refs and paths that the user has worked on since


def reversal(updates: Sequence[Update], going: Iterable[str], had: Sequence[str], git: Git) -> Reversal:
    """Turns the updates of an `apply` round. A later fetch or `git add` stops nothing, and stays.

    `going` has the `.git` of each worktree that the undo removes. `had` has the commits that the user's refs named
    when the run began.
    """
    leaving_tops = {each.repository.top for each in updates if each.moves_head}
    leaving_tops.update(os.path.dirname(path) for path in going)
    backs = []
    obstacles = []
    for applied in reversed(updates):
        wanted = applied.reversed()
        back = update.where_unchanged(wanted, git)
        obstacles += [name for name in wanted.refs if name not in back.refs and name.startswith(_USERS_WORK)]
        obstacles += _taken_since(wanted, back)
        obstacles += _merged_since(back, updates, had, git)
        if wanted.moves_head and not back.moves_head:
            obstacles.append("HEAD")
        obstacles += _in_use_since(back, updates, leaving_tops, git)
        if not back.is_empty:
            backs.append(back)
    return Reversal(backs, obstacles)


def _taken_since(wanted: Update, back: Update) -> list[str]:
    """A worktree cannot come back where another has taken its folder or its name."""
    changed = wanted.files.keys() - back.files.keys()
    taken = [name for name in changed if name.endswith(("/.git", "/gitdir"))]
    return [os.path.normpath(f"{wanted.repository.git_dir}/{name}") for name in taken]


def _merged_since(back: Update, applied: Sequence[Update], had: Sequence[str], git: Git) -> list[str]:
    """Returns the refs that were set aside, and that the user has merged. An undo would only stage their reversal."""
    aside = {name: move.old for name, move in back.refs.items() if name.startswith("refs/cloche/") and not move.new}
    checkouts = {each.repository for each in applied if each.repository.common_dir == back.repository.common_dir}
    # A commit that the user had, or that another ref brought, is in HEAD without any merge.
    brought = [move.old for name, move in back.refs.items() if move.old and name not in aside]
    merged = []
    for name, commit in aside.items():
        if _is_reached(back.repository, commit, [*had, *brought], git):
            continue
        if any(_is_reached(checkout, commit, ["HEAD"], git) for checkout in checkouts if os.path.isdir(checkout.top)):
            merged.append(name)
    return merged


def _is_reached(repository: Repository, commit: str, tips: Sequence[str], git: Git) -> bool:
    revisions = reading.lines([commit, *reading.excluding(tips)])
    return not git.run(repository, "rev-list", "-1", "--ignore-missing", "--stdin", stdin=revisions)


def _in_use_since(back: Update, applied: Sequence[Update], leaving_tops: Container[str], git: Git) -> list[str]:
    """Returns the branches that an undo would delete from under a checkout that it neither switches nor removes."""
    deleted = {name for name, move in back.refs.items() if not move.new}
    if not deleted:
        return []
    # A checkout that was on the branch before it had a commit only goes back to that.
    was_on = {each.repository.top: each.head.old for each in applied}
    had_no_refs = deleted.issuperset(reading.refs(reading.on_host(back.repository, git)) or ())
    in_use = []
    for name, top in reading.checked_out(back.repository, git).items():
        if name in deleted and top not in leaving_tops and was_on.get(top) != name and not had_no_refs:
            in_use.append(name)
    return in_use
