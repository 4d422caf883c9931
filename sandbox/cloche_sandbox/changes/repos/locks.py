"""Takes and waits for git's lock files. A lock that is taken here names its run, so that it is known after a kill."""

import os
import time
from pathlib import Path

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.repository import read_small

LOCK_SECONDS = 2  # an editor's `git status` holds the index's lock for a moment


def wait_until_free(lock: str) -> None:
    """Waits a moment for another git to give up a lock, and raises ClocheError if it does not."""
    deadline = time.monotonic() + LOCK_SECONDS
    while os.path.lexists(lock):
        if time.monotonic() > deadline:
            raise _in_use(lock)
        time.sleep(0.02)


def take(lock: str, owner: str) -> None:
    """Takes a lock for the run `owner`, and raises ClocheError if git holds it."""
    wait_until_free(lock)
    try:
        with open(lock, "x") as file:
            file.write(_mark(owner))
    except FileExistsError:
        raise _in_use(lock) from None


def is_held_by(lock: str, owner: str) -> bool:
    """Tells whether a lock was taken for this run."""
    return read_small(Path(lock)) == _mark(owner)


def _mark(owner: str) -> str:
    return f"cloche is applying or undoing run {owner}\n"


def _in_use(lock: str) -> ClocheError:
    return ClocheError(
        f"{lock} exists, so git is at work there. Try again when it has ended; if none is running, remove that file."
    )
