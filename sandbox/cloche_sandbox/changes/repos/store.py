"""A private repository that holds a run's objects and borrows the user's. Reading it changes nothing of theirs.

It has none of the user's repository's config, so no diff driver, filter or replacement applies.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model.history import Checkout, Entry, History, Move, Staged, is_branch
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.repos import reading
from cloche_sandbox.changes.repos.reading import lines
from cloche_sandbox.core.git import Git, GitError
from cloche_sandbox.core.repository import Repository

# Old histories have these harmless faults, and a run that clones one would otherwise be refused.
_TOLERATED = ",".join(f"{name}=ignore" for name in ("zeroPaddedFilemode", "badTimezone", "missingSpaceBeforeDate"))
_EMPTY_SHA256_PACK = 12 + 32  # bytes: a header and a checksum
NO_FILE = "000000"


class BadObjects(ClocheError):
    """A run's commits cannot be read, or do not pass git's checks."""


class FileChange(NamedTuple):
    """One path, in git's terms. A side that has no file has the mode NO_FILE."""

    path: str
    old_mode: str
    old_id: str
    new_mode: str
    new_id: str


class GitObject(NamedTuple):
    kind: str
    content: bytes


class Commit(NamedTuple):
    id: str
    parents: Sequence[str]
    headers: Mapping[str, str]  # such as `author`, by name
    message: bytes
    files: Sequence[FileChange]  # against its first parent
    other_headers: str  # those beyond its tree, parents, author and committer, as git has them


class ObjectStore:
    def __init__(self, history: History, folder: Path, git: Git) -> None:
        self.history, self.folder = history, folder
        self.git = git
        self.repository = Repository(str(folder), str(folder), str(folder))

    def run(self, *arguments: str, stdin: bytes = b"", ok: Iterable[int] = (0,)) -> bytes:
        return self.git.run(self.repository, *arguments, stdin=stdin, ok=ok)

    def walk(self, tips: Iterable[str], known: Iterable[str]) -> dict[str, list[str]]:
        """The parents of each commit that the tips reach and the known ones do not, oldest first."""
        revisions = lines([*tips, *(f"^{commit}" for commit in known)])
        printed = self.run(
            "rev-list", "--ignore-missing", "--topo-order", "--reverse", "--parents", "--stdin", stdin=revisions
        )
        return {commit: parents for commit, *parents in map(str.split, printed.decode().splitlines())}

    def descends(self, old: str, new: str) -> bool:
        """Whether `new` has every commit that `old` has. No commit at all is the oldest of all."""
        return not old or (bool(new) and not self.walk([old], [new]))

    def read(self, ids: Iterable[str]) -> dict[str, GitObject]:
        """Whole, in memory. Missing ones are left out."""
        printed, found, start = self.run("cat-file", "--batch", stdin=lines(list(ids))), {}, 0
        while start < len(printed):
            end = printed.index(b"\n", start)
            name, kind, *size = printed[start:end].decode().split()
            start = end + 1
            if size:
                found[name] = GitObject(kind, printed[start : start + int(size[0])])
                start += int(size[0]) + 1
        return found

    def kinds(self, names: Sequence[str]) -> list[str]:
        """The type of each object, or `missing`."""
        printed = self.run("cat-file", "--batch-check=%(objecttype)", stdin=lines(list(names)))
        return [line.split()[-1] for line in printed.decode().splitlines()]

    def sizes(self, ids: Collection[str]) -> dict[str, int]:
        """Missing ones are left out."""
        printed = self.run("cat-file", "--batch-check", stdin=lines(list(ids))) if ids else b""
        rows = map(str.split, printed.decode().splitlines())
        return {row[0]: int(row[2]) for row in rows if len(row) == 3}

    @cached_property
    def commits(self) -> list[Commit]:
        """Every commit that a ref would gain, oldest first. A branch also gains those that it merges from another."""
        history = self.history
        parents: dict[str, list[str]] = {}
        moved = [move for name, move in history.refs.items() if not name.startswith("refs/remotes/")]
        for move in dict.fromkeys(move for move in moved if move.old and move.new):
            parents |= self.walk([move.new], [move.old])
        parents |= self.walk(history.tips(), history.had)
        asked = lines([" ".join([commit, *its[:1]]) for commit, its in parents.items()])
        printed = self.run("diff-tree", "--stdin", "--always", "--root", "-r", "-z", "--no-renames", stdin=asked)
        files, objects = _files_by_commit(printed), self.read(parents)
        return [_commit(commit, its, objects[commit].content, files[commit]) for commit, its in parents.items()]

    def tree(self, commit: str) -> dict[str, str]:
        """The "MODE OBJECT" of each path in a commit."""
        printed = os.fsdecode(self.run("ls-tree", "-r", "-z", commit)) if commit else ""
        rows = (line.partition("\t") for line in printed.split("\0")[:-1])
        return {path: " ".join(fields.split()[::2]) for fields, _, path in rows}

    def staged(self, checkout: Checkout) -> list[FileChange]:
        """What the run staged and did not commit. A path with a conflict has one for each side that differs."""
        committed = self.tree(checkout.commit) if checkout.staged else {}
        changes = []
        for path, (before, entry) in checkout.staged.items():
            if entry.stages == before.stages or entry.is_intended:
                continue
            old = committed.get(path, f"{NO_FILE} ")
            sides = [stage.rpartition(" ")[0] for stage in entry.stages] or [f"{NO_FILE} "]
            changes += [FileChange(path, *old.split(" "), *new.split(" ")) for new in sides if new != old]
        return changes

    def write_pack(self, history: History, folder: Path) -> list[Path]:
        """What the history needs and the user lacks, and nothing else of the run's pack. The index comes last."""
        revisions = [*history.tips(), *history.staged_blobs(), *(f"^{each}" for each in self.present(history.had))]
        folder.mkdir(parents=True, exist_ok=True)
        self.run("pack-objects", "--revs", "--local", "--non-empty", "-q", f"{folder}/pack", stdin=lines(revisions))
        return sorted(folder.iterdir(), key=lambda path: path.suffix == ".idx")

    def present(self, ids: Sequence[str]) -> list[str]:
        return [each for each, kind in zip(ids, self.kinds(ids), strict=True) if kind != "missing"]


