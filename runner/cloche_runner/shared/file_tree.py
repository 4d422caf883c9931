"""A tree of files as a stream of frames. Both ends use it, and neither follows a link."""

from __future__ import annotations

import errno
import os
import stat

from cloche_runner.shared.frames import CHUNK, pack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from cloche_runner.shared.frames import Message

MAX_HOLES = 64 << 30  # in all of a run's sparse files together, since the host has to hash them
_DEEP_BYTES = 1024  # `remove` moves a directory up from this far down, before its paths grow too long for the kernel


def walk(root: str, start: str = "", *, unlock: bool = False) -> Iterator[tuple[str, os.stat_result]]:
    """Every path below `root/start`, relative to `root`, parents first. `unlock` opens up closed directories."""
    pending = [start]
    while pending:
        folder = pending.pop()
        full = os.path.join(root, folder)
        try:
            if unlock:
                unlock_path(full, os.lstat(full))
            names = os.listdir(full)
        except OSError:
            if unlock:
                raise
            continue
        prefix = folder and folder + "/"
        for name in names:
            try:
                info = os.lstat(f"{full}/{name}")
            except OSError:
                if unlock:
                    raise
                continue
            yield prefix + name, info
            if stat.S_ISDIR(info.st_mode):
                pending.append(prefix + name)


def unlock_path(path: str, info: os.stat_result) -> None:
    """Let the owner read a file or enter a directory."""
    needed = 0o500 if stat.S_ISDIR(info.st_mode) else 0o400
    if info.st_mode & needed != needed and not stat.S_ISLNK(info.st_mode):
        os.chmod(path, stat.S_IMODE(info.st_mode) | needed)


def bare_frame(root: int, path: str, kind: str, mode: int = 0, **fields: Any) -> bytes:
    return pack({"kind": "entry", "root": root, "path": path, "type": kind, "mode": mode, **fields})


def entry_frames(root: int, path: str, source: str, info: os.stat_result, **fields: Any) -> Iterator[bytes]:
    """The frames that describe `source`, under the name `path`."""
    mode = stat.S_IMODE(info.st_mode)
    if stat.S_ISDIR(info.st_mode):
        yield bare_frame(root, path, "dir", mode, **fields)
    elif stat.S_ISLNK(info.st_mode):
        yield bare_frame(root, path, "link", target=os.readlink(source))
    elif stat.S_ISREG(info.st_mode):
        yield from file_frames(root, path, source, info)
    else:
        yield bare_frame(root, path, "special")


def file_frames(root: int, path: str, source: str, info: os.stat_result) -> Iterator[bytes]:
    message: Message = {"kind": "entry", "root": root, "path": path, "type": "file"}
    message.update(mode=stat.S_IMODE(info.st_mode), mtime=info.st_mtime_ns)
    fd = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if may_have_holes(info):
            yield pack({**message, "more": True})
            yield from data_frames(pieces(fd, 0, info.st_size))
            return
        while len(data := os.read(fd, CHUNK)) == CHUNK:
            yield pack({**message, "more": True}, data)
            message = {"kind": "data"}
        yield pack({**message, "more": False}, data)
    finally:
        os.close(fd)


def data_frames(content: Iterable[bytes | int]) -> Iterator[bytes]:
    """A file's content, to follow its entry. A number is the length of a hole."""
    for piece in content:
        if isinstance(piece, int):
            yield pack({"kind": "data", "more": True, "hole": piece})
        else:
            yield pack({"kind": "data", "more": True}, piece)
    yield pack({"kind": "data", "more": False})


def may_have_holes(info: os.stat_result) -> bool:
    return info.st_blocks * 512 < info.st_size


def _extents(fd: int, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Where each stretch of data begins and ends, in a part of a file."""
    while start < end:
        try:
            start = os.lseek(fd, start, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:  # which says that no data follows
                raise
            return
        if start < end:
            stop = min(os.lseek(fd, start, os.SEEK_HOLE), end)
            yield start, stop
            start = stop


def pieces(fd: int, start: int, end: int) -> Iterator[bytes | int]:
    """A part of a file: its data, and the length of each hole."""
    for first, stop in _extents(fd, start, end):
        if first > start:
            yield first - start
        for offset in range(first, stop, CHUNK):
            yield os.pread(fd, min(CHUNK, stop - offset), offset)
        start = stop
    if start < end:
        yield end - start


def data_size(path: str, info: os.stat_result) -> int:
    """A file's size, less its holes."""
    if not may_have_holes(info):
        return info.st_size
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        return sum(stop - first for first, stop in _extents(fd, 0, info.st_size))
    finally:
        os.close(fd)


def batched(frames: Iterator[bytes]) -> Iterator[bytes]:
    """Small frames joined, since each write crosses the engine."""
    batch = bytearray()
    for frame in frames:
        batch += frame
        if len(batch) >= CHUNK:
            yield bytes(batch)
            batch.clear()
    if batch:
        yield bytes(batch)


def remove(path: str) -> None:
    """Remove a file, link or tree of any depth and any modes. A missing one is fine."""
    pending = [path]
    while pending:
        try:
            if not stat.S_ISDIR((info := os.lstat(pending[-1])).st_mode):
                os.unlink(pending.pop())
                continue
        except (FileNotFoundError, NotADirectoryError):
            pending.pop()
            continue
        try:
            os.rmdir(pending[-1])
            pending.pop()
        except OSError:
            if info.st_mode & 0o700 != 0o700:
                os.chmod(pending[-1], 0o700)
            if not (names := os.listdir(pending[-1])):
                raise
            if len(os.fsencode(pending[-1])) > len(os.fsencode(path)) + _DEEP_BYTES:
                os.rename(pending[-1], nearer := f"{path}/{os.urandom(8).hex()}")
                pending[-1] = nearer
            folder = pending[-1]
            pending += [f"{folder}/{name}" for name in names]
