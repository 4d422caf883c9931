"""A tree of files as a stream of frames. Both ends use it, and neither follows a link."""

from __future__ import annotations

import os
import stat

from cloche_runner.frames import CHUNK, pack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from cloche_runner.frames import Message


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
        yield from file_frames(root, path, source, mode, info.st_mtime_ns)
    else:
        yield bare_frame(root, path, "special")


def file_frames(root: int, path: str, source: str, mode: int, mtime: int) -> Iterator[bytes]:
    message: Message = {"kind": "entry", "root": root, "path": path, "type": "file", "mode": mode, "mtime": mtime}
    fd = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        while len(data := os.read(fd, CHUNK)) == CHUNK:
            yield pack({**message, "more": True}, data)
            message = {"kind": "data"}
        yield pack({**message, "more": False}, data)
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
            folder = pending[-1]
            pending += [f"{folder}/{name}" for name in names]
