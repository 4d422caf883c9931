"""Describes a file before and after, be it frozen from the workspace or stored in git, and compares the two."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from cloche_sandbox.changes.model.change_set import Change
from cloche_sandbox.changes.model.history import GITLINK, LINK
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.model.nodes import Blobs, Node, Piece, filled
from cloche_sandbox.changes.repos.store import ObjectStore, lfs_path
from cloche_sandbox.changes.review import hunks
from cloche_sandbox.changes.review.hunks import Texts
from cloche_sandbox.core.git import Git

MAX_TEXT_BYTES = 16 << 20
BATCH_BYTES = 32 << 20
_ITEM_BYTES = 8192  # what each item counts for beyond its size, so that the first of many small files are shown soon
_TYPE_BY_MODE = {LINK: "link", GITLINK: "submodule"}
Item = TypeVar("Item")


class Version(NamedTuple):
    """Describes one side of a change. Its content is in the run's blobs, in `store`, or in the user's LFS store."""

    mode: str  # as git writes it; empty for a directory or a special file
    id: str  # an object's id in git, or a frozen file's SHA-256
    size: int
    node: Node | None = None
    store: ObjectStore | None = None
    lfs_in: str | None = None  # the git directory whose LFS store has it

    @property
    def type(self) -> str:
        """Says whether it is a file, a dir, a link, a submodule or special."""
        if self.node:
            return self.node.type
        return _TYPE_BY_MODE.get(self.mode, "file")

    @property
    def permissions(self) -> str | None:
        """Gives its permissions in octal. A link and a submodule have none."""
        if self.type in ("link", "submodule"):
            return None
        return f"{self.node.mode:o}" if self.node else self.mode[-3:]

    def pieces(self, blobs: Blobs) -> Iterator[bytes]:
        """Yields its content, as git would show it."""
        if self.mode == GITLINK:
            yield f"Subproject commit {self.id}\n".encode()
        elif self.store:
            yield self.store.read([self.id])[self.id].content
        elif self.lfs_in:
            found: list[Piece] = []
            HostTree(self.lfs_in).node(lfs_path(self.id), found.append)
            for piece in found:
                yield from filled(piece)
        elif self.node and self.node.type == "link":
            yield os.fsencode(self.node.content)
        elif self.node and self.node.type == "file":
            yield from blobs.pieces(self.node)


class FileDiff(NamedTuple):
    """Pairs the two versions of one path. A side that has no file is None."""

    path: str
    old: Version | None
    new: Version | None
    secrets: tuple[str, ...] = ()  # the names of those that it was found to hold when the run ended

    @property
    def verb(self) -> str:
        """Says in a word what became of the path."""
        if self.old and self.new:
            return "modified"
        return "added" if self.new else "deleted"

    @property
    def type(self) -> str:
        """Gives the type of what is at the path afterwards, or of what was deleted."""
        version = self.new or self.old
        return version.type if version else "special"

    @property
    def changes_mode(self) -> bool:
        """Tells whether the permissions change. Of a file's, git has only the executable bit."""
        if not (self.old and self.new and {self.old.type, self.new.type} <= {"file", "dir"}):
            return False
        if self.old.node and self.new.node:
            return self.old.node.mode != self.new.node.mode
        return self.old.mode != self.new.mode

    @property
    def sides(self) -> list[Version]:
        """Lists the versions that there are, the old one first."""
        return [side for side in (self.old, self.new) if side]


class Compared(NamedTuple):
    """Holds a change with its content and the lines that differ."""

    diff: FileDiff
    texts: Texts | None  # None: a side is binary or very large
    hunks: bytes

    @property
    def lines_added(self) -> int | None:
        return self.hunks.count(b"\n+") if self.texts else None

    @property
    def lines_removed(self) -> int | None:
        return self.hunks.count(b"\n-") if self.texts else None


def frozen_version(node: Node | None) -> Version | None:
    """Returns the version for a frozen node, if there is one."""
    if node is None:
        return None
    if node.type == "link":
        return Version(LINK, node.content, len(os.fsencode(node.content)), node)
    if node.type == "file":
        return Version("100755" if node.mode & 0o100 else "100644", node.content, node.size, node)
    return Version("", "", 0, node)


def of_change(change: Change, name: str) -> FileDiff:
    """Returns a change to the workspace as a pair of versions, under the name that it is shown by."""
    return FileDiff(name, frozen_version(change.before), frozen_version(change.after), tuple(change.secrets))


def object_id(pieces: Iterable[bytes], size: int, algorithm: str) -> str:
    """Returns the id that git gives to this content."""
    digest = hashlib.new(algorithm, b"blob %d\0" % size)
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def batches(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Groups items into batches large enough that starting git costs little, and small enough for memory."""
    batch: list[Item] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size(item) + _ITEM_BYTES
        if total > BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def read_stored(versions: Iterable[Version]) -> dict[str, bytes]:
    """Returns the content of those versions that are in git, by id."""
    wanted = defaultdict(set)
    for version in versions:
        if version.store and version.mode != GITLINK:
            wanted[version.store].add(version.id)
    contents = {}
    for store, ids in wanted.items():
        for name, found in store.read(ids).items():
            contents[name] = found.content
    return contents


def compare(diffs: Iterable[FileDiff], blobs: Blobs, git: Git) -> Iterator[Compared]:
    """Compares the two sides of each change, in the order given."""
    for batch in batches(diffs, _size_to_read):
        stored = read_stored(side for diff in batch if not _is_too_large(diff) for side in diff.sides)
        texts = [_texts(diff, stored, blobs) for diff in batch]
        found = hunks.between([pair or Texts(b"", b"") for pair in texts], git)
        yield from map(Compared, batch, texts, found)


def _is_too_large(diff: FileDiff) -> bool:
    return any(side.size > MAX_TEXT_BYTES for side in diff.sides)


def _size_to_read(diff: FileDiff) -> int:
    return 0 if _is_too_large(diff) else sum(side.size for side in diff.sides)


def _texts(diff: FileDiff, stored: Mapping[str, bytes], blobs: Blobs) -> Texts | None:
    if _is_too_large(diff):
        return None
    old = _text(diff.old, stored, blobs)
    if old is None:
        return None
    new = _text(diff.new, stored, blobs)
    if new is None:
        return None
    return Texts(old, new)


def _text(version: Version | None, stored: Mapping[str, bytes], blobs: Blobs) -> bytes | None:
    """Returns one side's content, or None as soon as it proves to be binary."""
    if version is None:
        return b""
    pieces = [stored[version.id]] if version.store and version.id in stored else version.pieces(blobs)
    text = []
    for piece in pieces:
        if b"\0" in piece:
            return None
        text.append(piece)
    return b"".join(text)
