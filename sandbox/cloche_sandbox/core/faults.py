"""Puts the faults of this machine into words: the cause, the place, and what to try."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cloche_policy import folders
from cloche_runner.shared.errors import ClocheError

_ADVICE = {
    errno.ENOSPC: "Free some space there",
    errno.EDQUOT: "Free some space there",
    errno.EROFS: "Make it writable",
    errno.EACCES: "Check its owner and mode",
    errno.EPERM: "Check its owner and mode",
    errno.ENOTDIR: "Remove the file that stands in the way",
    errno.EEXIST: "Remove the file that stands in the way",
    errno.EFBIG: "Raise `ulimit -f`",
    errno.EMFILE: "Raise `ulimit -n`",
}


class _OwnFolder(NamedTuple):
    path: Path
    contents: str
    variable: str  # which moves it


def describe(error: ClocheError | OSError, environ: Mapping[str, str]) -> str:
    """Words an error as a sentence for the user. `environ` tells which folders are Cloche's own."""
    if isinstance(error, ClocheError):
        return str(error)
    cause = error.strerror or str(error)
    advice = _ADVICE.get(error.errno or 0, "Mend that")
    if not isinstance(error.filename, str | bytes | os.PathLike):
        return f"{cause}. {advice.removesuffix(' there')}, and try again."
    path = Path(os.fsdecode(error.filename))
    for folder in _own_folders(environ):
        if _concerns(path, folder.path):
            where = f"Cloche keeps its {folder.contents} in {folder.path}"
            return f"{cause}: {path}. {where}. {advice}, or set {folder.variable} to another directory."
    return f"{cause}: {path}. {advice}, and try again."


def _own_folders(environ: Mapping[str, str]) -> list[_OwnFolder]:
    return [
        _OwnFolder(folders.state_folder(environ), "run records", "XDG_STATE_HOME"),
        _OwnFolder(folders.cache_folder(environ), "cache", "XDG_CACHE_HOME"),
    ]


def _concerns(path: Path, folder: Path) -> bool:
    """Tells whether a path is in the folder, or should be a directory on the way to it and is not."""
    real_path = Path(os.path.realpath(path))
    real_folder = Path(os.path.realpath(folder))
    if real_path.is_relative_to(real_folder):
        return True
    return real_folder.is_relative_to(real_path) and not path.is_dir()


@contextmanager
def explained(environ: Mapping[str, str], place: str | Path | None = None) -> Iterator[None]:
    """Raises ClocheError for an OSError. A failed write names no file, so `place` says where the work was."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or place
        raise ClocheError(describe(error, environ)) from None