def _files_by_commit(printed: bytes) -> dict[str, list[FileChange]]:
    """From git's raw format: a commit's id, then a pair of fields for each of its paths."""
    found: dict[str, list[FileChange]] = {}
    fields, files = iter(os.fsdecode(printed).split("\0")[:-1]), list[FileChange]()
    for field in fields:
        if field.startswith(":"):
            old_mode, new_mode, old_id, new_id, _ = field[1:].split()
            files.append(FileChange(next(fields), old_mode, old_id, new_mode, new_id))
        else:
            files = found.setdefault(field, [])
    return found


def _commit(commit: str, parents: list[str], content: bytes, files: list[FileChange]) -> Commit:
    head, _, message = content.partition(b"\n\n")
    headers = dict(reversed(re.findall(r"(?m)^(\S+) (.*)", os.fsdecode(head))))
    usual = re.match(rb"tree .*\n(?:parent .*\n)*author .*\ncommitter .*\n?", head)
    return Commit(commit, parents, headers, message, files, os.fsdecode(head[usual.end() if usual else 0 :]))


def is_sha256(history: History) -> bool:
    if ids := [*history.tips(), *history.had, *history.staged_blobs()]:
        return len(ids[0]) == 64
    return history.pack is not None and history.pack.size == _EMPTY_SHA256_PACK


def initialise(folder: Path, history: History) -> None:
    """An empty git directory for a history's objects."""
    for name in ("objects/pack", "objects/info", "refs"):
        (folder / name).mkdir(parents=True)
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
    if is_sha256(history):
        (folder / "config").write_text("[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n")
    if history.shallow:
        (folder / "shallow").write_bytes(lines(list(history.shallow)))
    if history.repository:
        (folder / "objects/info/alternates").write_bytes(os.fsencode(f"{history.repository.common_dir}/objects\n"))


@contextmanager
def opened(history: History, blobs: Blobs, git: Git) -> Iterator[ObjectStore]:
    """Raises BadObjects unless git finds the run's objects sound and whole. Use the store's own `history`."""
    if history.pack is None:
        raise BadObjects(f"The commits in {history.top} could not be read; --exclude .git leaves them out.")
    with tempfile.TemporaryDirectory(prefix="cloche-") as scratch:
        initialise(folder := Path(scratch), history)
        store = ObjectStore(history, folder, git)
        with (folder / "objects/pack/pack-run.pack").open("wb") as file:
            file.writelines(blobs.pieces(history.pack))
        try:
            store.run("index-pack", f"--strict={_TOLERATED}", file.name)
            store.history = history if history.knows_start else _with_start(history, store)
            _check_whole(store)
        except GitError as error:
            raise BadObjects(
                f"The run's commits do not pass git's checks ({error}); --exclude .git leaves them out."
            ) from None
        yield store


def _check_whole(store: ObjectStore) -> None:
    """Only commits can be reviewed as history, so a ref to anything else is refused."""
    history = store.history
    tips, blobs = history.tips(), history.staged_blobs()
    commits = [*tips, *(checkout.commit for checkout in history.checkouts if checkout.commit and checkout.staged)]
    if set(store.kinds([f"{each}^{{commit}}" for each in commits])) - {"commit"}:
        raise GitError("a ref names something that is not a commit")
    if set(store.kinds(blobs)) - {"blob"}:
        raise GitError("the index names something that is not a file")
    revisions = [*tips, *(f"^{each}" for each in store.present(history.had))]
    store.run("rev-list", "--objects", "--quiet", "--stdin", stdin=lines(revisions))


def _with_start(history: History, store: ObjectStore) -> History:
    """Where the start is not known, the repository as it is now stands for it, and each index follows its HEAD."""
    now = (reading.refs(reading.on_host(history.repository, store.git)) if history.repository else {}) or {}
    refs = {name: Move(now.get(name, ""), move.new) for name, move in history.refs.items()}
    ended = now | {name: move.new for name, move in refs.items()}
    checkouts = []
    for checkout in history.checkouts:
        old, new = (
            side.get(head, "") if is_branch(head) else head
            for side, head in zip((now, ended), checkout.head, strict=True)
        )
        if not checkout.commit and new:  # format version 1 has no index
            checkout = checkout._replace(commit=new, staged=_between(store.tree(old), store.tree(new)))  # noqa: PLW2901
        checkouts.append(checkout)
    return history._replace(refs=refs, checkouts=checkouts, had=sorted({*history.had, *now.values()}))


def entry_for(committed: str | None) -> Entry:
    """The index's entry for a path that a commit has as "MODE OBJECT"."""
    return Entry((f"{committed} 0",) if committed else ())


def _between(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, Staged]:
    paths = sorted(path for path in {*old, *new} if old.get(path) != new.get(path))
    return {path: Staged(entry_for(old.get(path)), entry_for(new.get(path))) for path in paths}
