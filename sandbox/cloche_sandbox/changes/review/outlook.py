"""Tells what `apply` would do with the workspace as it is now. It asks the code that `apply` asks."""

from collections.abc import Sequence

from cloche_sandbox.changes.model.change_set import EDITED, YOURS_STAYS, ChangeSet
from cloche_sandbox.changes.model.history import Checkout
from cloche_sandbox.changes.repos import reading
from cloche_sandbox.changes.repos.store import ObjectStore
from cloche_sandbox.changes.review.commits import GitWork, RefChange, ref_change
from cloche_sandbox.changes.rules import conflicts
from cloche_sandbox.core.git import Git


def stops(frozen: ChangeSet, stores: Sequence[ObjectStore]) -> dict[str, str]:
    """Returns each path that `apply` would refuse, with the reason. Protected paths are judged apart."""
    changes = [each for each in frozen.changes if frozen.areas[each.area].source and each.problem != YOURS_STAYS]
    faults = conflicts.judge(frozen, changes, EDITED).faults
    if not stores:
        return faults
    # Loading these takes longer than a small diff does, so a run that left git alone does without them.
    from cloche_sandbox.changes.applying.apply import conflicts_in_git
    from cloche_sandbox.changes.rules.selection import Selection

    return conflicts_in_git(frozen, stores, Selection(frozen, ())) | faults


def as_planned(work: GitWork, run_id: str) -> GitWork:
    """Returns the work with each ref and HEAD moving only as `apply` would move it. Nothing is changed."""
    # Only a run with commits loads the planner.
    from cloche_sandbox.changes.repos import plan

    history = work.store.history
    if history.repository is None:
        return work
    planned = plan.plan(history, work.store, run_id, lambda _path: True)
    moves = {name: move for update in planned.updates for name, move in update.refs.items()}
    set_aside = {move.new for name, move in moves.items() if name not in history.refs}

    def as_it_moves(ref: RefChange) -> RefChange:
        if ref.name not in moves:
            return ref._replace(stays=True, set_aside=ref.new in set_aside)
        move = moves[ref.name]
        return ref if move.old == ref.old else ref_change(work.store, ref.name, move)

    switching = {update.repository for update in planned.updates if update.moves_head}
    not_switching = [checkout for checkout in history.checkouts if checkout.repository not in switching]
    staying = [checkout.top for checkout in not_switching if _has_run_switched(checkout, work.store.git)]
    return work._replace(refs=[as_it_moves(ref) for ref in work.refs], staying_heads=staying)


def _has_run_switched(checkout: Checkout, git: Git) -> bool:
    """Tells whether the run took one of the user's checkouts to a HEAD where the user does not have it now."""
    if checkout.repository is None or checkout.head.new == checkout.head.old:
        return False
    return checkout.head.new != reading.head(reading.on_host(checkout.repository, git))
