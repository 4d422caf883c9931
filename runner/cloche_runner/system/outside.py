"""Finds the work that steps left outside the workspaces, which goes when the container does."""

from __future__ import annotations

import os
import stat

from cloche_runner.shared import file_tree

MAX_NAMED = 100
_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
_TOOLS_IN_HOME = ("go", "snap", "node_modules", "nltk_data")
_TEMPORARY_WORDS = ("tmp", "temp", "cache", "pytest-of-", "hsperfdata", "go-build", ".lock", ".pid", ".log")


class Outside:
    """Made before the first step, to know what was there already."""

    def __init__(self, roots: list[str], home: str) -> None:
        self.roots, self.home = roots, home
        folders = {home}
        for root in roots:
            folder = os.path.dirname(root)
            folders.add(folder)
            while (folder := os.path.dirname(folder)) not in ("/", *_TEMPORARY_FOLDERS):
                folders.add(folder)
        self.before = {folder: set(_names(folder)) for folder in folders}

    def written(self) -> list[str]:
        """Worktrees wherever they are, and then what is new in HOME, or beside or above a workspace."""
        new = [
            os.path.join(folder, name)
            for folder, before in sorted(self.before.items())
            for name in sorted(_names(folder))
            if name not in before and not self._is_noise(folder, name)
        ]
        found = dict.fromkeys([*self._worktrees(), *new])
        return [path for path in found if not self._is_kept(path) and _holds_a_file(path)][:MAX_NAMED]

    def _is_kept(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{root}/") for root in self.roots)

    def _is_noise(self, folder: str, name: str) -> bool:
        if folder in _TEMPORARY_FOLDERS:
            return name.startswith(".") or any(word in name.lower() for word in _TEMPORARY_WORDS)
        return folder == self.home and (name.startswith(".") or name in _TOOLS_IN_HOME)

    def _worktrees(self) -> list[str]:
        tops = []
        for root in self.roots:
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
