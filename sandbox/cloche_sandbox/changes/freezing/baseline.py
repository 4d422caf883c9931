"""Knows how each file of a workspace stood when the run began, which tells what the user has changed since.

Every file's identity is noted before a step starts, by a process of its own. Content is hashed while the steps run,
and counts only if the file still has that identity. No clock is read.
"""

import json
import marshal
import os
import stat
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.freezing import noting
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.model.nodes import UNKNOWN, Node
from cloche_sandbox.core.paths import join
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.folders import is_always_generated
from cloche_sandbox.workspace.hiding.scanning import Scan

FILE = "baseline"  # in the run's live folder: each hash as a line of JSON, so that a killed run keeps it
SMALL = 1 << 20  # files up to this size are hashed first
_MIN_COST = 4096  # what a file takes from MAX_HASHED, however small it is
MAX_HASHED = 512 << 20  # of one workspace; beyond it, a file that was only touched counts as edited

Listing = dict[str, list[str]]


class Noted(NamedTuple):
    """Says how one path stood."""

    identity: int
    mode: int


class Baseline:
    """Says what one workspace had when the run began."""

    def __init__(self, notes: noting.Notes | None = None, listing: Listing | None = None) -> None:
        """A path counts only if the scan's `listing` has it too, since a copy gives the run nothing else."""
        self._folders, self.hard_links = notes or ({}, [])
        self._listing = listing
        self._unpacked: dict[str, dict[str, Noted]] = {}
        self.contents: dict[str, str] = {}  # a file's SHA-256, or a link's target

    def _noted_in(self, folder: str) -> dict[str, Noted]:
        if folder not in self._unpacked:
            rows = noting.unpack(self._folders[folder]) if folder in self._folders else []
            found = {name: Noted(identity, mode) for name, identity, mode in rows}
            if self._listing is not None:
                found = {name: found[name] for name in self._listing.get(folder, ()) if name in found}
            self._unpacked[folder] = found
        return self._unpacked[folder]

    def _noted(self, path: str) -> Noted | None:
        folder, _, name = path.rpartition("/")
        return self._noted_in(folder).get(name)

    def had(self, path: str) -> bool:
        """Tells whether the run could see anything at a path."""
        return self._noted(path) is not None

    def _is_unchanged(self, path: str, info: os.stat_result | None) -> bool:
        first = self._noted(path)
        return bool(first and info and noting.identity(info) == first.identity)

    def node(self, path: str, info: os.stat_result | None, now: Node | None) -> Node | None:
        """Gives what was at a path when the run began, from what is there now. It is UNKNOWN if that cannot be told."""
        if (first := self._noted(path)) is None:
            return None
        if stat.S_ISDIR(first.mode):
            return Node("dir", stat.S_IMODE(first.mode))
        if path not in self.contents:
            return now if self._is_unchanged(path, info) else UNKNOWN
        if stat.S_ISLNK(first.mode):
            return Node("link", content=self.contents[path])
        return Node("file", stat.S_IMODE(first.mode), self.contents[path])

    def hash_files(self, root: str, hidden: set[str], stop: threading.Event) -> Iterator[tuple[str, str]]:
        """Yields each path with its content, until `stop`.

        What people edit comes first: small files that no tool made.
        """
        host = HostTree(root)
        left = MAX_HASHED
        large = []
        for path in self._readable(hidden):
            if stop.is_set() or left < 0:
                return
            with suppress(OSError):
                info = host.info(path)
                if info and info.st_size > SMALL:
                    large.append((info.st_size, path))
                elif info:
                    left -= max(info.st_size, _MIN_COST)
                    yield from self._hash(host, path, stop)
        for size, path in sorted(large):
            left -= size
            if stop.is_set() or left < 0:
                return
            with suppress(OSError):
                yield from self._hash(host, path, stop)

    def _readable(self, hidden: set[str]) -> Iterator[str]:
        """Yields the paths that the run can read, with those in generated folders last."""
        closed = set()
        generated = set()
        for folder in self._folders:  # parents come first
            parent, _, name = folder.rpartition("/")
            if folder in hidden or parent in closed:
                closed.add(folder)
            elif parent in generated or is_always_generated(name):
                generated.add(folder)
        for folder in sorted(self._folders, key=generated.__contains__):
            if folder not in closed:
                paths = (join(folder, name) for name in self._noted_in(folder))
                yield from (path for path in paths if path not in hidden)

    def _hash(self, host: HostTree, path: str, stop: threading.Event) -> Iterator[tuple[str, str]]:
        def give_up(_piece: bytes | int) -> None:
            if stop.is_set():
                raise InterruptedError

        node = host.node(path, give_up)
        if node and node.content and self._is_unchanged(path, host.info(path)):
            self.contents[path] = node.content
            yield path, node.content


