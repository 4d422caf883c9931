"""Stages in git what a step has changed. Outside a repository it does nothing."""

from __future__ import annotations

import os

from cloche_runner.shared.checkouts import git_top
from cloche_runner.shared.errors import StepError
from cloche_runner.system import channel, processes, scheduler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.system.processes import Variables

TIMEOUT_SECONDS = 600


async def dirty_paths(environment: Variables, directory: str) -> dict[bytes, object]:
    """Returns each modified, deleted or untracked path, with enough of its status to tell whether it changes again."""
    top = git_top(os.path.realpath(directory))
    if not top:
        return {}
    listing = await _git(environment, top, "ls-files", "-z", "--modified", "--others", "--exclude-standard")
    paths = {}
    for path in listing.split(b"\0"):
        is_nested_checkout = path.endswith(b"/")
        if path and not is_nested_checkout:
            paths[path] = _signature(os.path.join(os.fsencode(top), path))
    return paths


async def stage_since(before: dict[bytes, object], environment: Variables, directory: str) -> None:
    """Stages what has changed since `dirty_paths` gave `before`, and none of the user's other work."""
    top = git_top(os.path.realpath(directory))
    if not top:
        channel.note(f"[skip] not a git repo at {directory}; skipping auto-stage")
        return
    after = await dirty_paths(environment, directory)
    changed = [path for path, signature in after.items() if before.get(path) != signature]
    if changed:
        await _git(environment, top, "update-index", "--add", "--remove", "-z", "--stdin", stdin=b"\0".join(changed))


def _signature(path: bytes) -> object:
    try:
        info = os.lstat(path)
    except OSError:
        return "gone"
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


async def _git(environment: Variables, directory: str, *arguments: str, stdin: bytes = b"") -> bytes:
    """Returns what git printed, or nothing if it failed or is not installed."""
    program = processes.which("git", environment)
    if not program:
        return b""
    git = processes.Subprocess([program, *arguments], environment, directory, stdin=stdin)
    code = await git.wait(scheduler.now() + TIMEOUT_SECONDS, stopped=scheduler.Future())
    if git.truncated:
        raise StepError("git lists too many changed files to stage them; ignore some, or set auto_stage: false")
    return bytes(git.stdout) if code == 0 else b""
