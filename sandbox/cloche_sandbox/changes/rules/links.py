"""Tells which symbolic links lead out of a workspace."""

import os
import re
from collections.abc import Callable, Container

from cloche_sandbox.changes.model.plain_paths import is_git_path

_LEADING_DOTS = r"\A(?:\.\.?(?:/+|$))*"  # every `./` and `../` at the start of a target
_PYTHON = re.compile(r"/bin/(?:python|pypy)[0-9.]*t?\Z")  # as in `/bin/python3.13t`
_MAX_LINKS = 41  # Linux follows no more than 40 on one path


def link_leaves(path: str, target: str) -> bool:
    """Tells whether the link at a relative path points out of its tree, or into `.git`.

    A `..` after a name may follow another link, so it counts as leaving.
    """
    if target.startswith("/") or ".." in re.sub(_LEADING_DOTS, "", target).split("/"):
        return True
    resolved = os.path.normpath(os.path.join(os.path.dirname(path), target))
    return f"{resolved}/".startswith("../") or is_git_path(resolved)


def chain_leaves(root: str, path: str, target: str, target_of: Callable[[str], str], made: Container[str]) -> bool:
    """Tells whether the link at an absolute path leads out of `root`, by itself or through other links.

    `target_of` reads the link that will be at a path, or gives nothing. `made` has the paths that will be written.
    """
    rest: list[str] = []  # the names that follow the link on the way that is being walked
    for _ in range(_MAX_LINKS):
        if link_leaves(path.removeprefix(f"{root}/"), target):
            return True
        reached = os.path.normpath(os.path.join(os.path.dirname(path), target, *rest)).removeprefix(root)
        # Walk down from the root, as far as the next link.
        rest = [name for name in reached.split("/") if name]
        path = root
        target = ""
        while rest and not target:
            path = f"{path}/{rest.pop(0)}"
            target = target_of(path)
        if not target or is_interpreter(path, target, made):
            return is_git_path(reached)
    return False  # a loop, which leads nowhere


def is_interpreter(path: str, target: str, made: Container[str]) -> bool:
    """Tells whether a link is a virtual environment's Python, which has to lead out of the tree."""
    if not _PYTHON.search(path) or not _PYTHON.search(target):
        return False
    if not target.startswith("/") or "/../" in target:
        return False
    settings = f"{os.path.dirname(os.path.dirname(path))}/pyvenv.cfg"
    is_program = not os.path.exists(target) or (os.path.isfile(target) and os.access(target, os.X_OK))
    return is_program and (settings in made or os.path.isfile(settings))
