"""A file before and after, be it frozen from the workspace or stored in git, and the comparison of the two."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from cloche_sandbox.changes.model.change_set import Change
from cloche_sandbox.changes.model.history import GITLINK, LINK
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.model.nodes import Blobs, Node, Piece, filled
from cloche_sandbox.changes.repos.store import ObjectStore
from cloche_sandbox.changes.review import hunks
from cloche_sandbox.changes.review.hunks import Texts
from cloche_sandbox.core.git import Git

MAX_TEXT_BYTES = 16 << 20
BATCH_BYTES = 32 << 20
Item = TypeVar("Item")


class Version(NamedTuple):
    """One side of a change. Its content is at `node` in the run's blobs, in `store`, or in the user's LFS store."""

    mode: str  # as git writes it; empty for a directory or a special file
    id: str  # an object's id in git, or a frozen file's SHA-256
    size: int
    node: Node | None = None
    store: ObjectStore | None = None
    lfs_in: str | None = None  # the git directory whose LFS store has it

    @property
    def type(self) -> str:
        return self.node.type if self.node else {LINK: "link", GITLINK: "submodule"}.get(self.mode, "file")

    def pieces(self, blobs: Blobs) -> Iterator[bytes]:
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
    path: str
    old: Version | None
    new: Version | None
    secrets: tuple[str, ...] = ()  # the names of those that it was found to hold when the run ended

    @property
    def verb(self) -> str:
        if self.old and self.new:
            return "modified"
        return "added" if self.new else "deleted"

    @property
    def changes_mode(self) -> bool:
        """Of a file's permissions, git has only the executable bit."""
        old, new = self.old, self.new
        if not (old and new and {old.type, new.type} <= {"file", "dir"}):
            return False
        return old.node.mode != new.node.mode if old.node and new.node else old.mode != new.mode

    @property
    def sides(self) -> list[Version]:
        return [side for side in (self.old, self.new) if side]


class Compared(NamedTuple):
    diff: FileDiff
    texts: Texts | None  # None: a side is binary or very large
    hunks: bytes


def lfs_path(sha256: str) -> str:
    """Where a git directory keeps an LFS object."""
    return f"lfs/objects/{sha256[:2]}/{sha256[2:4]}/{sha256}"


def frozen_version(node: Node | None) -> Version | None:
    if node is None:
        return None
    if node.type == "link":
        return Version(LINK, node.content, len(os.fsencode(node.content)), node)
    if node.type == "file":
        return Version("100755" if node.mode & 0o100 else "100644", node.content, node.size, node)
    return Version("", "", 0, node)


def of_change(change: Change, name: str) -> FileDiff:
    return FileDiff(name, frozen_version(change.before), frozen_version(change.after), tuple(change.secrets))


def object_id(pieces: Iterable[bytes], size: int, algorithm: str) -> str:
    """The id that git gives to this content."""
    digest = hashlib.new(algorithm, b"blob %d\0" % size)
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def batches(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Large enough that starting git costs little, and small enough for memory."""
    batch: list[Item] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size(item) + 8192  # so that the first of very many small files are shown soon
        if total > BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def read_stored(versions: Iterable[Version]) -> dict[str, bytes]:
    """The content of those that are in git, by id."""
    wanted = defaultdict(set)
    for version in versions:
        if version.store and version.mode != GITLINK:
            wanted[version.store].add(version.id)
    return {name: found.content for store, ids in wanted.items() for name, found in store.read(ids).items()}


def compare(diffs: Iterable[FileDiff], blobs: Blobs, git: Git) -> Iterator[Compared]:
    """Each one, in the order given."""
    for batch in batches(diffs, lambda diff: sum(side.size for side in _readable_sides(diff))):
        stored = read_stored(side for diff in batch for side in _readable_sides(diff))
        texts = [_texts(diff, stored, blobs) for diff in batch]
        found = hunks.between([pair or (b"", b"") for pair in texts], git)
        yield from map(Compared, batch, texts, found)


def _readable_sides(diff: FileDiff) -> Sequence[Version]:
    return diff.sides if all(side.size <= MAX_TEXT_BYTES for side in diff.sides) else ()


def _texts(diff: FileDiff, stored: dict[str, bytes], blobs: Blobs) -> Texts | None:
    if diff.sides and not _readable_sides(diff):
        return None
    texts = {}
    for side in diff.sides:
        pieces = []
        for piece in [stored[side.id]] if side.store and side.id in stored else side.pieces(blobs):
            if b"\0" in piece:
                return None
            pieces.append(piece)
        texts[side] = b"".join(pieces)
    return texts[diff.old] if diff.old else b"", texts[diff.new] if diff.new else b""
