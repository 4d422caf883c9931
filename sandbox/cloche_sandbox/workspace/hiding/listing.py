"""Reads a tree's names, and its small files. No link is followed."""

import os
import stat
from typing import NamedTuple

from cloche_sandbox.core.paths import join


class Listing(NamedTuple):
    names: dict[str, list[str]]  # everything in each directory; parents come first
    files: dict[str, list[str]]  # the same, less the directories
    links: list[str]


def read_tree(root: str) -> Listing:
    listing, pending = Listing({}, {}, []), [""]
    while pending:
        folder = pending.pop()
        try:
            names, inner, links = _read_folder(f"{root}/{folder}")
        except PermissionError:
            continue  # closed to steps as well
        except (FileNotFoundError, NotADirectoryError):
            continue
        listing.names[folder] = listing.files[folder] = names
        if links:
            listing.links.extend(join(folder, name) for name in links)
        if inner:
            listing.files[folder] = [name for name in names if name not in inner]
            pending += [join(folder, name) for name in inner]
    return listing


def _read_folder(path: str) -> tuple[list[str], set[str], set[str]]:
    """All the names in a directory, those of its directories, and those of its links."""
    # Given a descriptor, `scandir` builds no path for each entry, which is much of its work.
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as found:
            entries = list(found)
        names = [entry.name for entry in entries]
        # `filter` with the bare methods is several times quicker than a loop.
        if links := {entry.name for entry in filter(os.DirEntry.is_symlink, entries)}:
            entries = [entry for entry in entries if entry.name not in links]
        return names, {entry.name for entry in filter(os.DirEntry.is_dir, entries)}, links
    finally:
        os.close(descriptor)


def read_file(path: str, limit: int | None = None) -> bytes | None:
    """A regular file's content, or nothing if it has more than `limit` bytes. None for anything else."""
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
