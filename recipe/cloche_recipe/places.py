"""Holds the directories and variables that every look-up starts from, so that none reads the process's own."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared.checkouts import git_top


class Places(NamedTuple):
    """Says where the operator stands and where the run works."""

    cwd: Path
    run_dir: Path
    environ: Mapping[str, str]
    extra_dirs: tuple[Path, ...] = ()  # searched before the search path, first to last
    dialect: str | None = None  # of the recipe that is asked for; guessed if None

    def absolute(self, path: Path | str) -> Path:
        """Makes a path absolute, from the operator's directory."""
        joined = self.cwd / path
        if ".." in joined.parent.parts:  # tidying `link/..` by its text would name another place
            return Path(os.path.realpath(joined.parent), joined.name)
        return joined

    def variable(self, name: str, below: str = "") -> Path | None:
        """Returns the directory that a variable names, or one below it. It is None if the variable is empty."""
        value = self.environ.get(name)
        if not value:
            return None
        return self.absolute(value) / below

    @property
    def base(self) -> Path:
        """Returns the run's directory as an absolute path."""
        directory = self.cwd / self.run_dir
        if ".." in directory.parts:
            return Path(os.path.realpath(directory))
        return directory


def git_root(directory: Path) -> Path | None:
    """Finds the nearest directory at or above this one that holds `.git`."""
    top = git_top(os.path.abspath(directory))
    return Path(top) if top else None


def distinct_paths(paths: Iterable[Path | None]) -> list[Path]:
    """Drops each None and each repeat, and keeps the order."""
    return list(dict.fromkeys(path for path in paths if path))
