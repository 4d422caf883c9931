"""Reads a repository's refs, HEAD, index and stashes from what git prints.

The same code reads the user's repository and the sandbox's. The sandbox's answers are untrusted, so whatever is not of
the expected form is dropped.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Protocol

from cloche_sandbox.changes.model.history import Entry, Stashed, is_branch
from cloche_sandbox.changes.model.plain_paths import is_git_path, is_plain
from cloche_sandbox.core.git import Git, GitError
from cloche_sandbox.core.repository import Repository

OBJECT_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"  # SHA-1 or SHA-256
# A ref's full name, by the rules of `git check-ref-format`.
REF = r"refs/(?!.*(?:\.\.|//|/\.|@\{|\.lock(?:/|$)|[./]$))[^\x00-\x20\x7f~^:?*\[\\]{1,1000}"
# Git would otherwise drop the mark of a skipped path whose file is there, and we want the index as it is written.
RAW_MARKS = "sparse.expectFilesOutsideOfPatterns=true"
MAX_STASH_MESSAGE = 1000
# A line of `ls-files --stage -v`. The tag is S for a skipped path, and in lower case for one that is assumed unchanged.
_ENTRY = re.compile(
    rf"(?s)(?P<tag>[HSMhsm]) (?P<stage>(?:100644|100755|120000|160000) {OBJECT_ID} [0-3])\t(?P<path>.+)"
)
# An entry of `ls-files --debug`: its path, four lines on times and owners, and its size.
_NOTED_SIZE = re.compile(r"(?m)^([^\0\n]+)\0(?:  .*\n){4}  size: (\d{1,20})\t.*\n")
# An entry of `worktree list --porcelain` that is on a branch.
_WORKTREE_ON_BRANCH = r"(?m)^worktree (.*)\nHEAD .*\nbranch (.*)"
EMPTY_BLOBS = (
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
)


class Ask(Protocol):
    """Runs git in one checkout, on the host or in the sandbox."""

    def __call__(self, *arguments: str, stdin: bytes = b"") -> bytes | None:
        """Returns what git printed, or None if it failed."""


def on_host(repository: Repository, git: Git, variables: Mapping[str, str] | None = None) -> Ask:
    """Returns a way to ask the host's git about one checkout."""

    def ask(*arguments: str, stdin: bytes = b"") -> bytes | None:
        try:
            return git.run(repository, *arguments, stdin=stdin, variables=variables)
        except GitError:
            return None

    return ask


def lines(items: Iterable[str]) -> bytes:
    """Returns input for git, with an item on each line."""
    return os.fsencode("".join(f"{item}\n" for item in items))


def excluding(commits: Iterable[str]) -> list[str]:
    """Returns the revisions that have git leave out these commits and all before them."""
    return [f"^{commit}" for commit in commits]


def as_text(printed: bytes | None) -> str:
    """Decodes what git printed. A failure gives no text."""
    return os.fsdecode(printed or b"")


def as_items(printed: bytes | None) -> list[str]:
    """Splits what git printed with `-z`."""
    return as_text(printed).split("\0")[:-1]


def ids_in(text: str) -> list[str]:
    """Returns the object ids with which lines start."""
    return re.findall(f"(?m)^{OBJECT_ID}", text)


def object_ids(printed: bytes | None) -> list[str]:
    """Returns the object ids with which the lines that git printed start."""
    return ids_in(as_text(printed))


def refs(ask: Ask) -> dict[str, str] | None:
    """Returns each ref's object, or None if git fails. One that only names another, as `origin/HEAD`, is left out."""
    printed = ask("for-each-ref", "--format=%(objectname) %(refname) %(symref)")
    if printed is None:
        return None
    pattern = re.compile(f"(?P<object>{OBJECT_ID}) (?P<name>{REF})")
    found = {}
    for line in as_text(printed).split("\n"):
        if match := pattern.fullmatch(line.removesuffix(" ")):
            found[match["name"]] = match["object"]
    return found


def resolve(ask: Ask, name: str) -> str:
    """Returns the object that a name stands for, or nothing."""
    ids = object_ids(ask("rev-parse", "-q", "--verify", name))
    return ids[0] if ids else ""


def head(ask: Ask) -> str:
    """Returns the full name of HEAD's branch or, when it is detached, its commit."""
    branch = as_text(ask("symbolic-ref", "-q", "HEAD")).rstrip("\n")
    if not branch:
        return resolve(ask, "HEAD")
    if branch.startswith("refs/heads/") and re.fullmatch(REF, branch):
        return branch
    return ""


