"""Folders in Cloche's cache that are built once, and then shared by runs."""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cloche_runner.shared import file_tree

UNUSED_SECONDS = 30 * 86400


def short_digest(key: object) -> str:
    """A name for something that is built from `key`."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]


@contextmanager
def exclusive(cache: Path, name: str) -> Iterator[None]:
    """Waits until no other command holds the lock of this name."""
    cache.mkdir(0o700, parents=True, exist_ok=True)
    with (cache / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached_folder(cache: Path, kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for this key. It appears whole or not at all."""
    folder = cache / f"{kind}-{short_digest(key)}"
    try:
        os.utime(folder)
    except FileNotFoundError:
        with exclusive(cache, "folders.lock"):
            if not folder.is_dir():
                _remove_unused(cache, kind)
                _build_whole(folder, build)
    return folder


def _remove_unused(cache: Path, kind: str) -> None:
    for folder in cache.glob(f"{kind}-*"):
        if folder.stat().st_mtime < time.time() - UNUSED_SECONDS:
            file_tree.remove(str(folder))


def _build_whole(folder: Path, build: Callable[[Path], None]) -> None:
    partial = folder.with_name("partial")
    file_tree.remove(str(partial))
    partial.mkdir()
    build(partial)
    # Whatever the umask, since steps may have another uid.
    partial.chmod(0o755)
    for path, _ in list(file_tree.walk(str(partial))):
        (partial / path).chmod(0o755)
    partial.rename(folder)
