"""The git work of steps: optional outside a repository, unless a step says otherwise."""

from __future__ import annotations

import os

from cloche_runner.shared.checkouts import git_top
from cloche_runner.shared.errors import StepError
from cloche_runner.system import channel, event_loop, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.system.environment import Variables

TIMEOUT_SECONDS = 600


async def git(environment: Variables, directory: str, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """What git printed, or None if it failed or is not installed."""
    if not (program := processes.which("git", environment)):
        return None
    process = processes.Process([program, *arguments], environment, directory, stdin=stdin)
    code = await process.wait(event_loop.now() + TIMEOUT_SECONDS, event_loop.Future())
    if process.truncated:
        raise StepError("git lists too many changed files to stage them; ignore some, or set auto_stage: false")
    return bytes(process.stdout) if code == 0 else None


async def dirty_paths(environment: Variables, directory: str) -> dict[bytes, object]:
    """Each modified, deleted or untracked path, with enough of its state to tell whether it changes again."""
    if not (top := git_top(os.path.realpath(directory))):
        return {}
    listing = await git(environment, top, "ls-files", "-z", "--modified", "--others", "--exclude-standard") or b""
    paths: dict[bytes, object] = {}
    for path in listing.split(b"\0"):
        if path and not path.endswith(b"/"):  # a nested repository or worktree
            try:
                info = os.lstat(os.path.join(os.fsencode(top), path))
                paths[path] = (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
            except OSError:
                paths[path] = "gone"
    return paths


async def stage_since(before: dict[bytes, object], environment: Variables, directory: str) -> None:
    """Stage what one step changed, and none of the user's other work."""
    if not (top := git_top(os.path.realpath(directory))):
        channel.note(f"[skip] not a git repo at {directory}; skipping auto-stage")
        return
    after = await dirty_paths(environment, directory)
    if changed := [path for path, state in after.items() if before.get(path) != state]:
        await git(environment, top, "update-index", "--add", "--remove", "-z", "--stdin", stdin=b"\0".join(changed))
