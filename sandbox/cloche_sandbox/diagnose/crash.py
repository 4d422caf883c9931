"""The log of an error that Cloche did not expect, for a bug report."""

import os
import platform
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from cloche_policy.folders import state_folder
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.clock import timestamp

FOLDER = "crashes"  # in the state folder
MAX_KEPT = 20


def report_crash(error: BaseException, command: str, caller: Caller) -> str:
    """Writes the log, and returns one line that names it. `command` is the command's words, without its arguments."""
    summary = f"Error: Cloche failed unexpectedly ({type(error).__name__})."
    text = "\n".join([f"time: {timestamp()}", f"command: {command}", *_versions(), "", *_trace(error)]) + "\n"
    for folder in (state_folder(caller.environ) / FOLDER, Path(tempfile.gettempdir())):
        with suppress(OSError):
            return f"{summary} This is a bug; please report it with {_write(text, folder)}"
    return f"{summary} This is a bug, and no log of it could be written; --debug prints the trace."


def _versions() -> Iterator[str]:
    yield f"python: {' '.join(sys.version.split())}"
    yield f"system: {platform.platform()}"
    with suppress(metadata.PackageNotFoundError):
        yield f"cloche: {metadata.version('cloche')}"
        for requirement in metadata.requires("cloche") or ():
            name = re.split(r"[^\w.-]", requirement)[0]
            with suppress(metadata.PackageNotFoundError):
                yield f"{name}: {metadata.version(name)}"


def _trace(error: BaseException) -> Sequence[str]:
    """Where each error of the chain was raised. Their messages are left out, since one may quote a secret."""
    lines: list[str] = []
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(cause)
        lines.append(f"{type(cause).__module__}.{type(cause).__qualname__}, raised at:")
        lines += [frame.rstrip() for frame in traceback.format_tb(cause.__traceback__)]
        cause = cause.__cause__ or cause.__context__
    return lines


def _write(text: str, folder: Path) -> str:
    """Writes a new file that only the user can read, and returns its path."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.name == FOLDER:
        for old in sorted(folder.iterdir())[: 1 - MAX_KEPT]:
            old.unlink()
    prefix = f"cloche-crash-{timestamp(seconds_only=True).replace(':', '')}-"
    descriptor, path = tempfile.mkstemp(".log", prefix, folder)
    with os.fdopen(descriptor, "w", errors="backslashreplace") as file:
        file.write(text)
    return path
