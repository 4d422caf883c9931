"""How each repository stood when the run began, which tells the run's work from what the user did meanwhile."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared import file_tree
from cloche_sandbox.changes.model.history import Stashed
from cloche_sandbox.changes.repos import old_formats, reading
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository, current_branch, read_small, repository_at
from cloche_sandbox.records.files import read_record, write_record
from cloche_sandbox.records.store import Record
from cloche_sandbox.workspace.areas import Area, holder
from cloche_sandbox.workspace.hiding.scanning import Scan

FOLDER = "git-start"  # in the run's record, for as long as the run may go on


class Start(NamedTuple):
    """Of one checkout."""

    refs: dict[str, str]
    head: str
    stashes: list[Stashed]


def repositories(areas: Sequence[Area], scans: Sequence[Scan]) -> list[Repository]:
    """The checkouts that were there before the run, and whose git directories it can write."""
    workspaces = [(area, scan) for area, scan in zip(areas, scans, strict=True) if area.role == "workspace"]
    tops = [Path(area.path, top) for area, scan in workspaces for top in scan.checkouts]
    writable = [area for area in areas if area.role != "mount"]
    return [found for found in map(repository_at, tops) if found and holder(found.common_dir, writable)]


def current(repository: Repository, git: Git) -> Start | None:
    """None if git cannot read the repository."""
    ask = reading.on_host(repository, git)
    if (refs := reading.refs(ask)) is None:
        return None
    return Start(refs, _head(repository, git), reading.stashes(ask) if "refs/stash" in refs else [])


def _head(repository: Repository, git: Git) -> str:
    """Read from its file where that tells, since every run does this for every submodule before it starts."""
    if branch := current_branch(repository):
        return f"refs/heads/{branch}"
    if commits := reading.object_ids(os.fsencode(read_small(Path(repository.git_dir, "HEAD")))):
        return commits[0]
    return reading.head(reading.on_host(repository, git))


class Starts:
    """A resumed run keeps the start of what it had already written, since its own files then lie over the user's."""

    def __init__(self, record: Record, git: Git) -> None:
        self._folder = record.folder / FOLDER
        self._git = git

    def _file(self, repository: Repository, kind: str) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(repository.git_dir)).hexdigest()[:16]}.{kind}"

    @property
    def are_whole(self) -> bool:
        """Not for a run that began under a release which noted no starts."""
        return (self._folder / "whole").exists()

    def note(self, areas: Sequence[Area], scans: Sequence[Scan], *, is_resumed: bool) -> None:
        """Before any step starts."""
        self._folder.mkdir(exist_ok=True)
        if not is_resumed:
            (self._folder / "whole").touch()
        rewritten = dict(_rewritten(areas, scans))
        for repository in repositories(areas, scans):
            if not (refs := self._file(repository, "json")).exists() and (start := current(repository, self._git)):
                write_record(refs, start)
            if not (copy := self._file(repository, "index")).exists():
                index = f"{repository.git_dir}/index"
                content = rewritten.get(index) or (Path(index).read_bytes() if os.path.isfile(index) else b"")
                copy.write_bytes(content)

    def of(self, repository: Repository) -> Start | None:
        if not (file := self._file(repository, "json")).exists():
            return None
        return read_record(file, Start, old_formats.start)

    def index_of(self, repository: Repository) -> reading.Index | None:
        if not (copy := self._file(repository, "index")).exists():
            return None
        if not copy.stat().st_size:
            return reading.Index()
        return reading.index(reading.on_host(repository, self._git, {"GIT_INDEX_FILE": str(copy)}))

    def forget(self, repository: Repository, *, refs: bool, index: bool) -> None:
        """What the run did not write is noted afresh if it is resumed."""
        for kind in (kind for kind, wanted in (("json", refs), ("index", index)) if wanted):
            with suppress(FileNotFoundError):
                self._file(repository, kind).unlink()

    def forget_all(self) -> None:
        for file in self._folder.glob("*.*"):
            file.unlink()

    def remove(self) -> None:
        file_tree.remove(str(self._folder))


def _rewritten(areas: Sequence[Area], scans: Sequence[Scan]) -> Iterator[tuple[str, bytes]]:
    """The files that went in changed, as an index does when a tracked file is hidden."""
    for area, scan in zip(areas, scans, strict=True):
        for path, content in scan.rewritten.items():
            yield f"{area.path}/{path}", content
