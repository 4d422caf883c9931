"""Git's part in `apply` and `undo`. Nothing that the run wrote under `.git` is used as it is."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model.history import GITLINK
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.repos import made, plan, reading, signing, update
from cloche_sandbox.changes.repos.made import Built
from cloche_sandbox.changes.repos.store import ObjectStore
from cloche_sandbox.changes.repos.update import Update
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository

_USERS_WORK = ("refs/heads/", "refs/tags/", "refs/notes/")
IsWanted = Callable[[str], bool]  # false for an absolute path that was excluded


class Return(NamedTuple):
    """One history, ready to be brought back."""

    objects: list[Built]  # to add to the user's repository
    made: list[Built]  # git directories and `.git` files
    updates: list[Update]
    notes: list[str]


def conflicts(stores: Sequence[ObjectStore], is_wanted: IsWanted) -> dict[str, str]:
    """The paths that the user has staged otherwise since, each with the reason."""
    found: dict[str, str] = {}
    for store in stores:
        for checkout in store.history.checkouts:
            found |= plan.staged_since(checkout, is_wanted, store.git)
    return found


def prepare(
    store: ObjectStore, every: Sequence[ObjectStore], blobs: Blobs, run_id: str, scratch: Path, is_wanted: IsWanted
) -> Return:
    """Sign, plan and build in `scratch`. No repository changes yet. `every` has the run's other histories too."""
    history, notes = signing.sign(store, lambda: _submodule_commits(_around(store, every)))
    notes += history.notes
    if history.repository is None:
        return Return([], made.repository(history, store, blobs, scratch), [], notes)
    planned = plan.plan(history, store, run_id, is_wanted)
    objects = made.objects(history, store, blobs, scratch, history.repository.common_dir)
    return Return(
        objects, made.worktrees(history, store, planned.refs, scratch), planned.updates, notes + planned.notes
    )


def _around(store: ObjectStore, every: Sequence[ObjectStore]) -> list[ObjectStore]:
    """The repositories of which this one could be a submodule."""
    above = set(map(str, Path(store.history.top).parents))
    return [other for other in every if any(checkout.top in above for checkout in other.history.checkouts)]


def _submodule_commits(stores: Sequence[ObjectStore]) -> set[str]:
    """The commits that these repositories' new commits and staged changes name for their submodules."""
    changes = [change for store in stores for commit in store.commits for change in commit.files]
    changes += [change for store in stores for each in store.history.checkouts for change in store.staged(each)]
    return {change.new_id for change in changes if change.new_mode == GITLINK}


def reversal(
    updates: Sequence[Update], going: Iterable[str], had: Sequence[str], git: Git
) -> tuple[list[Update], list[str]]:
    """What undoes these updates, and the refs that stand in the way because the user has worked on them since.

    A later fetch or `git add` stops nothing, and stays. `going` has the `.git` of each worktree that the undo removes.
    `had` has the commits that the user's refs named when the run began.
    """
    backs, moved = [], []
    switching = {each.repository.top for each in updates if each.moves_head}
    for wanted in (each.reversed() for each in reversed(updates)):
        backs.append(back := update.where_unchanged(wanted, git))
        moved += [name for name in wanted.refs if name not in back.refs and name.startswith(_USERS_WORK)]
        # A worktree cannot come back where another has taken its folder or its name.
        taken = (name for name in wanted.files.keys() - back.files.keys() if name.endswith(("/.git", "/gitdir")))
        moved += [os.path.normpath(f"{wanted.repository.git_dir}/{name}") for name in taken]
        moved += _merged_since(back, updates, had, git)
        if wanted.moves_head and not back.moves_head:
            moved.append("HEAD")
        moved += _in_use_since(back, updates, {*switching, *(os.path.dirname(path) for path in going)}, git)
    return [back for back in backs if not back.is_empty], moved


def _merged_since(back: Update, applied: Sequence[Update], had: Sequence[str], git: Git) -> list[str]:
    """The refs that were kept aside, and that the user has merged. An undo would then only stage their reversal."""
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
    revisions = reading.lines([commit, *(f"^{tip}" for tip in tips)])
    return not git.run(repository, "rev-list", "-1", "--ignore-missing", "--stdin", stdin=revisions)


def _in_use_since(back: Update, applied: Sequence[Update], leaving: set[str], git: Git) -> list[str]:
    """The branches that an undo would delete from under a checkout, other than those at the tops in `leaving`."""
    if not (deleted := {name for name, move in back.refs.items() if not move.new}):
        return []
    # A checkout that was on the branch before it had a commit only goes back to that.
    was_on = {each.repository.top: each.head.old for each in applied}
    had_no_refs = set(reading.refs(reading.on_host(back.repository, git)) or ()) <= deleted
    return [
        name
        for name, top in plan.checked_out(back.repository, git).items()
        if name in deleted and top not in leaving and was_on.get(top) != name and not had_no_refs
    ]
