"""Reads a tree's names, and its small files. No link is followed."""

import os
import stat
from typing import NamedTuple

from cloche_sandbox.core.paths import join


class Listing(NamedTuple):
    """Holds the names in a tree, by the path of each directory."""

    names: dict[str, list[str]]  # everything in each directory; parents come first
    files: dict[str, list[str]]  # the same, less the directories
    links: list[str]


class _Folder(NamedTuple):
    names: list[str]
    folders: set[str]
    links: set[str]


def read_tree(root: str) -> Listing:
    """Lists everything below `root`, less the directories that cannot be read."""
    listing = Listing(names={}, files={}, links=[])
    pending = [""]
    while pending:
        folder = pending.pop()
        try:
            inside = _read_folder(f"{root}/{folder}")
        except PermissionError:
            continue  # closed to steps as well
        except (FileNotFoundError, NotADirectoryError):
            continue  # gone meanwhile
        listing.names[folder] = inside.names
        if inside.links:
            listing.links.extend(join(folder, name) for name in inside.links)
        if inside.folders:
            listing.files[folder] = [name for name in inside.names if name not in inside.folders]
            pending += [join(folder, name) for name in inside.folders]
        else:
            listing.files[folder] = inside.names
    return listing


def _read_folder(path: str) -> _Folder:
    # Given a descriptor, `scandir` builds no path for each entry, which is much of its work.
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as found:
            entries = list(found)
        names = [entry.name for entry in entries]
        # `filter` with the bare methods is several times quicker than a loop.
        links = {entry.name for entry in filter(os.DirEntry.is_symlink, entries)}
        if links:
            entries = [entry for entry in entries if entry.name not in links]
        folders = {entry.name for entry in filter(os.DirEntry.is_dir, entries)}
        return _Folder(names, folders, links)
    finally:
        os.close(descriptor)


def read_file(path: str, limit: int | None = None) -> bytes | None:
    """Reads a regular file. One of more than `limit` bytes counts as empty, and anything else gives None."""
    try:
        info = os.lstat(path)  # first, since even opening a FIFO or a device has effects
        if not stat.S_ISREG(info.st_mode):
            return None
        if limit is not None and info.st_size > limit:
            return b""
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return None
