"""How each file of a workspace stood when the run began, which tells what the user has changed since.

Every file's identity is noted before a step starts, while the container does. Content is hashed while the steps run,
and counts only if the file still has that identity. No clock is read.
"""

import json
import os
import stat
import threading
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from cloche_runner import tree
from cloche_sandbox.box.hidden import Scan
from cloche_sandbox.box.hiding.folders import is_always_generated
from cloche_sandbox.box.hiding.paths import join
from cloche_sandbox.box.workspace import Area
from cloche_sandbox.changeset.host_tree import HostTree
from cloche_sandbox.changeset.nodes import UNKNOWN, Node

FILE = "baseline"  # in the run's live folder: lines of JSON, so that a killed run leaves all that was known
SMALL = 1 << 20
MAX_HASHED = 512 << 20  # of one workspace; beyond it, a file that was only touched counts as edited

Listing = dict[str, list[str]]
_GONE = os.stat_result((0,) * 10, {"st_ctime_ns": 0, "st_mtime_ns": 0})  # since it was listed


def identity(info: os.stat_result) -> int:
    """One number that differs once a file has been written, touched or replaced."""
    return hash((info.st_ino, info.st_ctime_ns, info.st_mtime_ns, info.st_size, info.st_mode))


class Noted(NamedTuple):
    """Of one path."""

    identity: int
    mode: int


class Folder:
    """What was noted in one directory. It is kept in arrays, which are far quicker to store than a record a file."""

    def __init__(self, names: list[str], identities: "array[int]", modes: "array[int]") -> None:
        self.names, self._identities, self._modes = names, identities, modes

    @classmethod
    def of(cls, names: list[str], infos: list[os.stat_result]) -> Self:
        return cls(names, array("q", map(identity, infos)), array("H", [info.st_mode for info in infos]))

    @cached_property
    def by_name(self) -> dict[str, Noted]:
        return dict(zip(self.names, map(Noted, self._identities, self._modes), strict=True))

    def to_stored(self) -> list[str]:
        return ["/".join(self.names), self._identities.tobytes().hex(), self._modes.tobytes().hex()]

    @classmethod
    def from_stored(cls, names: str, identities: str, modes: str) -> Self:
        listed = names.split("/") if names else []
        return cls(listed, array("q", bytes.fromhex(identities)), array("H", bytes.fromhex(modes)))


def _look_at(folder: str, names: list[str]) -> list[os.stat_result]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    infos = []
    try:
        for name in names:
            try:
                infos.append(os.lstat(name, dir_fd=descriptor))
            except OSError:
                infos.append(_GONE)
    finally:
        os.close(descriptor)
    return infos


class Baseline:
    """Of one workspace."""

    def __init__(self) -> None:
        self.folders: dict[str, Folder] = {}  # parents come first
        self.contents: dict[str, str] = {}  # a file's SHA-256, or a link's target
        self.linked: dict[tuple[int, int], list[str]] = defaultdict(list)  # the names of each file that has several

    def note(self, root: str, listing: Listing) -> None:
        for folder, names in listing.items():
            if "/.git/" in f"/{folder}/":
                continue
            try:
                infos = _look_at(f"{root}/{folder}", names)
            except OSError:
                infos = [_GONE] * len(names)
            self.folders[folder] = Folder.of(names, infos)
            for name, info in zip(names, infos, strict=True):
                if info.st_nlink > 1 and stat.S_ISREG(info.st_mode):
                    self.linked[info.st_dev, info.st_ino].append(join(folder, name))

    def _noted(self, path: str) -> Noted | None:
        folder, _, name = path.rpartition("/")
        return self.folders[folder].by_name.get(name) if folder in self.folders else None

    def had(self, path: str) -> bool:
        return self._noted(path) is not None

    def _is_unchanged(self, path: str, info: os.stat_result | None) -> bool:
        first = self._noted(path)
        return bool(first and info and identity(info) == first.identity)

    def node(self, path: str, info: os.stat_result | None, now: Node | None) -> Node | None:
        """What was at a path when the run began, given what is there now. UNKNOWN if that can no longer be told."""
        if (first := self._noted(path)) is None:
            return None
        if stat.S_ISDIR(first.mode):
            return Node("dir", stat.S_IMODE(first.mode))
        if path not in self.contents:
            return now if self._is_unchanged(path, info) else UNKNOWN
        if stat.S_ISLNK(first.mode):
            return Node("link", 0, self.contents[path])
        return Node("file", stat.S_IMODE(first.mode), self.contents[path])

    def hard_links(self) -> list[list[str]]:
        """Each group of paths in the workspace that are one file."""
        return [paths for paths in self.linked.values() if len(paths) > 1]

    def hash_files(self, root: str, hidden: set[str], stop: threading.Event) -> Iterator[tuple[str, str]]:
        """Each path with its content, until `stop`. What people edit comes first: small files that no tool made."""
        host, left, large = HostTree(root), MAX_HASHED, []
        for path in self._readable(hidden):
            if stop.is_set() or left < 0:
                return
            with suppress(OSError):
                if (info := host.info(path)) and info.st_size > SMALL:
                    large.append((info.st_size, path))
                elif info:
                    left -= max(info.st_size, 4096)
                    yield from self._hash(host, path, stop)
        for size, path in sorted(large):
            if stop.is_set() or (left := left - size) < 0:
                return
            with suppress(OSError):
                yield from self._hash(host, path, stop)

    def _readable(self, hidden: set[str]) -> Iterator[str]:
        closed, generated = set(), set()
        for folder in self.folders:
            parent, _, name = folder.rpartition("/")
            if folder in hidden or parent in closed:
                closed.add(folder)
            elif parent in generated or is_always_generated(name):
                generated.add(folder)
        for folder in sorted(self.folders, key=generated.__contains__):
            if folder not in closed:
                paths = (join(folder, name) for name in self.folders[folder].names)
                yield from (path for path in paths if path not in hidden)

    def _hash(self, host: HostTree, path: str, stop: threading.Event) -> Iterator[tuple[str, str]]:
        def give_up(_piece: bytes | int) -> None:
            if stop.is_set():
                raise InterruptedError

        node = host.node(path, give_up)
        if node and node.content and self._is_unchanged(path, host.info(path)):
            self.contents[path] = node.content
            yield path, node.content


