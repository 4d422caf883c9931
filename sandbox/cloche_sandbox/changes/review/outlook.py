"""What `apply` would do with the workspace as it is now. It asks the code that `apply` asks, and changes nothing."""

from collections.abc import Sequence

from cloche_sandbox.changes.model.change_set import EDITED, YOURS_STAYS, ChangeSet
from cloche_sandbox.changes.repos import reading
from cloche_sandbox.changes.repos.store import ObjectStore
from cloche_sandbox.changes.review.commits import GitWork, RefChange, ref_change
from cloche_sandbox.changes.rules import conflicts


def stops(frozen: ChangeSet, stores: Sequence[ObjectStore]) -> dict[str, str]:
    """Each path that `apply` would refuse, with the reason. Protected paths are judged apart."""
    changes = [each for each in frozen.changes if frozen.areas[each.area].source and each.problem != YOURS_STAYS]
    faults = conflicts.judge(frozen, changes, EDITED).faults
    if not stores:
        return faults
    # Loading these takes longer than a small diff does, so a run that left git alone does without them.
    from cloche_sandbox.changes.applying.apply import conflicts_in_git
    from cloche_sandbox.changes.rules.selection import Selection

    return conflicts_in_git(frozen, stores, Selection(frozen, ())) | faults


def as_planned(work: GitWork, run_id: str) -> GitWork:
    """With each ref and HEAD moving only as `apply` would move it."""
    from cloche_sandbox.changes.repos import plan

    history = work.store.history
    if history.repository is None:
        return work
    planned = plan.plan(history, work.store, run_id, lambda _path: True)
    moves = {name: move for update in planned.updates for name, move in update.refs.items()}
    set_aside = {move.new for name, move in moves.items() if name not in history.refs}

    def outcome(ref: RefChange) -> RefChange:
        if ref.name not in moves:
            return ref._replace(stays=True, set_aside=ref.new in set_aside)
        return ref if moves[ref.name].old == ref.old else ref_change(work.store, ref.name, moves[ref.name])

    switching = {update.repository for update in planned.updates if update.moves_head}
    staying = [
        checkout.top
        for checkout in history.checkouts
        if checkout.repository
        and checkout.repository not in switching
        and checkout.head.new
        not in (checkout.head.old, reading.head(reading.on_host(checkout.repository, work.store.git)))
    ]
    return work._replace(refs=[outcome(ref) for ref in work.refs], staying_heads=staying)
