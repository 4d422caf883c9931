"""Notes how each repository stood when a run began, which tells the run's work from what the user did meanwhile."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared import file_tree
from cloche_sandbox.changes.model.history import Stashed
from cloche_sandbox.changes.repos import old_formats, reading
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository, current_branch, read_small, repository_at
from cloche_sandbox.records.files import read_record, write_record
from cloche_sandbox.records.store import Record
from cloche_sandbox.workspace.areas import Area, area_holding
from cloche_sandbox.workspace.hiding.scanning import Scan

FOLDER = "git-start"  # in the run's record, for as long as the run may go on


class Start(NamedTuple):
    """Says how one checkout stood."""

    refs: dict[str, str]
    head: str
    stashes: list[Stashed]


def repositories(areas: Sequence[Area], scans: Sequence[Scan]) -> list[Repository]:
    """Returns the checkouts that were there before the run, and whose git directories it can write."""
    writable = [area for area in areas if area.role != "mount"]
    found = []
    for area, scan in zip(areas, scans, strict=True):
        if area.role != "workspace":
            continue
        for top in scan.checkouts:
            repository = repository_at(Path(area.path, top))
            if repository and area_holding(repository.common_dir, writable):
                found.append(repository)
    return found


def current(repository: Repository, git: Git) -> Start | None:
    """Returns how the user's checkout stands now, or None if git cannot read it."""
    ask = reading.on_host(repository, git)
    refs = reading.refs(ask)
    if refs is None:
        return None
    stashes = reading.stashes(ask) if "refs/stash" in refs else []
    return Start(refs, _head(repository, git), stashes)


def _head(repository: Repository, git: Git) -> str:
    """Reads HEAD from its file where that tells, since every run does this for every submodule before it starts."""
    if branch := current_branch(repository):
        return f"refs/heads/{branch}"
    if commits := reading.ids_in(read_small(Path(repository.git_dir, "HEAD"))):
        return commits[0]
    return reading.head(reading.on_host(repository, git))


class Starts:
    """Keeps each checkout's start, and a copy of its index, in the run's record.

    A resumed run keeps the start of what it had already written, since its own files then lie over the user's.
    """

    def __init__(self, record: Record, git: Git) -> None:
        self._folder = record.folder / FOLDER
        self._git = git

    def _file(self, repository: Repository, kind: str) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(repository.git_dir)).hexdigest()[:16]}.{kind}"

    @property
    def are_whole(self) -> bool:
        """Tells whether the starts were noted from the first. A run that began under an earlier release has none."""
        return (self._folder / "whole").exists()

    def note(self, areas: Sequence[Area], scans: Sequence[Scan], *, is_resumed: bool) -> None:
        """Notes each start that is not noted yet. It is called before any step runs."""
        self._folder.mkdir(exist_ok=True)
        if not is_resumed:
            (self._folder / "whole").touch()
        rewritten = dict(_rewritten(areas, scans))
        for repository in repositories(areas, scans):
            self._note_refs(repository)
            self._note_index(repository, rewritten)

    def _note_refs(self, repository: Repository) -> None:
        file = self._file(repository, "json")
        if file.exists():
            return
        if start := current(repository, self._git):
            write_record(file, start)

    def _note_index(self, repository: Repository, rewritten: Mapping[str, bytes]) -> None:
        """Copies the index as the sandbox gets it. The copy is empty if there is none."""
        copy = self._file(repository, "index")
        if copy.exists():
            return
        index = f"{repository.git_dir}/index"
        content = rewritten.get(index, b"")
        if not content and os.path.isfile(index):
            content = Path(index).read_bytes()
        copy.write_bytes(content)

    def of(self, repository: Repository) -> Start | None:
        """Returns a checkout's start, if it was noted."""
        file = self._file(repository, "json")
        if not file.exists():
            return None
        return read_record(file, Start, old_formats.start)

    def index_of(self, repository: Repository) -> reading.Index | None:
        """Returns the index that a checkout began with, if it was noted and git can read it."""
        copy = self._file(repository, "index")
        if not copy.exists():
            return None
        if not copy.stat().st_size:
            return reading.Index()
        return reading.index(reading.on_host(repository, self._git, {"GIT_INDEX_FILE": str(copy)}))

    def forget(self, repository: Repository, *, refs: bool, index: bool) -> None:
        """Forgets the parts of a start that the run did not write, so that they are noted afresh if it is resumed."""
        if refs:
            self._file(repository, "json").unlink(missing_ok=True)
        if index:
            self._file(repository, "index").unlink(missing_ok=True)

    def forget_all(self) -> None:
        """Forgets every start, so that all are noted afresh if the run is resumed."""
        for file in self._folder.glob("*.*"):
            file.unlink()

    def remove(self) -> None:
        """Removes the folder, once the run cannot go on."""
        file_tree.remove(str(self._folder))


def _rewritten(areas: Sequence[Area], scans: Sequence[Scan]) -> Iterator[tuple[str, bytes]]:
    """Yields the files that went in changed, as an index does when a tracked file is hidden."""
    for area, scan in zip(areas, scans, strict=True):
        for path, content in scan.rewritten.items():
            yield f"{area.path}/{path}", content
