"""The content behind LFS pointers, so that a change to an LFS file reads like any other."""

import re
from collections.abc import Iterable, Sequence

from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.history import History
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.review.versions import (
    MAX_TEXT_BYTES,
    FileDiff,
    Version,
    frozen_version,
    lfs_path,
    read_stored,
)

MAX_POINTER_BYTES = 1024


def pointer(sha256: str, size: int) -> bytes:
    """What git stores in place of an LFS file."""
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n".encode()


def targets(versions: Iterable[Version | None]) -> dict[str, str]:
    """The SHA-256 that each pointer among these names, by the pointer's id in git."""
    stored = read_stored(each for each in versions if each and each.size < MAX_POINTER_BYTES)
    matches = {name: re.search(rb"oid sha256:([0-9a-f]{64})", content) for name, content in stored.items()}
    return {name: match[1].decode() for name, match in matches.items() if match}


class Known:
    """The content that a reader knows, by its SHA-256: what the user has, and what has been shown."""

    def __init__(self, history: History, frozen: ChangeSet, shown: Iterable[FileDiff] = ()) -> None:
        had = (frozen_version(change.before) for change in frozen.changes)
        versions = [*had, *(diff.new for diff in shown)]
        self._versions = {each.id: each for each in versions if each and each.type == "file"}
        self._git_dir = history.repository.common_dir if history.repository else None

    def add(self, version: Version) -> None:
        self._versions[version.id] = version

    def has(self, sha256: str) -> bool:
        return sha256 in self._versions or HostTree(self._git_dir).info(lfs_path(sha256)) is not None

    def version(self, sha256: str) -> Version | None:
        """From the user's LFS store only if it is small enough to compare, and is what its name says."""
        if sha256 in self._versions:
            return self._versions[sha256]
        host, path = HostTree(self._git_dir), lfs_path(sha256)
        try:
            info = host.info(path)
            node = host.node(path) if info and info.st_size <= MAX_TEXT_BYTES else None
        except OSError:
            return None
        if node is None or (node.type, node.content) != ("file", sha256):
            return None
        return Version("100644", sha256, node.size, lfs_in=self._git_dir)


def with_mode_of(other: Version, content: Version) -> Version:
    """An LFS object has no mode of its own, so it must not seem to change one."""
    node = content.node._replace(mode=other.node.mode) if content.node and other.node else content.node
    return content._replace(mode=other.mode, node=node)


def new_objects(history: History, frozen: ChangeSet, diffs: Sequence[FileDiff], *, is_folded: bool) -> list[FileDiff]:
    """Each at the first path that points to it, and against what was there, if the reader knows that by then.

    One that nothing in `diffs` points to is named by its hash, or is folded if commits are.
    """
    left = {node.content: version for node in history.lfs if (version := frozen_version(node))}
    if not left:
        return []
    named, known = targets(side for diff in diffs for side in diff.sides), Known(history, frozen)
    found = []
    for diff in diffs:
        if diff.new and (new := left.pop(named.get(diff.new.id, ""), None)):
            old = known.version(named[diff.old.id]) if diff.old and diff.old.id in named else None
            found.append(FileDiff(diff.path, old and with_mode_of(new, old), new))
            known.add(new)
    return found if is_folded else found + [FileDiff(name, None, version) for name, version in left.items()]
