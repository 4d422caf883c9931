"""Asks git what is tracked and what is ignored, in a tree that may hold several checkouts or none."""

import os
import shutil
import tempfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cloche_sandbox.core.git import QUICK_SECONDS, Git, GitError, untrusted
from cloche_sandbox.core.paths import ancestors
from cloche_sandbox.core.repository import Repository, repository_at
from cloche_sandbox.workspace.hiding.names import SECRET_FOLDERS

_PLACEHOLDERS = ("/.gitkeep", "/.keep", "/.gitignore")


class Checkout:
    """One checkout's view of the paths of a tree. Without a repository, nothing is tracked but ignore files count."""

    def __init__(self, root: str, top: str, repository: Repository | None, git: Git | None = None) -> None:
        self._git = git or Git(os.environ, untrusted)
        self.repository, self.top = repository, top
        self._root = root
        self._sorted: list[str] = []
        if repository:
            try:
                listed = self._git.run(repository, "ls-files", "-z", timeout=QUICK_SECONDS)
                self._sorted = sorted(os.fsdecode(listed).split("\0")[:-1])
            except GitError:
                self.repository = None

    def own_name(self, path: str) -> str:
        """A path of the tree, as this checkout names it."""
        return f"{self._root}/{path}"[len(self.top) + 1 :]

    def _below(self, prefix: str) -> list[str]:
        """The tracked paths that start with a folder's name and its slash, which sorts just before `0`."""
        if not prefix:
            return self._sorted
        return self._sorted[bisect_left(self._sorted, prefix) : bisect_left(self._sorted, prefix[:-1] + "0")]

    def tracks(self, path: str) -> bool:
        name = self.own_name(path)
        index = bisect_left(self._sorted, name)
        return self._sorted[index : index + 1] == [name]

    def tracked_at(self, path: str) -> list[str]:
        """The tracked files at or below a path, by the checkout's own names."""
        return [self.own_name(path)] if self.tracks(path) else self._below(self.own_name(path and f"{path}/"))

    def has_work_in(self, folder: str) -> bool:
        return any(not name.endswith(_PLACEHOLDERS) for name in self.tracked_at(folder))

    def untracked(self, folder: str, files: list[str]) -> list[str]:
        prefix = self.own_name(folder and f"{folder}/")
        if not files or not (below := self._below(prefix)):
            return files
        # Most folders have only tracked files. One comparison tells that, where one for each file would be slow.
        if len(below) == len(files) and "\0".join(below) == prefix + f"\0{prefix}".join(sorted(files)):
            return []
        tracked = set(below)
        return [name for name in files if prefix + name not in tracked]

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """Those that the ignore files match, the user's global one included. A folder's path ends in a slash."""
        asked = {f"./{self.own_name(path)}": path for path in paths}
        stdin = os.fsencode("".join(f"{name}\0" for name in asked))
        arguments = ("check-ignore", "--no-index", "-z", "--stdin")
        with self._any_repository() as repository:
            try:
                printed = self._git.run(repository, *arguments, stdin=stdin, ok=(0, 1), timeout=QUICK_SECONDS)
            except GitError:
                return set(asked.values()) if self.repository else set()  # without git, nothing is ignored
        return {asked[name] for name in os.fsdecode(printed).split("\0")[:-1]}

    @contextmanager
    def _any_repository(self) -> Iterator[Repository]:
        """Git reads ignore files only for a repository, so a plain folder is lent an empty one."""
        if self.repository:
            yield self.repository
            return
        with tempfile.TemporaryDirectory(prefix="cloche-") as empty:
            Path(empty, "HEAD").write_text("ref: refs/heads/main\n")
            for name in ("objects", "refs"):
                Path(empty, name).mkdir()
            yield Repository(self.top, empty, empty)


class Checkouts:
    """The checkout that answers for each path of a tree: the innermost. Each is read when first asked about."""

    def __init__(self, root: str, repository: Repository | None, tops: Iterable[str], git: Git | None = None) -> None:
        self._git = git
        self._root, self._repository = root, repository
        # What a folder such as `.ssh` tracks in a repository of its own is secret all the same.
        self._tops = {top for top in tops if top and SECRET_FOLDERS.isdisjoint(top.lower().split("/"))}
        self._read: dict[str, Checkout] = {}

    def of_folder(self, folder: str) -> Checkout:
        top = ""
        if self._tops:
            top = next((path for path in reversed([*ancestors(folder), folder]) if path in self._tops), "")
        if top not in self._read:
            self._read[top] = self._open(top)
        return self._read[top]

    def of(self, path: str) -> Checkout:
        return self.of_folder(path.rstrip("/").rpartition("/")[0])

    def _open(self, top: str) -> Checkout:
        if not top:
            own_top = self._repository.top if self._repository else self._root
            return Checkout(self._root, own_top, self._repository, self._git)
        repository = repository_at(Path(self._root, top))
        return Checkout(self._root, repository.top, repository, self._git) if repository else self.of(top)

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """The untracked paths among these that git ignores. A folder's path ends in a slash."""
        groups = defaultdict(list)
        for path in paths:
            if not (checkout := self.of(path)).tracks(path):
                groups[checkout].append(path)
        return {path for checkout, asked in groups.items() for path in checkout.ignored(asked)}


def index_sparing(repository: Repository, tracked: list[str]) -> bytes:
    """The repository's index, with these files marked so that git does not take their absence for a deletion."""
    git = Git(os.environ, untrusted)
    with tempfile.TemporaryDirectory(prefix="cloche-") as scratch:
        index = shutil.copy2(f"{repository.git_dir}/index", scratch)
        settings = [*git.without_filters(repository), "core.splitIndex=false", "index.sparse=false"]
        stdin = os.fsencode("".join(f"{name}\0" for name in tracked))
        arguments = ("update-index", "--skip-worktree", "-z", "--stdin")
        git.run(repository, *arguments, stdin=stdin, settings=settings, variables={"GIT_INDEX_FILE": index})
        return Path(index).read_bytes()
