"""Turns the runner's report of its files into the frozen change set. The report is untrusted."""

import hashlib
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloche_runner.frames import FrameError, Message
from cloche_sandbox import git
from cloche_sandbox.box.hidden import Scan
from cloche_sandbox.box.hiding.checkouts import Checkouts
from cloche_sandbox.box.hiding.git_folder import is_git_folder
from cloche_sandbox.box.hiding.paths import ancestors
from cloche_sandbox.box.workspace import Area
from cloche_sandbox.changeset.changes import Change, ChangeSet
from cloche_sandbox.changeset.host_tree import HostTree
from cloche_sandbox.changeset.nodes import Node, same
from cloche_sandbox.changeset.paths import is_git_path, is_plain
from cloche_sandbox.channel.gaps import Cutter

if TYPE_CHECKING:
    from cloche_sandbox.box.stage import Stage

MAX_ENTRIES = 2_000_000
MAX_PATH_BYTES = 256 << 20  # of all paths together
EDITED = "you changed it after the run began"
HIDDEN = "it was hidden from the run"
YOURS_STAYS = "it was hidden from the run, so `apply` keeps yours and goes on"
TOO_LARGE = "it did not fit in limits.disk"
UNREADABLE = "you cannot read it"


def check_path(path: str) -> None:
    if not is_plain(path):
        raise FrameError(f"a path that is not plain: {path[:200]!r}")


class Freezer:
    def __init__(self, folder: Path, stage: "Stage", cutter: Cutter) -> None:
        areas, scans, budget = stage.areas, stage.scans, stage.setup["disk"]
        self.areas, self.scans, self.began, self.cutter = areas, scans, stage.began, cutter
        self.stale = {(area, path) for area, path in stage.stale}
        self._waiting = b""
        self.found: list[dict[str, Node | None]] = [{} for _ in areas]
        self.hidden = [set(scan.hidden) for scan in scans]
        self.whole: set[tuple[int, str]] = set()
        self.omitted: set[tuple[int, str]] = set()
        self._blobs = (folder / "blobs").open("ab")  # what an earlier attempt froze stays good until this is saved
        self._size_before = self._blobs.tell()
        self.allowance = budget  # once for what the run wrote, and once more for what it replaced
        self.budget = self._blobs.tell() + budget
        self._file: tuple[Message, int, Any] | None = None
        self._entries = self._path_bytes = 0

    def take(self, message: Message, body: bytes) -> None:
        if (message["kind"] == "data") != (self._file is not None):
            raise FrameError("a file's content came out of order")
        if message["kind"] == "entry":
            self._entry(message)
        if self._file:
            entry, offset, digest = self._file
            if self.areas[entry["root"]].role == "results":  # a workspace's files are the user's data, and stay exact
                body, self._waiting = self.cutter.piece(self._waiting, body)
                if not message.get("more"):
                    body, self._waiting = body + self.cutter.data(self._waiting), b""
            self._blobs.write(body)
            digest.update(body)
            if (end := self._blobs.tell()) > self.budget:
                raise FrameError("more file content than limits.disk allows")
            if not message.get("more"):
                node = Node(
                    "file", entry["mode"] & 0o777, digest.hexdigest(), end - offset, offset, entry.get("mtime", 0)
                )
                self.found[entry["root"]][entry["path"]], self._file = node, None

    def _entry(self, entry: Message) -> None:
        index, path, target = entry["root"], entry["path"], entry.get("target", "")
        check_path(path)
        self._entries += 1
        self._path_bytes += len(path) + len(target)
        if self._entries > MAX_ENTRIES or self._path_bytes > MAX_PATH_BYTES:
            raise FrameError(f"more than {MAX_ENTRIES} changed paths")
        if not 0 <= index < len(self.areas) or self.areas[index].role == "mount" or path in self.found[index]:
            raise FrameError("a change that was not asked for")
        if entry["type"] == "file":
            self._file = (entry, self._blobs.tell(), hashlib.sha256())
        elif entry["type"] == "link":
            check_path(re.sub(r"[./]", "x", target))
            self.found[index][path] = Node("link", 0, target)
        elif entry["type"] == "dir":
            self.found[index][path] = Node("dir", entry["mode"] & 0o1777)
            if entry.get("whole"):
                self.whole.add((index, path))
        elif entry["type"] == "gone":
            self.found[index][path] = None
        else:
            self.found[index][path] = Node("special")
            if entry["type"] == "omitted":
                self.omitted.add((index, path))

    def store(self, produce: Callable[[Callable[[bytes], None]], bool]) -> Node | None:
        """Keep what `produce` writes, if it succeeds and fits."""
        offset, digest = self._blobs.tell(), hashlib.sha256()

        def write(data: bytes) -> None:
            if self._blobs.tell() <= self.budget:
                self._blobs.write(data)
                digest.update(data)

        whole = produce(write) and self._blobs.tell() <= self.budget
        return Node("file", 0o444, digest.hexdigest(), self._blobs.tell() - offset, offset) if whole else None

    def abandon(self) -> None:
        """Give back the space that a freeze took before it failed, as when the disk is full."""
        with suppress(OSError):
            self._blobs.close()
        os.truncate(self._blobs.name, self._size_before)

    def flush(self) -> None:
        self._blobs.flush()

    def close(self) -> None:
        self._blobs.close()

    def finish(self) -> ChangeSet:
        if self._file:
            raise FrameError("a file's content was cut short")
        self.budget = self._blobs.tell() + self.allowance
        frozen = ChangeSet(self.areas, [], [], [])
        for index, area in enumerate(self.areas):
            host = HostTree(area.source)
            changes = []
            for path, after in sorted(self._complete(index, host).items(), key=lambda item: item[0].split("/")):
                if area.role != "workspace" or is_git_path(path):
                    if _is_as_given(self.scans[index], path, after):
                        continue
                    problem = TOO_LARGE if (index, path) in self.omitted else ""
                    frozen.private.append(Change(index, path, None, after, problem))
                elif change := self._change(index, host, path, after):
                    changes.append(change)
            frozen.changes.extend(_mark_staying(area, self.scans[index], _mark_ignored(area, changes)))
        return frozen

    def _complete(self, index: int, host: HostTree) -> dict[str, Node | None]:
        """With everything that went when a directory was removed or replaced, as far as the run saw it."""
        found, scan = self.found[index], self.scans[index]
        hidden, pending = self.hidden[index], list(found)
        for path, node in found.items():
            above = found.get(path.rpartition("/")[0], Node("dir"))
            if node and not (above and above.type == "dir"):
                raise FrameError("a path below something that is not a directory")
        while pending:
            path = pending.pop()
            node = found[path]
            if path not in hidden and (not node or node.type != "dir" or (index, path) in self.whole):
                seen = set(scan.listing[path]) if path in scan.listing else None
                for inner in _names(host, path):
                    if inner not in found and (not scan.listing or (seen and inner.rpartition("/")[2] in seen)):
                        found[inner] = None
                        pending.append(inner)
        return {path: node for path, node in found.items() if node or path not in hidden}

    def _change(self, index: int, host: HostTree, path: str, after: Node | None) -> Change | None:
        scan = self.scans[index]
        if scan.hidden and not self.hidden[index].isdisjoint([*ancestors(path), path]):
            # The secret itself is never stored. Git may have written the same again, from its history.
            return None if _is_same_file(host, path, after) else Change(index, path, None, after, HIDDEN)
        if path in scan.rewritten:  # a bare repository's config, say, which the run saw less its credentials
            return (
                None if _is_as_given(scan, path, after) or not after else Change(index, path, None, after, YOURS_STAYS)
            )
        if (index, path) in self.omitted:
            return Change(index, path, None, after, TOO_LARGE)
        after = None if after and after.type == "special" else after  # sockets and FIFOs die with the run
        offset = self._blobs.tell()
        try:
            info = host.info(path)
            if info and stat.S_ISREG(info.st_mode) and offset + info.st_size > self.budget:
                return Change(index, path, Node("special"), after, TOO_LARGE)
            before = host.node(path, self._blobs.write)
        except PermissionError:
            return Change(index, path, Node("special"), after, UNREADABLE)
        if before and after and before.type == after.type == "dir":
            after = after._replace(mode=after.mode | before.mode & stat.S_ISGID)
        if same(before, after) or (before and before.type == "special" and not after):
            if before and before.size:
                self._blobs.seek(offset)
                self._blobs.truncate()
            return None
        folder, _, name = path.rpartition("/")
        if info:
            edited = info.st_ctime_ns > self.began and not stat.S_ISDIR(info.st_mode)
        else:
            edited = name in scan.listing.get(folder, ())
        return Change(
            index,
            path,
            before and before._replace(offset=offset),
            after,
            EDITED if edited or (index, path) in self.stale else "",
        )