class _Noting(NamedTuple):
    """Holds the process that notes one workspace's identities."""

    root: str
    process: subprocess.Popen[bytes]


class Watch:
    """Takes the baseline of each area, and writes it down as it goes. Call its methods in their order here."""

    def __init__(self, live: Path) -> None:
        self.baselines: list[Baseline] = []
        self._live = live
        self._noting: dict[int, _Noting] = {}  # by area
        self._hashing: threading.Thread | None = None
        self._noted = threading.Event()
        self._stop = threading.Event()
        self._fault: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.finish()

    def start_noting(self, areas: Sequence[Area]) -> None:
        """Starts a process for each workspace. The run begins here, as far as conflicts go."""
        (self._live / FILE).touch()
        for index, area in enumerate(areas):
            if area.role == "workspace" and area.source:
                command = [sys.executable, "-IS", f"-Xutf8={sys.flags.utf8_mode}", noting.__file__, area.source]
                with _notes_file(self._live, index).open("wb") as file:
                    # In a group of its own, since Ctrl-C is for us to handle.
                    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, process_group=0)
                self._noting[index] = _Noting(area.source, process)

    def start_hashing(self, scans: Sequence[Scan]) -> None:
        """Starts a thread that hashes files, from when the identities are noted until `finish`."""
        self.baselines = [Baseline() for _ in scans]
        self._hashing = threading.Thread(target=self._load_and_hash, args=[scans], daemon=True)
        self._hashing.start()

    def await_identities(self) -> None:
        """Waits until every identity is noted. No step may read a file before this has returned."""
        self._noted.wait()
        if self._fault:
            raise self._fault

    def _load_and_hash(self, scans: Sequence[Scan]) -> None:
        try:
            for index, each in self._noting.items():
                notes = _await_notes(each.process, each.root, _notes_file(self._live, index))
                self.baselines[index] = Baseline(notes, scans[index].listing)
        except Exception as error:  # for the main thread to raise
            self._fault = error
            return
        finally:
            self._noted.set()
        self._hash(scans)

    def _hash(self, scans: Sequence[Scan]) -> None:
        """Hashes each workspace's files, and writes each hash down.

        If the disk fills, the rest goes unhashed, which can only add conflicts.
        """
        with suppress(OSError), (self._live / FILE).open("w", buffering=1) as file:
            for index, each in self._noting.items():
                hidden = {*scans[index].hidden, *scans[index].rewritten}
                for path, content in self.baselines[index].hash_files(each.root, hidden, self._stop):
                    file.write(json.dumps([index, path, content]) + "\n")

    def finish(self) -> list[Baseline]:
        """Stops all noting and hashing, and gives each area's baseline."""
        self._stop.set()
        for each in self._noting.values():
            each.process.kill()
            each.process.wait()
        if self._hashing:
            self._hashing.join()
        return self.baselines


def _notes_file(live: Path, index: int) -> Path:
    return live / f"identities-{index}"


def _await_notes(process: subprocess.Popen[bytes], root: str, path: Path) -> noting.Notes:
    code = process.wait()
    if code < 0:
        raise ClocheError(f"Signal {-code} ended the look at the files in {root}; try again.")
    if code:
        raise OSError(code, os.strerror(code), path)
    notes: noting.Notes = marshal.loads(path.read_bytes())
    return notes


def _from_version_1(area: Area, began: int) -> Baseline:
    """Makes a baseline from the files' times, since that format noted only when the run began."""
    found: dict[str, dict[str, os.stat_result]] = defaultdict(dict)
    if not area.source or area.role != "workspace":
        return Baseline()
    for path, info in file_tree.walk(area.source):
        if stat.S_ISDIR(info.st_mode) or info.st_ctime_ns <= began:
            folder, _, name = path.rpartition("/")
            found[folder][name] = info
    return Baseline(({folder: noting.pack(infos) for folder, infos in found.items()}, []))


def recall(live: Path, areas: Sequence[Area], began: int) -> list[Baseline]:
    """Reads the baselines that a run had written down before it died."""
    if not (live / FILE).exists():
        return [_from_version_1(area, began) for area in areas]
    baselines = [Baseline() for _ in areas]
    for index in range(len(areas)):
        with suppress(FileNotFoundError, EOFError):  # no workspace, or the run died before any step
            baselines[index] = Baseline(marshal.loads(_notes_file(live, index).read_bytes()))
    with (live / FILE).open() as file, suppress(ValueError):  # the last line may be cut short
        for index, path, content in map(json.loads, file):
            baselines[index].contents[path] = content
    return baselines
