"""Describes a run's frozen changes.

`changes.json` lists them, and `blobs` holds each file's content from before and after.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model import old_formats
from cloche_sandbox.changes.model.history import History
from cloche_sandbox.changes.model.nodes import UNKNOWN, Node, is_folder
from cloche_sandbox.core.paths import folder_of
from cloche_sandbox.records.files import read_record, write_record
from cloche_sandbox.workspace.areas import Area

# Why a change cannot be applied.
EDITED = "you changed it after the run began"
HIDDEN = "it was hidden from the run"
YOURS_STAYS = "it was hidden from the run, so `apply` keeps yours and goes on"
TOO_LARGE = "it did not fit in limits.disk"
UNREADABLE = "you cannot read it"

FILE = "changes.json"  # in the run's record
MAIN_AREA = 0  # the number of the workspace in which the steps start

Key = tuple[int, str]  # an area's number, and a path in it


class Change(NamedTuple):
    """Says what was at one path before a run, and what the run left there. None means nothing."""

    area: int
    path: str
    before: Node | None
    after: Node | None
    problem: str = ""  # why it cannot be applied
    ignored: bool = False  # by git
    secrets: Sequence[str] = ()  # the names of the run's secrets that either side holds
    seen: Node | None = UNKNOWN  # where the problem is EDITED: what was there when the run began

    @property
    def key(self) -> Key:
        """Tells this change from every other of its run."""
        return self.area, self.path

    def reversed(self) -> "Change":
        """Gives the change that takes this one back."""
        return self._replace(before=self.after, after=self.before, problem="")

    @property
    def verb(self) -> str:
        """Says in a word what became of the path."""
        if self.after is None:
            return "deleted"
        return "modified" if self.before else "added"

    @property
    def has_folder(self) -> bool:
        """Tells whether the path is a directory before, after, or both."""
        return is_folder(self.before) or is_folder(self.after)

    @property
    def stays_folder(self) -> bool:
        """Tells whether the path is a directory both before and after."""
        return is_folder(self.before) and is_folder(self.after)


class ChangeSet(NamedTuple):
    """Holds all that a run changed, in files and in git."""

    areas: list[Area]
    changes: list[Change]  # parents first
    private: list[Change]  # git's own files and temporary ones: for `resume` and `shell`, never for the host
    git: list[History]
    companions: Sequence[Change] = ()  # the other files of each database that the run changed, present or not
    began: int = 0  # in nanoseconds; it dates build output, and decides no conflict
    touched: Sequence[Change] = ()  # sources that the run wrote after other files, but left with the content they had

    @property
    def main_area(self) -> Area:
        """Gives the workspace in which the steps start."""
        return self.areas[MAIN_AREA]

    def save(self, folder: Path) -> None:
        """Writes the changes into a record's folder."""
        write_record(folder / FILE, self)

    def name(self, change: Change) -> str:
        """Names a change for the user: by a relative path in the main workspace, and an absolute one in any other."""
        return change.path if change.area == MAIN_AREA else self.absolute(change)

    def absolute(self, change: Change) -> str:
        """Gives a change's absolute path."""
        return f"{self.areas[change.area].path}/{change.path}"

    def workspaces(self) -> list[str]:
        """Lists the directories of this machine that the changes are for."""
        return [area.source for area in self.areas if area.role == "workspace" and area.source]

    def root_of(self, path: str) -> str:
        """Gives the top of the area that holds an absolute path."""
        return next(area.path for area in self.areas if Path(path).is_relative_to(area.path))

    def short(self, path: str) -> str:
        """Names an absolute path for the user, as `name` does a change."""
        return path.removeprefix(f"{self.main_area.path}/")

    def visible(self) -> list[Change]:
        """Lists the changes to show: all but the new and removed directories that their content implies."""
        parents = {(change.area, folder_of(change.path)) for change in self.changes}

        def is_implied(change: Change) -> bool:
            if change.key not in parents or change.problem:
                return False
            return change.has_folder and change.verb != "modified"

        return [change for change in self.changes if not is_implied(change)]

    def not_kept(self) -> list[str]:
        """Names the files that the run wrote, and that did not fit in the disk limit."""
        written = (*self.changes, *self.private)
        return [
            self.name(change)
            for change in written
            if change.after and change.after.type == "special" and change.problem
        ]


def load(folder: Path) -> ChangeSet:
    """Reads a run's changes from its record's folder."""
    return read_record(folder / FILE, ChangeSet, old_formats.change_set)