def _names(host: HostTree, path: str) -> list[str]:
    try:
        return host.names(path)
    except PermissionError:
        return []


def _is_as_given(scan: Scan, path: str, node: Node | None) -> bool:
    """A file that went in changed lies in an overlay's upper layer from the start, as if the run had written it."""
    return bool(node and path in scan.rewritten and node.content == hashlib.sha256(scan.rewritten[path]).hexdigest())


def _is_same_file(host: HostTree, path: str, node: Node | None) -> bool:
    try:
        return bool(node and node.type == "file" and same(host.node(path), node))
    except PermissionError:
        return False


def _mark_staying(area: Area, scan: Scan, changes: list[Change]) -> list[Change]:
    """A write to a hidden path stops nothing if git ignores the path, or if it is a spare file of a bare repository."""
    if area.source is None or not any(change.problem == HIDDEN for change in changes):
        return changes
    host = HostTree(area.source)
    names = [f"{path}/" if host.is_folder(path) else path for path in scan.hidden]
    staying = {name.rstrip("/") for name in Checkouts(area.source, area.repository, scan.checkouts).ignored(names)}
    staying |= {
        path
        for path in scan.hidden
        if any(is_git_folder(folder, scan.listing.get(folder, ())) for folder in ("", *ancestors(path)))
    }
    return [
        change if staying.isdisjoint([*ancestors(change.path), change.path]) else change._replace(problem=YOURS_STAYS)
        for change in changes
    ]


def _mark_ignored(area: Area, changes: list[Change]) -> list[Change]:
    if not area.repository or not changes:
        return changes
    names = [change.path + "/" * any(node and node.type == "dir" for node in change[2:4]) for change in changes]
    ignored = git.ignored(area.repository, names)
    return [change._replace(ignored=name in ignored) for change, name in zip(changes, names, strict=True)]
