"""Looks at absolute paths and sets directories' modes, for a transaction and its rollback. No link is followed."""

import os
import stat
from collections.abc import Mapping

from cloche_sandbox.changes.applying.transaction_files import Modes
from cloche_sandbox.changes.model.host_tree import Mark, mark_of


def is_folder(path: str) -> bool:
    """Tells whether a path is a directory, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def mark(path: str) -> Mark | None:
    """Gives the mark of what is at a path, if anything."""
    try:
        return mark_of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def set_mode(folder: str, mode: int) -> None:
    """Sets a directory's mode, unless it is gone or a link leads to it."""
    if is_folder(folder) and os.path.realpath(folder) == folder and stat.S_IMODE(os.lstat(folder).st_mode) != mode:
        os.chmod(folder, mode)


def open_up(modes: Mapping[str, Modes]) -> None:
    """Gives the owner full access to each of these directories, outermost first."""
    for folder in sorted(modes):
        if is_folder(folder):
            set_mode(folder, stat.S_IMODE(os.lstat(folder).st_mode) | stat.S_IRWXU)


def set_modes(modes: Mapping[str, int | None]) -> None:
    """Sets each directory's mode, innermost first, since a mode may close the way to what is below."""
    for folder in sorted(modes, reverse=True):
        if (mode := modes[folder]) is not None:
            set_mode(folder, mode)