def commit_at(head: str, refs: Mapping[str, str]) -> str:
    """Returns the commit that a HEAD is at, given these refs. A branch that is not among them has none."""
    return refs.get(head, "") if is_branch(head) else head


def checked_out(repository: Repository, git: Git) -> dict[str, str]:
    """Returns the top of the user's checkout that has each branch."""
    listing = as_text(git.run(repository, "worktree", "list", "--porcelain"))
    tops = {}
    for top, branch in re.findall(_WORKTREE_ON_BRANCH, listing):
        # A submodule's checkout is listed under the name of its git directory.
        tops[branch] = repository.top if top == repository.common_dir else top
    return tops


def stashes(ask: Ask) -> list[Stashed]:
    """Returns the list of stashes, newest first."""
    printed = ask("log", "--no-show-signature", "--walk-reflogs", "--format=%H %gs", "refs/stash", "--")
    found = []
    for line in as_text(printed).split("\n"):
        if match := re.fullmatch(rf"(?P<commit>{OBJECT_ID}) (?P<message>[^\0]*)", line):
            found.append(Stashed(match["commit"], match["message"][:MAX_STASH_MESSAGE]))
    return found


def upstreams(ask: Ask) -> dict[str, str]:
    """Returns each `branch.NAME.remote` and `branch.NAME.merge` in the repository's own config."""
    settings = {}
    for item in as_items(ask("config", "-z", "--local", "--get-regexp", r"^branch\..*\.(remote|merge)$")):
        key, _, value = item.partition("\n")
        settings[key] = value
    return settings


def branch_of_setting(key: str) -> str:
    """Returns the full name of the branch that a key such as `branch.NAME.remote` is for."""
    section, _, _ = key.rpartition(".")
    return f"refs/heads/{section.removeprefix('branch.')}"


class Index:
    """Holds an index's listing. An entry is parsed only when it is asked for, since few of them differ."""

    def __init__(self, listing: bytes = b"", intended: frozenset[str] = frozenset()) -> None:
        self._lines = set(as_items(listing))
        self._intended = intended  # the paths from `git add -N`

    def digest(self) -> str:
        """Returns a text that is the same for two indexes that have the same entries."""
        return hashlib.sha256(lines(sorted(self._lines))).hexdigest()

    def differing(self, other: "Index") -> set[str]:
        """Returns the paths whose entries are not the same in both, less any that no index should have."""
        paths = {_path_in(line) for line in self._lines ^ other._lines}
        paths |= self._intended ^ other._intended
        return {path for path in paths if is_plain(path) and not is_git_path(path)}

    def entries(self, paths: set[str]) -> dict[str, Entry]:
        """Returns the entry for each path. It is empty for a path that the index does not have."""
        found = dict.fromkeys(paths, Entry())
        for line in self._lines:
            if _path_in(line) not in paths:
                continue
            if match := _ENTRY.fullmatch(line):
                path = match["path"]
                found[path] = Entry(
                    stages=tuple(sorted((*found[path].stages, match["stage"]), key=_stage_number)),
                    is_skipped=match["tag"] in "Ss",
                    is_assumed_unchanged=match["tag"].islower(),
                    is_intended=path in self._intended,
                )
        return found


def _path_in(line: str) -> str:
    return line.partition("\t")[2]


def _stage_number(stage: str) -> str:
    return stage[-1]


def index(ask: Ask) -> Index | None:
    """Returns a checkout's index, or None if git cannot read it."""
    listing = ask("-c", RAW_MARKS, "ls-files", "-z", "--stage", "-v")
    if listing is None:
        return None
    # A path from `git add -N` is listed as an empty file. Only a comparison can leave such paths out.
    empty_files = re.findall(rf"(?:{'|'.join(EMPTY_BLOBS)}) 0\t([^\0]+)", as_text(listing))
    empty_tree = object_ids(ask("hash-object", "-t", "tree", "--stdin")) if empty_files else []
    if not empty_tree:
        return Index(listing)
    added = ask("diff-index", "--cached", "--ita-invisible-in-index", "--name-only", "-z", empty_tree[0])
    if added is None:
        return None
    return Index(listing, intended=frozenset(empty_files).difference(as_text(added).split("\0")))


def read_state(path: str) -> str | None:
    """Returns the text of a file in the user's git directory, or None if there is no such file."""
    if os.path.islink(path) or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def noted_sizes(ask: Ask) -> dict[str, int]:
    """Returns the size that the index has noted for each path's file."""
    printed = as_text(ask("ls-files", "-z", "--debug"))
    return {path: int(size) for path, size in _NOTED_SIZE.findall(printed)}
