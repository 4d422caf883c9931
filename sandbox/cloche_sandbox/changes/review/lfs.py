"""Finds the content behind LFS pointers, so that a change to an LFS file reads like any other."""

import re
from collections.abc import Iterable, Sequence

from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.history import History
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.repos.store import lfs_path
from cloche_sandbox.changes.review.versions import MAX_TEXT_BYTES, FileDiff, Version, frozen_version, read_stored

MAX_POINTER_BYTES = 1024


def pointer(sha256: str, size: int) -> bytes:
    """Returns what git stores in place of an LFS file."""
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n".encode()


def targets(versions: Iterable[Version | None]) -> dict[str, str]:
    """Returns the SHA-256 that each pointer among these names, by the pointer's id in git."""
    stored = read_stored(each for each in versions if each and each.size < MAX_POINTER_BYTES)
    found = {}
    for name, content in stored.items():
        if match := re.search(rb"oid sha256:([0-9a-f]{64})", content):
            found[name] = match[1].decode()
    return found


class Known:
    """Holds the content that a reader knows, by its SHA-256: what the user has, and what has been shown."""

    def __init__(self, history: History, frozen: ChangeSet, shown: Iterable[FileDiff] = ()) -> None:
        had = (frozen_version(change.before) for change in frozen.changes)
        versions = [*had, *(diff.new for diff in shown)]
        self._versions = {each.id: each for each in versions if each and each.type == "file"}
        self._git_dir = history.repository.common_dir if history.repository else None

    def add(self, version: Version) -> None:
        """Counts a version as shown."""
        self._versions[version.id] = version

    def has(self, sha256: str) -> bool:
        """Tells whether the reader knows this content."""
        return sha256 in self._versions or HostTree(self._git_dir).info(lfs_path(sha256)) is not None

    def version(self, sha256: str) -> Version | None:
        """Returns known content. It comes from the user's LFS store only if it is small, and is what its name says."""
        if sha256 in self._versions:
            return self._versions[sha256]
        host = HostTree(self._git_dir)
        path = lfs_path(sha256)
        try:
            info = host.info(path)
            node = host.node(path) if info and info.st_size <= MAX_TEXT_BYTES else None
        except OSError:
            return None
        if node is None or node.type != "file" or node.content != sha256:
            return None
        return Version("100644", sha256, node.size, lfs_in=self._git_dir)


def with_mode_of(other: Version, content: Version) -> Version:
    """Returns an LFS object with another version's mode. It has none of its own, so it must not seem to change one."""
    if content.node and other.node:
        content = content._replace(node=content.node._replace(mode=other.node.mode))
    return content._replace(mode=other.mode)


def new_objects(history: History, frozen: ChangeSet, diffs: Sequence[FileDiff], *, is_folded: bool) -> list[FileDiff]:
    """Returns the run's LFS objects, each at the first path that points to it.

    Each is shown against what was there, if the reader knows that by then. One that nothing in `diffs` points to is
    named by its hash, or is folded if commits are.
    """
    unplaced = {node.content: frozen_version(node) for node in history.lfs}
    if not unplaced:
        return []
    pointed_to = targets(side for diff in diffs for side in diff.sides)
    known = Known(history, frozen)
    found = []
    for diff in diffs:
        if diff.new is None or diff.new.id not in pointed_to:
            continue
        new = unplaced.pop(pointed_to[diff.new.id], None)
        if new is None:
            continue
        old = known.version(pointed_to[diff.old.id]) if diff.old and diff.old.id in pointed_to else None
        found.append(FileDiff(diff.path, with_mode_of(new, old) if old else None, new))
        known.add(new)
    if not is_folded:
        found += [FileDiff(sha256, None, version) for sha256, version in unplaced.items()]
    return found
