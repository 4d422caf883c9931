"""Reads the caller's variables."""

import os
import shutil
from collections.abc import Mapping

from cloche_runner.shared.errors import ClocheError


def whole_number(environ: Mapping[str, str], name: str, default: int) -> int:
    """The number that a variable holds, or `default` if it is not set."""
    text = environ.get(name, "").strip()
    if not text:
        return default
    if not text.isdecimal() or len(text) > 15:
        raise ClocheError(f"${name} must be a whole number, not '{text[:40]}'")
    return int(text)


def installed_program(name: str, environ: Mapping[str, str]) -> str | None:
    """A program on PATH, whatever the current directory is. `Caller.find_program` is the one that a shell would run."""
    folders = [folder for folder in environ.get("PATH", "").split(os.pathsep) if os.path.isabs(folder)]
    return shutil.which(name, path=os.pathsep.join(folders))
