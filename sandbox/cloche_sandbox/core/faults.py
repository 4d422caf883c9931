"""Words for the faults of this machine: the cause, the place, and what to try."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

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
_OWN_FOLDERS = (
    (folders.state_folder, "keeps its run records", "XDG_STATE_HOME"),
    (folders.cache_folder, "keeps its cache", "XDG_CACHE_HOME"),
)


def describe(error: ClocheError | OSError, environ: Mapping[str, str]) -> str:
    """An error as a sentence for the user. `environ` tells which folders are Cloche's own."""
    if isinstance(error, ClocheError):
        return str(error)
    cause = error.strerror or str(error)
    advice = _ADVICE.get(error.errno or 0, "Mend that")
    if not isinstance(error.filename, str | bytes | os.PathLike):
        return f"{cause}. {advice.removesuffix(' there')}, and try again."
    path = Path(os.fsdecode(error.filename))
    for locate, use, variable in _OWN_FOLDERS:
        folder = locate(environ)
        real, real_folder = Path(os.path.realpath(path)), Path(os.path.realpath(folder))
        if real.is_relative_to(real_folder) or (real_folder.is_relative_to(real) and not path.is_dir()):
            return f"{cause}: {path}. Cloche {use} in {folder}. {advice}, or set {variable} to another directory."
    return f"{cause}: {path}. {advice}, and try again."


@contextmanager
def explained(environ: Mapping[str, str], place: str | Path | None = None) -> Iterator[None]:
    """Raises ClocheError for an OSError. A failed write names no file, so `place` says where the work was."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or place
        raise ClocheError(describe(error, environ)) from None
