"""Prepares git's part in `apply`. Nothing that the run wrote under `.git` is used as it is."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model.history import GITLINK
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.repos import made, plan, signing
from cloche_sandbox.changes.repos.made import Built
from cloche_sandbox.changes.repos.plan_checkout import IsWanted, staged_since
from cloche_sandbox.changes.repos.store import FileChange, ObjectStore
from cloche_sandbox.changes.repos.update import Update


class Return(NamedTuple):
    """Holds one history, ready to be brought back."""

    objects: list[Built]  # to add to the user's repository
    made: list[Built]  # git directories and `.git` files
    updates: list[Update]
    notes: list[str]


def conflicts(stores: Sequence[ObjectStore], is_wanted: IsWanted) -> dict[str, str]:
    """Returns the paths that the user has staged otherwise since the run began, each with the reason."""
    found: dict[str, str] = {}
    for store in stores:
        for checkout in store.history.checkouts:
            found |= staged_since(checkout, is_wanted, store.git)
    return found


def prepare(
    store: ObjectStore, every: Sequence[ObjectStore], blobs: Blobs, run_id: str, scratch: Path, is_wanted: IsWanted
) -> Return:
    """Signs, plans and builds in `scratch`. No repository changes yet. `every` has the run's other histories too."""
    signed = signing.sign(store, lambda: _submodule_commits(_possible_parents(store, every)))
    history = signed.history
    notes = [*signed.notes, *history.notes]
    if history.repository is None:
        return Return(objects=[], made=made.repository(history, store, blobs, scratch), updates=[], notes=notes)
    planned = plan.plan(history, store, run_id, is_wanted)
    return Return(
        objects=made.objects(history, store, blobs, scratch, history.repository.common_dir),
        made=made.worktrees(history, store, planned.refs, scratch),
        updates=planned.updates,
        notes=notes + planned.notes,
    )


def _possible_parents(store: ObjectStore, every: Sequence[ObjectStore]) -> list[ObjectStore]:
    """Returns the repositories of which this one could be a submodule."""
    above = set(map(str, Path(store.history.top).parents))
    return [other for other in every if any(checkout.top in above for checkout in other.history.checkouts)]


def _submodule_commits(stores: Sequence[ObjectStore]) -> set[str]:
    """Returns the commits that these repositories' new commits and staged changes name for their submodules."""
    changes: list[FileChange] = []
    for store in stores:
        for commit in store.commits:
            changes += commit.files
        for checkout in store.history.checkouts:
            changes += store.staged(checkout)
    return {change.new_id for change in changes if change.new_mode == GITLINK}
