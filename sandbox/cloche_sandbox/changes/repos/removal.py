"""Removes one of the user's linked worktrees that the run removed or moved, in a way that `undo` can reverse."""

import os
from pathlib import Path

from cloche_sandbox.changes.model.history import Checkout, FileMove
from cloche_sandbox.changes.repos import reading
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository


def why_it_stays(checkout: Checkout, worktree: Repository, git: Git) -> str:
    """Says what removing the worktree now would lose, if anything."""
    ask = reading.on_host(worktree, git)
    index = reading.index(ask)
    if index is None or index.digest() != checkout.removed_index or reading.head(ask) != checkout.head.old:
        return "you have worked in it since"
    if os.path.lexists(f"{worktree.git_dir}/modules"):
        return "it holds the repositories of submodules"
    if any(os.path.lexists(f"{worktree.git_dir}/{name}") for name in ("locked", "index.lock")):
        return "it is locked"
    return ""


def files(worktree: Repository, owner: Repository) -> dict[str, FileMove]:
    """Returns the removal of its `.git` and its git directory, by path from that of a checkout that stays."""
    paths = [Path(worktree.top, ".git"), *sorted(Path(worktree.git_dir).rglob("*"))]
    texts = {os.path.relpath(path, owner.git_dir): reading.read_state(str(path)) for path in paths}
    return {name: FileMove(text, None) for name, text in texts.items() if text is not None}
