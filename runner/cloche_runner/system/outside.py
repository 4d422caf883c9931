"""Finds the work that steps left outside the areas, which goes when the sandbox does."""

from __future__ import annotations

import os
import stat

from cloche_runner.shared import file_tree

MAX_NAMED = 100
_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
_TOOLS_IN_HOME = ("go", "snap", "node_modules", "nltk_data")
_TEMPORARY_WORDS = ("tmp", "temp", "cache", "pytest-of-", "hsperfdata", "go-build", ".lock", ".pid", ".log")


class Outside:
    """Remembers what was in HOME, and beside or above each area, before the first step."""

    def __init__(self, roots: list[str], home: str) -> None:
        self._roots = roots
        self._home = home
        folders = {home}
        for root in roots:
            folders.update(_folders_above(root))
        self._names_before = {folder: set(_names(folder)) for folder in folders}

    def written(self) -> list[str]:
        """Returns git worktrees wherever they are, and then what is new in the remembered folders."""
        candidates = []
        for root in self._roots:
            candidates += _worktrees(root)
        candidates += self._new_paths()
        lost = [path for path in dict.fromkeys(candidates) if not self._is_in_area(path) and _holds_a_file(path)]
        return lost[:MAX_NAMED]

    def _new_paths(self) -> list[str]:
        paths = []
        for folder, before in sorted(self._names_before.items()):
            for name in sorted(_names(folder)):
                if name not in before and not self._is_noise(folder, name):
                    paths.append(os.path.join(folder, name))
        return paths

    def _is_in_area(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{root}/") for root in self._roots)

    def _is_noise(self, folder: str, name: str) -> bool:
        """Tells whether it looks like a tool's own file, and not like a step's work."""
        if folder in _TEMPORARY_FOLDERS:
            return name.startswith(".") or any(word in name.lower() for word in _TEMPORARY_WORDS)
        return folder == self._home and (name.startswith(".") or name in _TOOLS_IN_HOME)


def _folders_above(root: str) -> list[str]:
    """Returns its parent, and those further up as far as `/` or a temporary folder, which are left out."""
    parent = os.path.dirname(root)
    folders = [parent]
    folder = os.path.dirname(parent)
    while folder not in ("/", *_TEMPORARY_FOLDERS):
        folders.append(folder)
        folder = os.path.dirname(folder)
    return folders


def _worktrees(root: str) -> list[str]:
    tops = []
    for folder in (f"{root}/.git/worktrees", f"{root}/worktrees"):  # a root may itself be a git directory
        for name in _names(folder):
            pointer = _first_line(f"{folder}/{name}/gitdir")
            if pointer.endswith("/.git"):
                tops.append(os.path.dirname(os.path.normpath(os.path.join(folder, name, pointer))))
    return tops


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _first_line(path: str) -> str:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.readline(4096)).rstrip("\n").replace("\0", "")
    except OSError:
        return ""


def _holds_a_file(path: str) -> bool:
    if os.path.islink(path):
        return False
    return os.path.isfile(path) or any(stat.S_ISREG(info.st_mode) for _, info in file_tree.walk(path))
