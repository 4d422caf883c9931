"""Finds where a git checkout begins."""

import os


def git_top(directory: str) -> str | None:
    """Returns the nearest directory at or above this absolute one that holds `.git`, if there is one."""
    while not os.path.lexists(os.path.join(directory, ".git")):
        parent = os.path.dirname(directory)
        if parent == directory:
            return None
        directory = parent
    return directory
