"""Keeps look-ups within the search roots, so that a stranger's recipe or link cannot reach other files."""

import os
from pathlib import Path

from cloche_recipe.places import Places, distinct_paths, git_root

SUFFIXES = (".yaml", ".yml")


class Roots:
    """Judges paths against the directories that look-ups stay within, after following every link."""

    def __init__(self, directories: list[Path], places: Places) -> None:
        home = places.variable("HOME")
        self._home = _real_path(home) if home else None
        self._workspace = self._workspace_of(places)
        # When the run works in the home directory, the links in ~/.amplihack are still the operator's own.
        self._operators_folder: Path | None = None
        if home and self._workspace and self._contains_home(self._workspace):
            self._operators_folder = home / ".amplihack"
        self.directories = directories
        self.real_directories = distinct_paths(self.trusted(each) for each in directories if os.path.isdir(each))

    def trusted(self, directory: Path) -> Path | None:
        """Returns where a root really is, or None if a link in the workspace leads out to it."""
        real = _real_path(directory)
        if real == directory or self._in_workspace(real):
            return real
        if self._operators_folder and directory.is_relative_to(self._operators_folder):
            return real
        if any(self._in_workspace(_real_path(above)) for above in directory.parents):
            return None
        return real

    def covers(self, directory: Path) -> bool:
        """Tells whether a directory is one of the trusted roots."""
        return _real_path(directory) in self.real_directories

    def admit(self, path: Path) -> Path | None:
        """Returns the real path if it names a YAML file within the roots. Whether the file exists is not asked."""
        real = _real_path(path)
        if real is None or real.suffix not in SUFFIXES:
            return None
        if not any(self._root_allows(root, real) for root in self.real_directories):
            return None
        if _real_path(real) != real:  # at a loop of links, `realpath` gives up and leaves the rest unresolved
            return None
        return real

    def _workspace_of(self, places: Places) -> Path | None:
        root = git_root(places.base)
        repository = _real_path(root) if root else None
        # A repository of dotfiles does not make the whole home directory a project.
        if repository and not self._contains_home(repository):
            return repository
        return _real_path(places.base)

    def _contains_home(self, directory: Path) -> bool:
        if _is_filesystem_root(directory):
            return True
        return self._home is not None and self._home.is_relative_to(directory)

    def _in_workspace(self, real: Path | None) -> bool:
        return real is not None and self._workspace is not None and real.is_relative_to(self._workspace)

    def _root_allows(self, root: Path, real: Path) -> bool:
        if not real.is_relative_to(root):
            return False
        if not self._contains_home(root):
            return True
        parts = real.relative_to(root).parts
        if _is_filesystem_root(root):  # running from `/` must not open the whole machine
            return len(parts) == 1
        return not any(part.startswith(".") for part in parts)  # nor running from the home directory its dotfiles


def _is_filesystem_root(directory: Path) -> bool:
    return directory == directory.parent


def _real_path(path: Path) -> Path | None:
    try:
        return Path(os.path.realpath(path))
    except (OSError, ValueError, RecursionError):  # a NUL in the name, or a very long chain of links
        return None
