"""A run's frozen changes: `changes.json` lists them, and `blobs` holds each file's content from before and after."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cloche_runner.errors import ClocheError
from cloche_runner.frames import CHUNK
from cloche_sandbox.box.hiding.paths import ancestors
from cloche_sandbox.box.workspace import Area
from cloche_sandbox.git import Repository
from cloche_sandbox.store.records import read_json, write_json

STATES = {
    "none": "changed nothing",
    "held": "has not been applied",
    "applied": "has been applied already; `cloche runs undo` reverses that",
    "discarded": "had its changes discarded, as the policy said",
    "lost": "lost its changes",
}


class Node(NamedTuple):
    type: Literal["file", "dir", "link", "special"]
    mode: int = 0
    content: str = ""  # a file's SHA-256, or a link's target
    size: int = 0
    offset: int = 0  # in `blobs`
    mtime: int = 0


def same(one: Node | None, other: Node | None) -> bool:
    return (one and one[:3]) == (other and other[:3])


class Change(NamedTuple):
    area: int
    path: str
    before: Node | None
    after: Node | None
    problem: str = ""  # why it cannot be applied
    ignored: bool = False  # by git
    secrets: Sequence[str] = ()  # the names of the run's secrets that either side holds

    @property
    def verb(self) -> str:
        return "modified" if self.before and self.after else "added" if self.after else "deleted"


class Checkout(NamedTuple):
    top: str
    repository: Repository | None  # None: the run made it
    head_before: str
    head: str  # a branch's full name, or a commit
    staged: dict[str, str]  # by the user, when the run ended


class History(NamedTuple):
    """What a run did to one repository."""

    repository: Repository | None  # None: the run made it, at the first of `checkouts`
    refs: dict[str, str]
    checkouts: list[Checkout]
    pack: Node | None  # None: git in the container could not make it
    shallow: list[str]
    prerequisites: list[str]  # the user's commits that the pack builds on, and leaves out


class ChangeSet(NamedTuple):
    areas: list[Area]
    changes: list[Change]  # parents first
    private: list[Change]  # git's own files and temporary ones: for `resume` and `shell`, never for the host
    git: list[History]

    def save(self, folder: Path) -> None:
        write_json(folder / "changes.json", self._asdict())

    def name(self, change: Change) -> str:
        """Relative in the first workspace, and absolute in a second."""
        return f"{self.areas[change.area].path}/{change.path}" if change.area else change.path

    def visible(self) -> list[Change]:
        """Less the directories that their content implies."""
        parents = {(change.area, change.path.rpartition("/")[0]) for change in self.changes}
        return [
            change
            for change in self.changes
            if change[:2] not in parents
            or change.problem
            or (change.before and change.after)
            or not any(node and node.type == "dir" for node in (change.before, change.after))
        ]

    def not_kept(self) -> list[str]:
        """The files that the run wrote, and that did not fit in the disk limit."""
        written = (*self.changes, *self.private)
        return [
            self.name(change)
            for change in written
            if change.after and change.after.type == "special" and change.problem
        ]

    def ignored_folders(self) -> dict[str, int]:
        """Git-ignored changes, counted by their topmost ignored directory."""
        ignored = {self.name(change) for change in self.changes if change.ignored}
        names = [self.name(change) for change in self.visible() if change.ignored]
        return Counter(next((f"{p}/" for p in ancestors(name) if p in ignored), name) for name in names)


def areas_from(data: Iterable[Any]) -> list[Area]:
    return [Area(path, role, source, repository and Repository(*repository)) for path, role, source, repository in data]


def load(folder: Path) -> ChangeSet:
    data = read_json(folder / "changes.json")

    def changes(rows: list[Any]) -> list[Change]:
        return [Change(a, path, old and Node(*old), new and Node(*new), *rest) for a, path, old, new, *rest in rows]

    def repository(row: list[str] | None) -> Repository | None:
        return Repository(*row) if row else None

    histories = [
        History(
            repository(own),
            refs,
            [Checkout(c[0], repository(c[1]), *c[2:]) for c in rows],
            pack and Node(*pack),
            shallow,
            prerequisites,
        )
        for own, refs, rows, pack, shallow, prerequisites in data["git"]
    ]
    return ChangeSet(areas_from(data["areas"]), changes(data["changes"]), changes(data["private"]), histories)


class Blobs:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "blobs"

    def pieces(self, node: Node) -> Iterator[bytes]:
        """A file's content. It ends in an error unless it is exactly what was frozen."""
        digest, end = hashlib.sha256(), node.offset + node.size
        if node.size:
            with self.path.open("rb", buffering=0) as file:
                for offset in range(node.offset, end, CHUNK):
                    digest.update(data := os.pread(file.fileno(), min(CHUNK, end - offset), offset))
                    yield data
        if digest.hexdigest() != node.content:
            raise ClocheError(f"{self.path} is damaged, so this run's changes cannot be used; run the recipe again.")

    def read(self, node: Node) -> bytes:
        return b"".join(self.pieces(node))

    def write(self, node: Node, path: str, *, sync: bool = False) -> None:
        """Make `path`, which must not exist. A directory is left open to its owner, to be filled."""
        if node.type == "dir":
            os.mkdir(path, node.mode & 0o777 | 0o700)
        elif node.type == "link":
            os.symlink(node.content, path)
        elif node.type == "special":
            os.mkfifo(path)
        else:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines(self.pieces(node))
                file.flush()
                os.fchmod(file.fileno(), node.mode)
                os.utime(file.fileno(), ns=(node.mtime, node.mtime))
                if sync:
                    os.fsync(file.fileno())
