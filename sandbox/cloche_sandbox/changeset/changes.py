"""A run's frozen changes: `changes.json` lists them, and `blobs` holds each file's content from before and after."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cloche_sandbox.box.hiding.paths import ancestors
from cloche_sandbox.box.workspace import Area
from cloche_sandbox.changeset.nodes import Node
from cloche_sandbox.changeset.repos import history
from cloche_sandbox.changeset.repos.history import History
from cloche_sandbox.git import Repository
from cloche_sandbox.store.records import read_json, write_json

STATES = {
    "none": "changed nothing",
    "held": "has not been applied",
    "applied": "has been applied already; `cloche runs undo` reverses that",
    "discarded": "had its changes discarded, as the policy said",
    "lost": "lost its changes",
}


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


class ChangeSet(NamedTuple):
    areas: list[Area]
    changes: list[Change]  # parents first
    private: list[Change]  # git's own files and temporary ones: for `resume` and `shell`, never for the host
    git: list[History]

    def save(self, folder: Path) -> None:
        write_json(folder / "changes.json", {**self._asdict(), "git": [each.to_stored() for each in self.git]})

    def name(self, change: Change) -> str:
        """Relative in the first workspace, and absolute in a second."""
        return f"{self.areas[change.area].path}/{change.path}" if change.area else change.path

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

    histories = [history.from_stored(row) for row in data["git"]]
    return ChangeSet(areas_from(data["areas"]), changes(data["changes"]), changes(data["private"]), histories)
