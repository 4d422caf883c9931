"""Which of this machine's directories a run gets, and in what role. Only the operator's choices count."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from cloche_policy import folders
from cloche_runner.shared.checkouts import git_top
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.repository import Repository, repository_at
from cloche_sandbox.workspace.places import can_be_workspace

if TYPE_CHECKING:
    from cloche_policy.model import Policy

SCRATCH = "/workspace"
RESULTS = "/.cloche/results"
ARTIFACTS = "artifacts"  # in RESULTS, and in a run's record
PROGRAMS = "/.cloche/bin"  # first on PATH


class Area(NamedTuple):
    """A directory in the sandbox.

    workspace: its changes can be applied. git: a checkout's git directory, where that lies elsewhere.
    results: temporary files and artifacts. mount: only read.
    """

    path: str
    role: Literal["workspace", "git", "results", "mount"]
    source: str | None  # None: it starts empty
    repository: Repository | None = None


class Workspace(NamedTuple):
    directory: str  # where steps start
    areas: list[Area]
    notes: list[str]

    @property
    def main(self) -> Area:
        """The area in which steps start."""
        return self.areas[0]

    def sources(self) -> list[str]:
        """The directories of this machine that the run's changes are for."""
        return [area.source for area in self.areas if area.role == "workspace" and area.source]


def own_folders(environ: Mapping[str, str]) -> list[str]:
    kinds = (folders.state_folder, folders.cache_folder, folders.config_folder)
    return [os.path.realpath(folder(environ)) for folder in kinds]


def _areas(directory: Path, environ: Mapping[str, str]) -> list[Area]:
    found = git_top(str(directory))
    top = Path(found) if found else None
    if top is None or not can_be_workspace(top, environ):
        return [Area(str(directory), "workspace", str(directory))]
    repository = repository_at(top)
    areas = [Area(str(top), "workspace", str(top), repository)]
    if repository and not Path(repository.common_dir).is_relative_to(top):
        areas.append(Area(repository.common_dir, "git", repository.common_dir))
    return areas


def locate(directory: Path, repo_path: str | None, policy: "Policy", environ: Mapping[str, str]) -> Workspace:
    """`repo_path` is given only if it came from the operator."""
    notes = []
    if policy.workspace.scratch or not can_be_workspace(directory, environ):
        if not policy.workspace.scratch:
            notes.append(f"{directory} is never a workspace, so the run starts in an empty directory, {SCRATCH}.")
        start, areas = SCRATCH, [Area(SCRATCH, "workspace", None)]
    else:
        start, areas = str(directory), _areas(directory, environ)
        if areas[0].repository is None and os.path.isfile(f"{areas[0].path}/.git"):
            notes.append(f"{areas[0].path}/.git names a git directory that does not point back, so it is left out.")
    second = directory / (repo_path or ".")
    if repo_path and "\0" not in repo_path and os.path.isdir(second) and (areas[0].source or repo_path[0] == "/"):
        second = outside_links(second, areas)
        if not can_be_workspace(second, environ):
            notes.append(f"repo_path {second} is never a workspace, so steps cannot see it.")
        else:
            areas += _areas(second, environ)
    return Workspace(start, [*_outermost(areas), Area(RESULTS, "results", None)], notes)


def _outermost(areas: list[Area]) -> list[Area]:
    """An area inside another is simply part of it."""
    outer = [
        max((o for o in areas if Path(area.path).is_relative_to(o.path)), key=lambda o: -len(o.path)) for area in areas
    ]
    return list({area.path: area for area in outer}.values())


def holder(path: Path | str, areas: list[Area]) -> Area | None:
    return next((area for area in areas if area.source and Path(path).is_relative_to(area.source)), None)


def outside_links(path: Path, areas: list[Area]) -> Path:
    """The real path. It is refused if a link that the workspace ships decides where that is."""
    real = Path(os.path.realpath(path))
    for part in (path, *path.parents):
        if part.is_symlink() and holder(os.path.realpath(part.parent), areas) and not holder(real, areas):
            raise ClocheError(f"{part} is a link out of the workspace; name {real} itself if steps should have it.")
    return real


def amplihack_home(workspace: Workspace, environ: Mapping[str, str]) -> str:
    if named := environ.get("AMPLIHACK_HOME"):
        return os.path.abspath(named)
    start = Path(workspace.directory)
    inside = [path for path in (start, *start.parents) if holder(path, workspace.areas)]
    holding = (path for path in inside if os.path.isdir(path / "amplifier-bundle"))
    return str(next(holding, folders.home(environ) / ".amplihack"))
