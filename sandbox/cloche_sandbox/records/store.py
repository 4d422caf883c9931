"""Run records: where they live, their locks, and how they are found."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from cloche_policy.folders import state_folder
from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.records.files import by_name, read_record, write_record
from cloche_sandbox.records.state import RunState, RunStatus

RUNS = "runs"  # in the state folder
LIVE = "live"


class Busy(ClocheError):
    """Another command holds the record."""


class Record:
    """One run's folders. As a context manager, it holds the run's lock.

    In `folder`, `run.json` describes the run, `journal` has its steps and `logs` what they printed.
    `live` holds the sandbox's layers. It exists only until the changes are frozen, which marks a run to be swept.
    """

    def __init__(self, store_folder: Path, run_id: str) -> None:
        self.id = run_id
        self.short_id = run_id[:8]
        self.store_folder = store_folder
        self.folder = store_folder.joinpath(RUNS, run_id)
        self._state_file = self.folder / "run.json"
        self._lock: int | None = None

    @property
    def live(self) -> Path:
        return self.store_folder / LIVE / self.id

    @property
    def _earlier_file(self) -> Path:
        return self.folder / "before-resume.json"

    def lock(self) -> Self:
        """Raises Busy if another command has the lock."""
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise Busy(f"Run {self.short_id} is in use by another command; try again when that has ended.") from None
        self._lock = descriptor
        return self

    def unlock(self) -> None:
        if self._lock is not None:
            # Closing alone would not do while a child that another thread is starting has a copy of the descriptor.
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            os.close(self._lock)
            self._lock = None

    def __enter__(self) -> Self:
        return self.lock() if self._lock is None else self

    def __exit__(self, *_: object) -> None:
        self.unlock()

    def read(self) -> RunState:
        return read_record(self._state_file, RunState, _from_old_format)

    def write(self, state: RunState, *, durable: bool = False) -> None:
        write_record(self._state_file, state, durable=durable)

    def keep_earlier(self, state: RunState) -> None:
        """Keeps how the run stood before it was resumed, in case the resumed run reaches no step."""
        write_record(self._earlier_file, state)

    def read_earlier(self) -> RunState:
        """Only for a run whose state has `resumed_at`."""
        if self._earlier_file.exists():
            return read_record(self._earlier_file, RunState)
        return read_record(self._state_file, RunState, lambda old: _from_old_format(old["before_resume"]["facts"]))

    def last_written(self) -> float:
        return self._state_file.stat().st_mtime

    def size(self) -> int:
        return sum(min(info.st_size, info.st_blocks * 512) for _, info in file_tree.walk(str(self.folder)))

    def remove(self) -> None:
        file_tree.remove(str(self.folder))


def _from_old_format(old: Mapping[str, Any]) -> object:
    return {
        **old,
        "secret_variables": old.get("masked", []),
        "workspace_ids": [by_name(row, "inode generation") for row in old.get("workspace_ids", ())],
        "resumed_at": old["before_resume"]["journal"] if "before_resume" in old else None,
    }


class Found(NamedTuple):
    record: Record
    state: RunState


class Store:
    """The folder with all of a user's run records."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.folder = Path(os.path.realpath(state_folder(environ)))

    def ids(self, subfolder: str = RUNS) -> list[str]:
        try:
            return os.listdir(self.folder / subfolder)
        except FileNotFoundError:
            return []

    def record(self, run_id: str) -> Record:
        return Record(self.folder, run_id)

    def create(self, run_id: str) -> Record:
        """A new record, locked."""
        record = self.record(run_id)
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        with self._locked(fcntl.LOCK_SH):
            record.live.mkdir(0o700, parents=True)
            record.folder.mkdir(0o700, parents=True)
            return record.lock()

    @contextmanager
    def taking_over(self, record: Record) -> Iterator[None]:
        """Holds a run whose command has gone, or whose record has. Raises Busy if the command is still there."""
        with self._locked(fcntl.LOCK_EX), suppress(FileNotFoundError):
            record.lock()
        try:
            yield
        finally:
            record.unlock()

    def newest_first(self) -> list[Found]:
        """A record that cannot be read is listed as damaged, so that it can be removed."""
        found = []
        for record in map(self.record, self.ids()):
            try:
                found.append(Found(record, record.read()))
            except ClocheError:
                if record.folder.exists() and not record.live.exists():
                    found.append(Found(record, RunState(record.id, RunStatus.DAMAGED)))
        return sorted(found, key=lambda each: each.state.started_at, reverse=True)

    def find(self, prefix: str | None, directory: Path) -> Record:
        """By id or its prefix; else the latest run that was started in this directory or its workspace."""
        if prefix is None:
            here = os.path.realpath(directory)
            if latest := self._latest_in(here):
                return latest
            raise ClocheError(f"No run was started in {here}; name one from `cloche runs list`.")
        matches = [run_id for run_id in self.ids() if prefix and run_id.startswith(prefix)]
        if len(matches) != 1:
            count = f"{len(matches)} runs have" if matches else "No run has"
            raise ClocheError(f"{count} an id that starts with '{prefix}'; see `cloche runs list`.")
        return self.record(matches[0])

    @contextmanager
    def _locked(self, mode: int) -> Iterator[None]:
        """Keeps a sweep from meeting a new record before its run has locked it."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, mode)
            yield
        finally:
            os.close(descriptor)

    def _latest_in(self, here: str) -> Record | None:
        """A folder is never older than its run, so the search can stop without reading them all."""
        changed_at = {}
        for run_id in self.ids():
            with suppress(FileNotFoundError):
                changed_at[run_id] = os.stat(f"{self.folder}/{RUNS}/{run_id}").st_mtime
        latest = None
        latest_start = ""
        for run_id in sorted(changed_at, key=changed_at.__getitem__, reverse=True):
            if timestamp(changed_at[run_id] + 1) < latest_start:
                break
            with suppress(ClocheError):
                state = self.record(run_id).read()
                if state.started_at > latest_start and _belongs_to(state, here):
                    latest = self.record(run_id)
                    latest_start = state.started_at
        return latest


def store_id(store_folder: Path) -> str:
    """Tells a store's sandboxes from the others on an engine, which several machines may share."""
    import hashlib

    return hashlib.sha256(os.fsencode(f"{os.uname().nodename}:{store_folder}")).hexdigest()[:16]


def _belongs_to(state: RunState, directory: str) -> bool:
    if directory in (state.called_from, state.started_from):
        return True
    return any(Path(directory).is_relative_to(workspace) for workspace in state.workspaces)
