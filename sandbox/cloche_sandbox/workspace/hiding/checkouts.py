"""Asks git what is tracked and what is ignored, in a tree that may hold several checkouts or none."""

import os
import shutil
import tempfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cloche_sandbox.core.git import QUICK_SECONDS, Git, GitError
from cloche_sandbox.core.paths import ancestors, folder_of
from cloche_sandbox.core.repository import Repository, repository_at
from cloche_sandbox.workspace.hiding.names import SECRET_FOLDERS

_PLACEHOLDERS = ("/.gitkeep", "/.keep", "/.gitignore")


class Checkout:
    """Answers for the paths of the tree at `root` as the checkout at `top` sees them.

    Without a repository, nothing is tracked but ignore files count.
    """

    def __init__(self, root: str, top: str, repository: Repository | None, git: Git) -> None:
        self.repository = repository
        self.top = top
        self._root = root
        self._git = git
        self._tracked: list[str] = []  # sorted, and by the checkout's own names
        if repository:
            try:
                self._tracked = sorted(_split(self._git.run(repository, "ls-files", "-z", timeout=QUICK_SECONDS)))
            except GitError:
                self.repository = None

    def own_name(self, path: str) -> str:
        """Gives a path of the tree as this checkout names it."""
        return f"{self._root}/{path}"[len(self.top) + 1 :]

    def tracks(self, path: str) -> bool:
        """Tells whether git tracks this very file."""
        name = self.own_name(path)
        index = bisect_left(self._tracked, name)
        return index < len(self._tracked) and self._tracked[index] == name

    def tracked_at(self, path: str) -> list[str]:
        """Lists the tracked files at or below a path, by the checkout's own names."""
        if self.tracks(path):
            return [self.own_name(path)]
        return self._tracked_below(self._prefix(path))

    def has_work_in(self, folder: str) -> bool:
        """Tells whether git tracks more in a folder than a file that only keeps it in being."""
        return any(not name.endswith(_PLACEHOLDERS) for name in self.tracked_at(folder))

    def untracked(self, folder: str, files: list[str]) -> list[str]:
        """Picks, from the names of a folder's files, those that git does not track."""
        if not files:
            return files
        prefix = self._prefix(folder)
        below = self._tracked_below(prefix)
        if not below:
            return files
        # Most folders have only tracked files. One comparison tells that, where one for each file would be slow.
        if len(below) == len(files) and "\0".join(below) == prefix + f"\0{prefix}".join(sorted(files)):
            return []
        tracked = set(below)
        return [name for name in files if prefix + name not in tracked]

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """Picks those that the ignore files match, the user's global one included. A folder's path ends in a slash."""
        asked = {f"./{self.own_name(path)}": path for path in paths}
        arguments = ("check-ignore", "--no-index", "-z", "--stdin")
        with self._any_repository() as repository:
            try:
                printed = self._git.run(repository, *arguments, stdin=_joined(asked), ok=(0, 1), timeout=QUICK_SECONDS)
            except GitError:
                # In a checkout, doubt counts as ignored, which hides more. Without git, nothing is ignored.
                return set(asked.values()) if self.repository else set()
        return {asked[name] for name in _split(printed)}

    def _prefix(self, folder: str) -> str:
        """Gives what the checkout's names for a folder's files start with."""
        return self.own_name(f"{folder}/" if folder else "")

    def _tracked_below(self, prefix: str) -> list[str]:
        if not prefix:
            return self._tracked
        first = bisect_left(self._tracked, prefix)
        end = bisect_left(self._tracked, prefix.removesuffix("/") + "0")  # `0` sorts just after the slash
        return self._tracked[first:end]

    @contextmanager
    def _any_repository(self) -> Iterator[Repository]:
        """Lends a plain folder an empty repository, since git reads ignore files only for one."""
        if self.repository:
            yield self.repository
            return
        with tempfile.TemporaryDirectory(prefix="cloche-") as empty:
            Path(empty, "HEAD").write_text("ref: refs/heads/main\n")
            for name in ("objects", "refs"):
                Path(empty, name).mkdir()
            yield Repository(self.top, git_dir=empty, common_dir=empty)


class Checkouts:
    """Finds the checkout that answers for each path of a tree: the innermost. Each is read when first asked about."""

    def __init__(self, root: str, repository: Repository | None, tops: Iterable[str], git: Git) -> None:
        self._root = root
        self._repository = repository
        self._git = git
        # What a folder such as `.ssh` tracks in a repository of its own is secret all the same.
        self._inner_tops = {top for top in tops if top and SECRET_FOLDERS.isdisjoint(top.lower().split("/"))}
        self._opened: dict[str, Checkout] = {}

    def of_folder(self, folder: str) -> Checkout:
        """Gives the checkout that answers for the files in a folder."""
        top = self._innermost_top(folder)
        if top not in self._opened:
            self._opened[top] = self._open(top)
        return self._opened[top]

    def of(self, path: str) -> Checkout:
        """Gives the checkout that answers for a path. For a checkout's own top, that is the one around it."""
        return self.of_folder(folder_of(path.rstrip("/")))

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """Picks the untracked paths among these that git ignores. A folder's path ends in a slash."""
        untracked = defaultdict(list)
        for path in paths:
            checkout = self.of(path)
            if not checkout.tracks(path):
                untracked[checkout].append(path)
        return {path for checkout, asked in untracked.items() for path in checkout.ignored(asked)}

    def _innermost_top(self, folder: str) -> str:
        if self._inner_tops:  # most trees have none, and this is asked for each folder
            for top in reversed([*ancestors(folder), folder]):
                if top in self._inner_tops:
                    return top
        return ""

    def _open(self, top: str) -> Checkout:
        if not top:
            outer_top = self._repository.top if self._repository else self._root
            return Checkout(self._root, outer_top, self._repository, self._git)
        repository = repository_at(Path(self._root, top))
        if repository is None:
            return self.of(top)
        return Checkout(self._root, repository.top, repository, self._git)


def index_sparing(repository: Repository, tracked: list[str], git: Git) -> bytes:
    """Gives a copy of the index, with these files marked so that git does not take their absence for a deletion."""
    with tempfile.TemporaryDirectory(prefix="cloche-") as scratch:
        index = shutil.copy2(f"{repository.git_dir}/index", scratch)
        settings = [*git.without_filters(repository), "core.splitIndex=false", "index.sparse=false"]
        arguments = ("update-index", "--skip-worktree", "-z", "--stdin")
        git.run(repository, *arguments, stdin=_joined(tracked), settings=settings, variables={"GIT_INDEX_FILE": index})
        return Path(index).read_bytes()


def _joined(names: Iterable[str]) -> bytes:
    """Writes names as git reads them with `-z`."""
    return os.fsencode("".join(f"{name}\0" for name in names))


def _split(printed: bytes) -> list[str]:
    """Reads names as git prints them with `-z`."""
    return os.fsdecode(printed).split("\0")[:-1]
