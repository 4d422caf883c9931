"""Finds a checkout's git directories by reading files, without running git."""

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple


class Repository(NamedTuple):
    top: str
    git_dir: str
    common_dir: str


def read_small(path: Path) -> str:
    """A short regular file's text, or nothing. A link is not followed, and a FIFO does not block."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.read(1 << 20)) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else ""
    except OSError:
        return ""


def repository_at(top: Path) -> Repository | None:
    """A git directory elsewhere counts only if it points back at this checkout."""
    marker = top / ".git"
    if marker.is_symlink():
        return None
    if marker.is_dir():
        own = (marker / "HEAD").is_file() and not os.path.lexists(marker / "commondir")
        return Repository(str(top), str(marker), str(marker)) if own else None
    if not (pointer := read_small(marker)).startswith("gitdir: ") or "\0" in pointer:
        return None
    git_dir = Path(os.path.realpath(top / pointer[8:].rstrip("\r\n")))
    if git_dir.is_relative_to(top):
        return None
    back = read_small(git_dir / "gitdir").rstrip("\r\n")
    if back and git_dir.parent.name == "worktrees" and os.path.realpath(git_dir / back) == str(marker):
        return Repository(str(top), str(git_dir), str(git_dir.parents[1]))
    worktree = re.search(r'(?m)^\s*worktree = "?(.*?)"?$', read_small(git_dir / "config"))
    if worktree and os.path.realpath(git_dir / worktree[1]) == str(top):
        return Repository(str(top), str(git_dir), str(git_dir))
    return None


def current_branch(repository: Repository) -> str | None:
    """None if HEAD is detached, or if only git can tell."""
    head = read_small(Path(repository.git_dir, "HEAD")).strip()
    return head[16:1040] if head.startswith("ref: refs/heads/") and not head.endswith("/.invalid") else None
