"""Fills the workspaces before a run, and reports what changed in them after it."""

from __future__ import annotations

import os
import stat

from cloche_runner.shared import file_tree
from cloche_runner.system import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cloche_runner.shared.frames import Message
    from cloche_runner.shared.messages import Root

    Found = tuple[str, os.stat_result | None, bool]  # path, what is there, whether a directory is sent whole

# With `xino`, an overlay puts the layer's number in an inode's top bits.
INODE_BITS = (1 << 48) - 1


def _signature(info: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(info.st_mode):
        return (info.st_mode,)
    return info.st_mode, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


class Workspaces:
    def __init__(self, roots: list[Root]) -> None:
        self.roots = roots
        self.baselines: dict[int, dict[str, tuple[int, ...]]] = {}
        self.folder_modes: list[tuple[str, int]] = []
        self.file = -1
        self.entry: Message = {}
        self.pinned: dict[tuple[int, str], int] = {}  # a descriptor for each file that has other names on the host
        channel.handlers.update(entry=self._entry, data=self._data, filled=self._filled)

    def _entry(self, entry: Message, body: bytes) -> None:
        path = f"{self.roots[entry['root']]['path']}/{entry['path']}"
        try:
            self._make(path, entry, body)
        except (FileExistsError, PermissionError, FileNotFoundError):
            # An earlier run replaced it, and its directory may be read-only or have been removed by the user since.
            os.makedirs(folder := os.path.dirname(path), exist_ok=True)
            self.folder_modes.append((folder, stat.S_IMODE(os.stat(folder).st_mode)))
            os.chmod(folder, 0o700)
            file_tree.remove(path)
            self._make(path, entry, body)

    def _make(self, path: str, entry: Message, body: bytes) -> None:
        if entry["type"] == "gone":
            file_tree.remove(path)
        elif entry["type"] == "dir":
            if os.path.islink(path) or not os.path.isdir(path):
                os.mkdir(path)
            self.folder_modes.append((path, entry["mode"]))
        elif entry["type"] == "link":
            os.symlink(entry["target"], path)
        elif entry["type"] == "file":
            self.file, self.entry = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), entry
            self._data(entry, body)

    def _data(self, message: Message, body: bytes) -> None:
        if "hole" in message:
            os.ftruncate(self.file, os.lseek(self.file, message["hole"], os.SEEK_CUR))
        while body:
            body = body[os.write(self.file, body) :]
        if not message["more"]:
            os.fchmod(self.file, self.entry["mode"])
            os.utime(self.file, ns=(self.entry["mtime"], self.entry["mtime"]))
            os.close(self.file)

    def _filled(self, message: Message, _body: bytes) -> None:
        """Ends a batch of entries. Copied roots are compared with their state after the `baseline` batch."""
        while self.folder_modes:
            os.chmod(*self.folder_modes.pop())
        for index in message["baseline"]:
            self.baselines[index] = {path: _signature(info) for path, info in file_tree.walk(self.roots[index]["path"])}
        for index, path in message["pin"]:
            try:
                self.pinned[index, path] = os.open(f"{self.roots[index]['path']}/{path}", os.O_PATH | os.O_NOFOLLOW)
            except OSError:
                continue

    def unreplaced(self) -> list[str]:
        """Each pinned path, as `ROOT/PATH`, that is still the same file. A descriptor follows an overlay's copy-up."""
        found = []
        for (index, path), fd in self.pinned.items():
            try:
                if os.path.samestat(os.fstat(fd), os.lstat(f"{self.roots[index]['path']}/{path}")):
                    found.append(f"{index}/{path}")
            except OSError:
                continue
        return found

    def send_changes(self, look: dict[str, list[tuple[str, int, int]]], only: dict[str, str], budget: int) -> None:
        """`look` has, for each root to report, the paths in its overlay's upper layer and their inodes there and below.

        `only` limits a root to one of its folders.
        """
        found = [
            (int(index), *item)
            for index, upper in look.items()
            for item in (
                self._compare(int(index)) if self.roots[int(index)]["copied"] else self._read(int(index), upper)
            )
            if index not in only or f"{item[0]}/".startswith(f"{only[index]}/")
        ]
        omitted = self._too_large(found, budget)
        frames = (frame for item in found for frame in self._frames(*item, omit=item[:2] in omitted))
        for batch in file_tree.batched(frames):
            channel.write(batch)

    def _too_large(
        self, found: list[tuple[int, str, os.stat_result | None, bool]], budget: int
    ) -> set[tuple[int, str]]:
        """Past the disk limit the largest files are left behind, which keeps most of the work."""
        sizes = []
        for index, path, info, _ in found:
            if info and _is_file(info):
                source = f"{self.roots[index]['path']}/{path}"
                file_tree.unlock_path(source, info)
                sizes.append((file_tree.data_size(source, info), info.st_size, index, path))
        omitted, holes = set(), file_tree.MAX_HOLES
        for size, full_size, index, path in sorted(sizes):
            if size > budget or full_size - size > holes:
                omitted.add((index, path))
            else:
                budget -= size
                holes -= full_size - size
        return omitted

    def _frames(
        self, index: int, path: str, info: os.stat_result | None, whole: bool, *, omit: bool
    ) -> Iterator[bytes]:
        if info is None or omit:
            yield file_tree.bare_frame(index, path, "omitted" if omit else "gone")
        else:
            source = f"{self.roots[index]['path']}/{path}"
            file_tree.unlock_path(source, info)
            yield from file_tree.entry_frames(index, path, source, info, whole=whole)

    def _compare(self, index: int) -> Iterator[Found]:
        baseline = self.baselines.get(index, {})
        for path, info in file_tree.walk(self.roots[index]["path"], unlock=True):
            if baseline.pop(path, None) != _signature(info):
                yield path, info, False
        for path in baseline:
            yield path, None, False

    def _read(self, index: int, upper: list[tuple[str, int, int]]) -> Iterator[Found]:
        """Only root can read the marks on renamed and recreated directories, so inodes tell which those are."""
        root = self.roots[index]["path"]
        file_tree.unlock_path(root, os.lstat(root))
        merged = {""}
        for path, upper_inode, lower_inode in upper:
            if path.rpartition("/")[0] not in merged:
                continue
            try:
                info = os.lstat(f"{root}/{path}")
            except FileNotFoundError:
                yield path, None, False
                continue
            if not stat.S_ISDIR(info.st_mode):
                yield path, info, False
            elif info.st_ino & INODE_BITS == lower_inode and info.st_ino != upper_inode:
                file_tree.unlock_path(f"{root}/{path}", info)
                merged.add(path)
                yield path, info, False
            else:
                yield path, info, True
                for below, below_info in file_tree.walk(root, path, unlock=True):
                    yield below, below_info, True


def _is_file(info: os.stat_result) -> bool:
    return stat.S_ISREG(info.st_mode)
