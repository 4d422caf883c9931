"""Reads what is at a path in a workspace on this machine. No link on the way is followed."""

import errno
import fcntl
import hashlib
import os
import stat
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from cloche_runner.shared import file_tree
from cloche_sandbox.changes.model.nodes import Node, Piece, filled

_LOCK = struct.Struct("hhqqi4x")  # struct flock
_MAX_TIME = (1 << 63) - 1  # in nanoseconds; some file systems hold times that are further off than a record can


class Mark(NamedTuple):
    """What identifies a file as it stands. A directory has only its inode."""

    inode: int
    size: int | None = None
    mtime: int | None = None


def mark_of(info: os.stat_result | None) -> Mark | None:
    """Tells a file from one that has since been edited or put in its place. Renaming or linking it changes nothing."""
    if info is None:
        return None
    if stat.S_ISDIR(info.st_mode):
        return Mark(info.st_ino)
    return Mark(info.st_ino, info.st_size, _storable_mtime(info))


def _storable_mtime(info: os.stat_result) -> int:
    return max(-_MAX_TIME, min(info.st_mtime_ns, _MAX_TIME))


class HostTree:
    def __init__(self, root: str | None) -> None:
        self.root = root
        self._folders = {"": root is not None}

    def is_folder(self, path: str) -> bool:
        unknown = []
        while path not in self._folders:
            unknown.append(path)
            path = path.rpartition("/")[0]
        for path in reversed(unknown):
            self._folders[path] = bool((info := self.info(path)) and stat.S_ISDIR(info.st_mode))
        return self._folders[path]

    def is_link(self, path: str) -> bool:
        return os.path.islink(f"{self.root}/{path}") and self.is_folder(path.rpartition("/")[0])

    def info(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self.root}/{path}") if self.is_folder(path.rpartition("/")[0]) else None
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR) and not _has_long_name(path):
                raise
            return None

    def names(self, path: str) -> list[str]:
        """The paths in a directory."""
        return [f"{path}/{name}" for name in os.listdir(f"{self.root}/{path}")] if self.is_folder(path) else []

    def start(self, path: str, size: int) -> bytes:
        """The first bytes of a regular file that can be read, or nothing."""
        with suppress(PermissionError):
            if (info := self.info(path)) and stat.S_ISREG(info.st_mode):
                with self._open(path) as file:
                    return file.read(size)
        return b""

    def is_locked(self, path: str) -> bool:
        """Whether another process holds a lock on a regular file, as one does that has a database open."""
        with suppress(OSError):
            if (info := self.info(path)) and stat.S_ISREG(info.st_mode):
                with self._open(path) as file:
                    found = fcntl.fcntl(file, fcntl.F_GETLK, _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
                return bool(_LOCK.unpack(found)[0] != fcntl.F_UNLCK)
        return False

    def _open(self, path: str) -> BinaryIO:
        return open(os.open(f"{self.root}/{path}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0)

    def node(self, path: str, keep: Callable[[Piece], object] | None = None) -> Node | None:
        """`keep` is given a file's content."""
        if (info := self.info(path)) is None:
            return None
        mode = stat.S_IMODE(info.st_mode)
        if stat.S_ISDIR(info.st_mode):
            return Node("dir", mode)
        if stat.S_ISLNK(info.st_mode):
            return Node("link", 0, os.readlink(f"{self.root}/{path}"))
        if not stat.S_ISREG(info.st_mode):
            return Node("special")
        digest, size = hashlib.sha256(), 0
        with self._open(path) as file:
            for piece in file_tree.pieces(file.fileno(), 0, info.st_size):
                for data in filled(piece):
                    digest.update(data)
                    size += len(data)
                if keep:
                    keep(piece)
        return Node("file", mode, digest.hexdigest(), size, 0, _storable_mtime(info))


def _has_long_name(path: str) -> bool:
    return len(os.fsencode(path.rpartition("/")[2])) > 255


def hand_over(path: str, like: str) -> None:
    """What root has made in a user's checkout becomes the user's."""
    if os.geteuid() == 0 and (owner := os.stat(like)).st_uid and os.path.lexists(path):
        below = [] if os.path.islink(path) else [f"{path}/{name}" for name, _ in file_tree.walk(path)]
        for each in (path, *below):
            if (info := os.lstat(each)).st_uid == 0 and (info.st_nlink == 1 or stat.S_ISDIR(info.st_mode)):
                os.chown(each, owner.st_uid, owner.st_gid, follow_symlinks=False)