class Watch:
    """Takes the baseline of each area in a thread of its own, and writes it down as it goes."""

    def __init__(self, areas: Sequence[Area], scans: Sequence[Scan], live: Path) -> None:
        self.baselines = [Baseline() for _ in areas]
        self._work = [
            (index, area.source, scan)
            for index, (area, scan) in enumerate(zip(areas, scans, strict=True))
            if area.role == "workspace" and area.source
        ]
        self._path = live / FILE
        self._noted, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._take, daemon=True)
        self._fault: OSError | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.finish()

    def _take(self) -> None:
        try:
            with self._path.open("w", buffering=1) as file:
                for index, root, scan in self._work:
                    self.baselines[index].note(root, scan.listing)
                    stored = {path: folder.to_stored() for path, folder in self.baselines[index].folders.items()}
                    file.write(json.dumps([index, stored]) + "\n")
                self._noted.set()
                for index, root, scan in self._work:
                    hidden = {*scan.hidden, *scan.rewritten}
                    for path, content in self.baselines[index].hash_files(root, hidden, self._stop):
                        file.write(json.dumps([index, path, content]) + "\n")
        except OSError as error:
            self._fault = error
        finally:
            self._noted.set()

    def await_identities(self) -> None:
        """No step may read a file before this has returned."""
        self._noted.wait()
        if self._fault:
            raise self._fault

    def finish(self) -> list[Baseline]:
        self._stop.set()
        self._thread.join()
        return self.baselines


def _from_version_1(area: Area, began: int) -> Baseline:
    """That format noted only when the run began."""
    found: dict[str, dict[str, os.stat_result]] = defaultdict(dict)
    for path, info in tree.walk(area.source) if area.source and area.role == "workspace" else ():
        if stat.S_ISDIR(info.st_mode) or info.st_ctime_ns <= began:
            folder, _, name = path.rpartition("/")
            found[folder][name] = info
    baseline = Baseline()
    baseline.folders = {folder: Folder.of(list(infos), list(infos.values())) for folder, infos in found.items()}
    return baseline


def recall(live: Path, areas: Sequence[Area], began: int) -> list[Baseline]:
    """What a run that died had written down."""
    if not (live / FILE).exists():
        return [_from_version_1(area, began) for area in areas]
    baselines = [Baseline() for _ in areas]
    with (live / FILE).open() as file, suppress(ValueError):  # the last line may be cut short
        for index, *fields in map(json.loads, file):
            if len(fields) == 1:
                baselines[index].folders = {path: Folder.from_stored(*row) for path, row in fields[0].items()}
            else:
                baselines[index].contents[fields[0]] = fields[1]
    return baselines
