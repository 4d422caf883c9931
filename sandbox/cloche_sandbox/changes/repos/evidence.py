"""Holds what a capture has to go on: git's answers in the sandbox, the files that the run wrote, and its start.

The run controls the first two, so whatever is taken from them is checked.
"""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.nodes import Blobs, Node
from cloche_sandbox.changes.repos import reading
from cloche_sandbox.changes.repos.reading import OBJECT_ID, Ask
from cloche_sandbox.changes.repos.start import Starts
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository
from cloche_sandbox.guest.git_settings import PACKETS
from cloche_sandbox.workspace.areas import RESULTS

MAX_STATE_BYTES = 1 << 20
# Left to search, git would answer for the repository around one that the run has removed.
_THIS_DIRECTORY = ("--git-dir=.", "--work-tree=.")
# In git's trace of a push, the request to move a ref from one object to another.
_PUSH_REQUEST = "> [0-9a-f]{40,64} [0-9a-f]{40,64} refs/"


class Inside(NamedTuple):
    """Runs git in the sandbox. Each field takes a directory, arguments and input, and gives None if git fails."""

    text: Callable[[str, list[str], bytes], bytes | None]
    stored: Callable[[str, list[str], bytes], Node | None]  # the output goes into the run's blobs

    def at(self, git_dir: str) -> Ask:
        """Returns a way to ask about one git directory, whatever has become of its checkout."""

        def ask(*arguments: str, stdin: bytes = b"") -> bytes | None:
            return self.text(git_dir, [*_THIS_DIRECTORY, *arguments], stdin)

        return ask

    def pack(self, git_dir: str, revisions: list[str]) -> Node | None:
        """Stores a pack of these revisions in the run's blobs."""
        arguments = [*_THIS_DIRECTORY, "pack-objects", "--revs", "--stdout", "-q"]
        return self.stored(git_dir, arguments, reading.lines(revisions))

    def pushed(self) -> list[str]:
        """Returns each object that a step asked a remote to set a ref to. Git traces that only for a user who signs."""
        printed = self.text(RESULTS, ["grep", "--no-index", "-ahoE", _PUSH_REQUEST, "--", PACKETS], b"")
        return re.findall(f" ({OBJECT_ID}) refs/", reading.as_text(printed))

    def repository_at(self, top: str) -> Repository | None:
        """Returns the checkout in a folder, or None if its `.git` is no repository, as in a project's test data."""
        printed = self.text(top, ["--git-dir=.git", "rev-parse", "--git-dir", "--git-common-dir"], b"")
        places = reading.as_text(printed).split("\n")[:-1]
        if len(places) != 2 or any("\0" in place for place in places):
            return None
        git_dir, common_dir = (os.path.normpath(os.path.join(top, place)) for place in places)
        return Repository(top, git_dir, common_dir)


class Written:
    """Tells what the run wrote, by absolute path."""

    def __init__(self, frozen: ChangeSet, blobs: Blobs) -> None:
        self._blobs = blobs
        self.nodes: dict[str, Node | None] = {}  # in git directories; None for what the run removed
        for change in frozen.private:
            if frozen.areas[change.area].role != "results":
                self.nodes[frozen.absolute(change)] = change.after
        self.resized: dict[str, int] = {}  # the files of the workspace that have a new size, with that size
        self.removed_folders: set[str] = set()
        for change in frozen.changes:
            if change.before and change.after and change.before.size != change.after.size:
                self.resized[frozen.absolute(change)] = change.after.size
            if change.before and change.before.type == "dir" and not change.after:
                self.removed_folders.add(frozen.absolute(change))

    def below(self, folder: str, pattern: str) -> list[str]:
        """Returns the paths in a folder that match a pattern, relative to the folder."""
        prefix = f"{folder}/"
        inner = (path.removeprefix(prefix) for path in self.nodes if path.startswith(prefix))
        return [path for path in inner if re.fullmatch(pattern, path)]

    def has_ref(self, git_dir: str, name: str) -> bool:
        """Tells whether the run wrote any file in which git may keep this ref."""
        return any(f"{git_dir}/{file}" in self.nodes for file in (name, "packed-refs", "reftable/tables.list"))

    def text(self, path: str) -> str | None:
        """Returns what the run left in one of git's small files, or None if it left no such file."""
        node = self.nodes.get(path)
        if node is None or node.type != "file" or node.size > MAX_STATE_BYTES:
            return None
        return os.fsdecode(self._blobs.read(node))


class Evidence(NamedTuple):
    """Gathers the sources that a capture compares."""

    inside: Inside
    written: Written
    starts: Starts
    git: Git  # on the host, for the user's repository as it is now


def is_runs_work(value: object, *, at_start: object, on_host: object) -> bool:
    """Tells whether the run set a value. What the user changes during a run can show through in the sandbox."""
    return value != at_start and value != on_host
