"""Reads a repository's refs, HEAD, index and stashes from what git prints.

The same code reads the user's repository and the container's. The container's answers are untrusted, so whatever is not
of the expected form is dropped.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Protocol

from cloche_sandbox.changes.model.history import Entry, Stashed
from cloche_sandbox.changes.model.plain_paths import is_git_path, is_plain
from cloche_sandbox.core.git import Git, GitError
from cloche_sandbox.core.repository import Repository

OBJECT_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
REF = r"refs/(?!.*(?:\.\.|//|/\.|@\{|\.lock(?:/|$)|[./]$))[^\x00-\x20\x7f~^:?*\[\\]{1,1000}"
# Git would otherwise drop the mark of a skipped path whose file is there, and we want the index as it is written.
RAW_MARKS = "sparse.expectFilesOutsideOfPatterns=true"
_ENTRY = re.compile(rf"(?s)([HSMhsm]) ((?:100644|100755|120000|160000) {OBJECT_ID} [0-3])\t(.+)")
_NOTED_SIZE = re.compile(r"(?m)^([^\0\n]+)\0(?:  .*\n){4}  size: (\d{1,20})\t.*\n")
EMPTY_BLOBS = (
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
)


class Ask(Protocol):
    def __call__(self, *arguments: str, stdin: bytes = b"") -> bytes | None:
        """What git printed in one checkout, or None if it failed."""


def on_host(repository: Repository, git: Git, variables: Mapping[str, str] | None = None) -> Ask:
    def ask(*arguments: str, stdin: bytes = b"") -> bytes | None:
        try:
            return git.run(repository, *arguments, stdin=stdin, variables=dict(variables or {}))
        except GitError:
            return None

    return ask


def lines(items: list[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))


def object_ids(printed: bytes | None) -> list[str]:
    return re.findall(f"(?m)^{OBJECT_ID}", os.fsdecode(printed or b""))


def refs(ask: Ask) -> dict[str, str] | None:
    """Without those that only name another, as `origin/HEAD` does."""
    if (printed := ask("for-each-ref", "--format=%(objectname) %(refname) %(symref)")) is None:
        return None
    matches = (
        re.fullmatch(f"({OBJECT_ID}) ({REF})", line.removesuffix(" ")) for line in os.fsdecode(printed).split("\n")
    )
    return {match[2]: match[1] for match in matches if match}


def resolve(ask: Ask, name: str) -> str:
    """The object that a name stands for, or nothing."""
    return next(iter(object_ids(ask("rev-parse", "-q", "--verify", name))), "")


def head(ask: Ask) -> str:
    """A branch's full name or, when detached, a commit."""
    if branch := os.fsdecode(ask("symbolic-ref", "-q", "HEAD") or b"").rstrip("\n"):
        return branch if re.fullmatch(f"(?=refs/heads/){REF}", branch) else ""
    return resolve(ask, "HEAD")


def stashes(ask: Ask) -> list[Stashed]:
    printed = ask("log", "--no-show-signature", "--walk-reflogs", "--format=%H %gs", "refs/stash", "--")
    matches = (re.fullmatch(rf"({OBJECT_ID}) ([^\0]*)", line) for line in os.fsdecode(printed or b"").split("\n"))
    return [Stashed(match[1], match[2][:1000]) for match in matches if match]


def upstreams(ask: Ask) -> dict[str, str]:
    """Each `branch.NAME.remote` and `branch.NAME.merge` in the repository's own config."""
    printed = ask("config", "-z", "--local", "--get-regexp", r"^branch\..*\.(remote|merge)$")
    return dict(item.partition("\n")[::2] for item in os.fsdecode(printed or b"").split("\0")[:-1])


class Index:
    """An index's listing. An entry is parsed only when it is asked for, since few of them differ."""

    def __init__(self, listing: bytes = b"", intended: frozenset[str] = frozenset()) -> None:
        self._lines, self._intended = set(os.fsdecode(listing).split("\0")[:-1]), intended

    def digest(self) -> str:
        """The same for two indexes that have the same entries."""
        return hashlib.sha256(lines(sorted(self._lines))).hexdigest()

    def differing(self, other: "Index") -> set[str]:
        """The paths whose entries are not the same in both, less any that no index should have."""
        paths = {line.partition("\t")[2] for line in self._lines ^ other._lines} | (self._intended ^ other._intended)
        return {path for path in paths if is_plain(path) and not is_git_path(path)}

    def entries(self, paths: set[str]) -> dict[str, Entry]:
        """An empty entry for each path that it does not have."""
        found = dict.fromkeys(paths, Entry())
        wanted = (_ENTRY.fullmatch(line) for line in self._lines if line.partition("\t")[2] in paths)
        for tag, stage, path in (match.groups() for match in wanted if match):
            stages = tuple(sorted((*found[path].stages, stage), key=lambda each: each[-1]))
            found[path] = Entry(stages, tag in "Ss", tag.islower(), path in self._intended)
        return found


def index(ask: Ask) -> Index | None:
    if (listing := ask("-c", RAW_MARKS, "ls-files", "-z", "--stage", "-v")) is None:
        return None
    # A path from `git add -N` is listed as an empty file. Only a comparison can leave such paths out.
    empty = re.findall(rf"(?:{'|'.join(EMPTY_BLOBS)}) 0\t([^\0]+)", os.fsdecode(listing))
    no_files = object_ids(ask("hash-object", "-t", "tree", "--stdin")) if empty else []
    if not no_files:
        return Index(listing)
    options = ("--cached", "--ita-invisible-in-index", "--name-only", "-z")
    if (added := ask("diff-index", *options, no_files[0])) is None:
        return None
    return Index(listing, frozenset(empty).difference(os.fsdecode(added).split("\0")))


def read_state(path: str) -> str | None:
    """The text of one of the user's git's own files, or None if there is no such file."""
    if os.path.islink(path) or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def noted_sizes(ask: Ask) -> dict[str, int]:
    """The size that the index has noted for each path's file."""
    printed = os.fsdecode(ask("ls-files", "-z", "--debug") or b"")
    return {path: int(size) for path, size in _NOTED_SIZE.findall(printed)}
