"""Run records: where they live, their locks, and how they are found."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from cloche_policy.folders import state_folder
from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import CHUNK, FrameError, FrameReader, Message
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.core.gaps import NO_SALT

FORMAT_VERSION = 2
# What `run.json` lacked in version 1. The other files of that version only lack fields that have defaults.
_SINCE_VERSION_1 = {"salt": NO_SALT, "secret_context": [], "secrets_set": [], "masked": []}


class Busy(ClocheError):
    """Another command holds the record."""


def write_json(path: Path, data: Mapping[str, Any], *, durable: bool = False) -> None:
    """A reader sees the old file or the new one."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("w") as file:
            file.write(json.dumps({"version": FORMAT_VERSION, **data}))
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def read_json(path: Path) -> dict[str, Any]:
    try:
        data: dict[str, Any] = json.loads(path.read_bytes())
        version = data.pop("version")
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        raise ClocheError(
            f"{path} is missing or damaged; `cloche runs rm {path.parent.name[:8]}` removes the run."
        ) from None
    if version not in (1, FORMAT_VERSION):
        raise ClocheError(f"{path} has format version {version}, which this Cloche cannot read; upgrade Cloche.")
    return data


def read_frames(path: Path) -> Iterator[tuple[Message, bytes]]:
    """Every whole frame: a file that was cut short still gives what came before."""
    reader = FrameReader(max_header=1 << 26, max_body=1 << 26)
    try:
        with path.open("rb") as file:
            while data := file.read(CHUNK):
                yield from reader.feed(data)
    except (FileNotFoundError, FrameError):
        return


class Record:
    """`run.json` describes the run, `journal` has its steps and `logs` what they printed.

    `live` holds the container's layers. It exists only until the changes are frozen, which marks a run to be swept.
    """

    def __init__(self, state: Path, run_id: str) -> None:
        self.id, self.state = run_id, state
        self.folder, self.live = state / "runs" / run_id, state / "live" / run_id
        self._lock = -1

    def lock(self) -> Self:
        fd = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            raise Busy(f"Run {self.id[:8]} is in use by another command; try again when that has ended.") from None
        self._lock = fd
        return self

    def __enter__(self) -> Self:
        return self if self._lock >= 0 else self.lock()

    def unlock(self) -> None:
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1

    def __exit__(self, *_: object) -> None:
        self.unlock()

    def read(self) -> dict[str, Any]:
        return _SINCE_VERSION_1 | read_json(self.folder / "run.json")

    def write(self, facts: Mapping[str, Any], *, durable: bool = False) -> None:
        # The final context can be large, and the journal has what it was made from.
        write_json(self.folder / "run.json", {k: v for k, v in facts.items() if k != "context"}, durable=durable)

    def journal_size(self) -> int:
        return (self.folder / "journal").stat().st_size if (self.folder / "journal").exists() else 0

    def size(self) -> int:
        return sum(min(info.st_size, info.st_blocks * 512) for _, info in file_tree.walk(str(self.folder)))

    def remove(self) -> None:
        file_tree.remove(str(self.folder))


class Store:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.folder = Path(os.path.realpath(state_folder(environ)))

    def ids(self, kind: str = "runs") -> list[str]:
        try:
            return os.listdir(self.folder / kind)
        except FileNotFoundError:
            return []

    def record(self, run_id: str) -> Record:
        return Record(self.folder, run_id)

    @contextmanager
    def gate(self, mode: int) -> Iterator[None]:
        """Keeps the sweep from meeting a new record before its run has locked it."""
        fd = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(fd, mode)
            yield
        finally:
            os.close(fd)

    def create(self, run_id: str) -> Record:
        """A new record, locked."""
        record = self.record(run_id)
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        with self.gate(fcntl.LOCK_SH):
            record.live.mkdir(0o700, parents=True)
            record.folder.mkdir(0o700, parents=True)
            return record.lock()

    def newest_first(self) -> list[tuple[Record, dict[str, Any]]]:
        """A record that cannot be read is listed as damaged, so that it can be removed."""
        found = []
        for record in map(self.record, self.ids()):
            try:
                found.append((record, record.read()))
            except ClocheError:
                if record.folder.exists() and not record.live.exists():
                    found.append((record, {"run_id": record.id, "status": "damaged", "started_at": ""}))
        return sorted(found, key=lambda item: item[1]["started_at"], reverse=True)

    def _latest_in(self, here: str) -> Record | None:
        """A folder is never older than its run, so the search can stop without reading them all."""
        changed = []
        for run_id in self.ids():
            with suppress(FileNotFoundError):
                changed.append((os.stat(f"{self.folder}/runs/{run_id}").st_mtime, run_id))
        best = ("", "")
        for moment, run_id in sorted(changed, reverse=True):
            if timestamp(moment + 1) < best[0]:
                break
            with suppress(ClocheError):
                facts = self.record(run_id).read()
                inside = any(Path(here).is_relative_to(path) for path in facts["workspaces"])
                if inside or here in (facts["called_from"], facts["started_from"]):
                    best = max(best, (facts["started_at"], run_id))
        return self.record(best[1]) if best[1] else None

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
