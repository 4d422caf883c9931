"""A run's frozen changes: `changes.json` lists them, and `blobs` holds each file's content from before and after."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model import old_formats
from cloche_sandbox.changes.model.history import History
from cloche_sandbox.changes.model.nodes import UNKNOWN, Node
from cloche_sandbox.records.files import read_record, write_record
from cloche_sandbox.workspace.areas import Area

# Why a change cannot be applied.
EDITED = "you changed it after the run began"
HIDDEN = "it was hidden from the run"
YOURS_STAYS = "it was hidden from the run, so `apply` keeps yours and goes on"
TOO_LARGE = "it did not fit in limits.disk"
UNREADABLE = "you cannot read it"

Key = tuple[int, str]  # an area, and a path in it


class Change(NamedTuple):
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
        return self.area, self.path

    def reversed(self) -> "Change":
        return self._replace(before=self.after, after=self.before, problem="")

    @property
    def verb(self) -> str:
        return "modified" if self.before and self.after else "added" if self.after else "deleted"


class ChangeSet(NamedTuple):
    areas: list[Area]
    changes: list[Change]  # parents first
    private: list[Change]  # git's own files and temporary ones: for `resume` and `shell`, never for the host
    git: list[History]
    companions: Sequence[Change] = ()  # the other files of each database that the run changed, present or not
    began: int = 0  # in nanoseconds; it dates build output, and decides no conflict
    touched: Sequence[Change] = ()  # sources that the run wrote after other files, but left with the content they had

    def save(self, folder: Path) -> None:
        write_record(folder / "changes.json", self)

    def name(self, change: Change) -> str:
        """Relative in the first workspace, and absolute in a second."""
        return f"{self.areas[change.area].path}/{change.path}" if change.area else change.path

    def absolute(self, change: Change) -> str:
        return f"{self.areas[change.area].path}/{change.path}"

    def workspaces(self) -> list[str]:
        """The directories of this machine that the changes are for."""
        return [area.source for area in self.areas if area.role == "workspace" and area.source]

    def root_of(self, path: str) -> str:
        """The area that holds an absolute path."""
        return next(area.path for area in self.areas if Path(path).is_relative_to(area.path))

    def short(self, path: str) -> str:
        """The same name for an absolute path."""
        return path.removeprefix(f"{self.areas[0].path}/")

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


def load(folder: Path) -> ChangeSet:
    """Reads a run's changes from its record's folder."""
    return read_record(folder / "changes.json", ChangeSet, old_formats.change_set)
