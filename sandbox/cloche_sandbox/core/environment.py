"""Reads the caller's variables."""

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


def find_program(name: str, environ: Mapping[str, str]) -> str | None:
    """The program that the caller's shell would run."""
    return shutil.which(name, path=environ.get("PATH", ""))
