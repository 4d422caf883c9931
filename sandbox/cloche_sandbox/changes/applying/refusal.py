"""Begins an `apply` or an `undo`, and says so when it has changed nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.applying import recovery
from cloche_sandbox.changes.model.change_set import Change, ChangeSet
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.faults import describe
from cloche_sandbox.core.paths import folder_of
from cloche_sandbox.core.wording import name_some
from cloche_sandbox.records.state import ChangeState, ChangeSummary, RunState
from cloche_sandbox.records.store import Record

MAX_LISTED = 20
MAX_TRIES = 5
T = TypeVar("T")


class Refused(ClocheError):
    """Nothing was changed. `paths` maps each path at fault to the reason."""

    def __init__(self, heading: str, paths: dict[str, str], advice: str) -> None:
        lines = [f"  {path}: {reason}".replace("\n", "\\n") for path, reason in list(paths.items())[:MAX_LISTED]]
        if len(paths) > MAX_LISTED:
            lines.append(f"  and {len(paths) - MAX_LISTED} more")
        super().__init__("\n".join([heading, *lines, advice]))
        self.paths = paths


class Vanished(ClocheError):
    """Nothing was changed, since a file went between two looks at it."""


class NothingChanged(ClocheError):
    """The run has no changes to apply or undo."""


def changes_of(state: RunState, wanted: ChangeState) -> ChangeSummary:
    """Gives the summary of a run's changes. Raises ClocheError unless they are in the `wanted` state."""
    if state.changes is None or state.changes.state != wanted:
        kind = NothingChanged if state.changes_are("none") else ClocheError
        raise kind(f"Run {state.short_id} {state.about_changes()}.")
    return state.changes


@contextmanager
def all_or_nothing(record: Record, caller: Caller, workspaces: Sequence[str], verb: str) -> Iterator[None]:
    """Has the workspaces to itself, and leaves them as they were unless a transaction has been committed."""
    try:
        with recovery.exclusive(record, caller, workspaces):
            yield
    except OSError as error:
        # A write that fails for want of space names no file, and then the workspace is the place.
        error.filename = error.filename or next(iter(workspaces), None)
        kind = Vanished if isinstance(error, FileNotFoundError) else ClocheError
        raise kind(f"Nothing was {verb}. {describe(error, caller.environ)}") from None


def despite_builds(attempt: Callable[[], T]) -> T:
    """Tries again, a few times, if a file vanishes.

    A build in the background may remove a file that is being looked at. Each try judges everything afresh.
    """
    for _ in range(MAX_TRIES - 1):
        with suppress(Vanished):
            return attempt()
    return attempt()


def kept_line(frozen: ChangeSet, changes: Sequence[Change], why: str) -> list[str]:
    """Gives a line that names the user's files that stay, if any do."""
    names = {frozen.name(change) for change in changes}
    innermost = sorted(names - {folder_of(name) for name in names})
    return [f"Kept as you have it, since {why}: {name_some(innermost)}."] if names else []
