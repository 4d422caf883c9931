"""Turns the runner's report of its files into the frozen change set. The report is untrusted."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from cloche_runner.shared import file_tree
from cloche_runner.shared.frames import FrameError
from cloche_sandbox.changes.freezing.baseline import Baseline
from cloche_sandbox.changes.freezing.comparison import Comparison, Reported
from cloche_sandbox.changes.model import change_set
from cloche_sandbox.changes.model.blob_writer import BlobWriter
from cloche_sandbox.changes.model.change_set import Change, ChangeSet
from cloche_sandbox.changes.model.nodes import Blobs, Node, Piece, filled
from cloche_sandbox.changes.model.plain_paths import is_plain
from cloche_sandbox.channel.messages import FileData, FileEntry
from cloche_sandbox.core.gaps import Cutter
from cloche_sandbox.core.git import Git
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.scanning import Scan

MAX_ENTRIES = 2_000_000
MAX_PATH_BYTES = 256 << 20  # of all paths together


def check_path(path: str) -> None:
    if not is_plain(path):
        raise FrameError(f"a path that is not plain: {path[:200]!r}")


class Freezer:
    """Takes the report frame by frame, and stores each file's content as it comes."""

    def __init__(self, folder: Path, areas: list[Area], disk: int, cutter: Cutter) -> None:
        self.folder, self.areas, self.cutter = folder, areas, cutter
        self.reported = [Reported({}, set(), set(), set()) for _ in areas]
        self._blobs = BlobWriter(folder)
        self.allowance = disk  # once for what the run wrote, and once more for what it replaced
        self.budget = self.allowance
        self._waiting = b""
        self._file: tuple[FileEntry, int, Any] | None = None
        self._entries = self._path_bytes = self._holes = 0

    def take(self, message: FileEntry | FileData) -> None:
        if isinstance(message, FileData) != (self._file is not None):
            raise FrameError("a file's content came out of order")
        if isinstance(message, FileEntry):
            self._entry(message)
        if not self._file:
            return
        entry, offset, digest = self._file
        for piece in self._pieces(message, is_result=self.areas[entry.root].role == "results"):
            self._blobs.write(piece)
            for data in filled(piece):
                digest.update(data)
        if self._blobs.used > self.budget:
            raise FrameError("more file content than limits.disk allows")
        if not message.more:
            size = self._blobs.offset - offset
            node = Node("file", entry.mode & 0o777, digest.hexdigest(), size, offset, entry.mtime)
            self.reported[entry.root].nodes[entry.path], self._file = node, None

    def _pieces(self, message: FileEntry | FileData, *, is_result: bool) -> list[Piece]:
        """Secrets are cut from results. A workspace's files are the user's data, and stay exact."""
        body = message.body
        hole = message.hole if isinstance(message, FileData) else 0
        self._holes += hole
        if hole < 0 or (hole and body) or self._holes > file_tree.MAX_HOLES:
            raise FrameError("a hole in a file that cannot be")
        if is_result:
            body, self._waiting = self.cutter.piece(self._waiting, body)
            if hole or not message.more:
                body, self._waiting = body + self.cutter.data(self._waiting), b""
        return [body, hole] if hole else [body]

    def _entry(self, entry: FileEntry) -> None:
        index, path, target = entry.root, entry.path, entry.target
        check_path(path)
        self._entries += 1
        self._path_bytes += len(path) + len(target)
        if self._entries > MAX_ENTRIES or self._path_bytes > MAX_PATH_BYTES:
            raise FrameError(f"more than {MAX_ENTRIES} changed paths")
        if not 0 <= index < len(self.areas) or self.areas[index].role == "mount" or path in self.reported[index].nodes:
            raise FrameError("a change that was not asked for")
        if entry.type == "file":
            self._file = (entry, self._blobs.offset, hashlib.sha256())
        elif entry.type == "link":
            check_path(re.sub(r"[./]", "x", target))
            self.reported[index].nodes[path] = Node("link", 0, target)
        elif entry.type == "dir":
            self.reported[index].nodes[path] = Node("dir", entry.mode & 0o1777)
            if entry.whole:
                self.reported[index].whole.add(path)
        elif entry.type == "gone":
            self.reported[index].nodes[path] = None
        else:
            self.reported[index].nodes[path] = Node("special")
            if entry.type == "omitted":
                self.reported[index].omitted.add(path)

    def store(self, produce: Callable[[Callable[[bytes], None]], bool]) -> Node | None:
        """Keep what `produce` writes, if it succeeds and fits."""
        offset, digest = self._blobs.offset, hashlib.sha256()

        def write(data: bytes) -> None:
            if self._blobs.used <= self.budget:
                self._blobs.write(data)
                digest.update(data)

        whole = produce(write) and self._blobs.used <= self.budget
        return Node("file", 0o444, digest.hexdigest(), self._blobs.offset - offset, offset) if whole else None

    def abandon(self) -> None:
        """Give back the space that a freeze took before it failed, as when the disk is full."""
        self._blobs.abandon()

    def flush(self) -> None:
        self._blobs.flush()

    def close(self) -> None:
        self._blobs.close()

    def finish(
        self,
        scans: Sequence[Scan],
        baselines: Sequence[Baseline],
        began: int,
        git: Git,
        unreplaced: Iterable[str] = (),
    ) -> ChangeSet:
        """Compare the report with the workspaces. See `Workspaces.unreplaced` in the runner for `unreplaced`."""
        if self._file:
            raise FrameError("a file's content was cut short")
        self.budget = self._blobs.used + self.allowance
        is_resumed = (self.folder / "changes.json").exists()
        earlier = change_set.load(self.folder) if is_resumed else ChangeSet(self.areas, [], [], [])
        frozen = ChangeSet(self.areas, [], [], [], began=earlier.began or began)
        companions: list[Change] = []
        touched = list(earlier.touched)
        for index, (scan, reported) in enumerate(zip(scans, self.reported, strict=True)):
            prefix = f"{index}/"
            reported.unreplaced.update(name.removeprefix(prefix) for name in unreplaced if name.startswith(prefix))
            comparison = Comparison(self.areas, index, scan, baselines[index], earlier, self._blobs, self.budget, git)
            found = comparison.changes(reported, Blobs(self.folder))
            frozen.changes.extend(found.changes)
            frozen.private.extend(found.private)
            companions += found.companions
            touched += found.touched
        return frozen._replace(companions=companions, touched=touched)
