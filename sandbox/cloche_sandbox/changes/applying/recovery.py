"""Recovers from transactions that died, and keeps two from working in one workspace at once.

A transaction that cannot be rolled back stops work in its own workspaces, and nowhere else.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from cloche_policy.folders import INTENT_LOGS
from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.applying import old_formats, originals, transaction_files
from cloche_sandbox.changes.applying.rollback import roll_back
from cloche_sandbox.changes.applying.transaction_files import FilePlan, GitPlan, SwapFolders, intent_log_of
from cloche_sandbox.changes.repos import update
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.faults import describe
from cloche_sandbox.core.git import Git
from cloche_sandbox.records.files import Migration, read_record
from cloche_sandbox.records.state import ChangeState
from cloche_sandbox.records.store import Record, Store

T = TypeVar("T")

LOCKS = "locks"  # in the state folder


class Stuck(NamedTuple):
    """Describes a transaction that cannot be rolled back yet."""

    workspaces: Sequence[str]
    message: str

    def stops(self, places: Iterable[str]) -> bool:
        """Tells whether any of these places is in, or holds, one of its workspaces."""
        pairs = ((Path(place), Path(own)) for place in places for own in self.workspaces)
        return any(place.is_relative_to(own) or own.is_relative_to(place) for place, own in pairs)


class Recovered(NamedTuple):
    """Says what became of the transactions that had died."""

    rolled_back: list[str]  # run ids
    stuck: list[Stuck]


def _workspaces(record: Record) -> list[str]:
    try:
        return list(record.read().workspaces)
    except ClocheError:
        return []


@contextmanager
def _locked(store: Store, workspaces: Iterable[str], mode: int) -> Iterator[None]:
    """Raises BlockingIOError if `mode` says not to wait, and another command is at work in one of the workspaces."""
    (store.folder / LOCKS).mkdir(exist_ok=True)
    with ExitStack() as held:
        for workspace in sorted(set(workspaces)) or [""]:
            name = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:32]
            file = held.enter_context((store.folder / LOCKS / name).open("a"))
            fcntl.flock(file, mode)
        yield


def _read_if_written(path: Path, kind: type[T], migrate: Migration | None = None) -> T | None:
    return read_record(path, kind, migrate) if path.exists() else None


def _recover(record: Record, caller: Caller, untrusted: Sequence[str]) -> bool:
    """Leaves the old state or the new one, and no intent log. Returns whether it rolled back to the old."""
    log = intent_log_of(record)
    state = _state_of_changes(record)
    in_files = _read_if_written(log / transaction_files.MOVES, FilePlan, old_formats.file_plan)
    in_git = _read_if_written(log / transaction_files.GIT, GitPlan, old_formats.git_plan)
    listed = _read_if_written(log / transaction_files.SWAP_FOLDERS, SwapFolders)
    swap_folders = listed.stages if listed else ()
    is_unfinished = any(plan and plan.goal != state for plan in (in_files, in_git))
    if in_files:
        if is_unfinished:
            _require_in_place(swap_folders)
            roll_back(in_files)
        (log / transaction_files.MOVES).replace(log / transaction_files.MOVED)
    opened = _read_if_written(log / transaction_files.OPENED, FilePlan, old_formats.file_plan)
    if opened and opened.goal != state:
        roll_back(opened)
    # Before git's values are put back, since that needs the space.
    for folder in swap_folders:
        file_tree.remove(folder)
    if in_git:
        for each in in_git.updates:
            update.release(each.repository, record.id)
        # Git changes only once the files have begun to move.
        if is_unfinished and (log / transaction_files.MOVED).exists():
            git = Git(caller.environ, [*_workspaces(record), *in_git.untrusted, *untrusted])
            update.take_back(in_git.updates, record.id, git)
    if state == "held":
        originals.discard(record.folder)
    file_tree.remove(str(log))
    return is_unfinished


def _state_of_changes(record: Record) -> ChangeState | None:
    try:
        changes = record.read().changes
    except ClocheError:
        return None
    return changes.state if changes else None


def _require_in_place(swap_folders: Sequence[str]) -> None:
    for folder in map(os.path.dirname, swap_folders):
        if not os.path.isdir(folder):
            raise ClocheError(f"{folder} has been moved or removed; move it back.")


def _stuck(record: Record, error: ClocheError | OSError, caller: Caller) -> Stuck:
    workspaces = _workspaces(record)
    return Stuck(
        workspaces,
        f"Applying or undoing run {record.short_id} was cut short, and {' and '.join(workspaces) or 'its workspace'} "
        f"cannot be put back yet: {describe(error, caller.environ)}\n"
        "The next cloche command tries again. To keep the workspace as it is now, remove "
        f"{intent_log_of(record)}.",
    )


def recover_all(store: Store, caller: Caller, workspaces: Sequence[str] = ()) -> Recovered:
    """Recovers from every transaction whose command has gone.

    No program is taken from its workspaces, nor from the caller's own.
    """
    recovered = Recovered(rolled_back=[], stuck=[])
    for record in map(store.record, store.ids(INTENT_LOGS)):
        try:
            with _locked(store, _workspaces(record), fcntl.LOCK_EX | fcntl.LOCK_NB):
                if _recover(record, caller, workspaces):
                    recovered.rolled_back.append(record.id)
        except BlockingIOError:
            continue
        except (ClocheError, OSError) as error:
            recovered.stuck.append(_stuck(record, error, caller))
    return recovered


def require_none(stuck: Iterable[Stuck], places: Sequence[str]) -> None:
    """Raises ClocheError if a stuck transaction stops work in any of these places."""
    for each in stuck:
        if each.stops(places):
            raise ClocheError(each.message)


@contextmanager
def exclusive(record: Record, caller: Caller, workspaces: Sequence[str]) -> Iterator[None]:
    """Locks `workspaces`, which may have moved, for one transaction, and recovers from it however it ends."""
    store = Store(caller.environ)
    (store.folder / INTENT_LOGS).mkdir(exist_ok=True)
    require_none(recover_all(store, caller, workspaces).stuck, workspaces)
    with _locked(store, [*workspaces, *_workspaces(record)], fcntl.LOCK_EX):
        try:
            yield
        finally:
            try:
                _recover(record, caller, workspaces)
            except (ClocheError, OSError) as error:
                raise ClocheError(_stuck(record, error, caller).message) from None
