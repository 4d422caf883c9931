"""Whoever called Cloche. Nothing below the API reads the process's own variables or directory."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared.errors import ClocheError

Say = Callable[[str], None]


def _say_nothing(_text: str) -> None:
    """For a caller that has no way to show a line."""


class Caller(NamedTuple):
    """The variables and the current directory that one call goes by."""

    environ: Mapping[str, str]
    cwd: Path
    warn: Say = _say_nothing  # gets lines about other runs, such as one that died and cannot be cleared up

    @staticmethod
    def here(warn: Say = _say_nothing) -> "Caller":
        """This process, as it stands now."""
        try:
            cwd = Path.cwd()
        except FileNotFoundError:  # it has been removed, which matters only to a call that needs it
            cwd = Path()
        return Caller(dict(os.environ), cwd, warn)

    def absolute(self, path: str | os.PathLike[str]) -> str:
        return os.path.abspath(self.cwd / path)

    def real(self, path: str | os.PathLike[str]) -> str:
        """The absolute path, with links followed."""
        return os.path.realpath(self.cwd / path)

    def directory(self, working_dir: str | os.PathLike[str]) -> Path:
        """The real path of a working directory. Raises ClocheError if it is not there."""
        try:
            directory = Path(self.real(working_dir))
        except FileNotFoundError:
            raise ClocheError("the current directory no longer exists; change to another") from None
        if not directory.is_dir():
            named = directory if working_dir == "." else working_dir
            raise ClocheError(f"The working directory does not exist: {named}")
        return directory

    def find_program(self, name: str) -> str | None:
        """The absolute path of the program that the caller's shell would run for a name or a path."""
        import shutil

        if "/" in name:
            return shutil.which(os.path.join(self.cwd, name))
        path = self.environ.get("PATH", "")
        folders = [os.path.join(self.cwd, folder) for folder in path.split(os.pathsep)] if path else []
        return shutil.which(name, path=os.pathsep.join(folders))

    def __repr__(self) -> str:
        return f"Caller(cwd={str(self.cwd)!r})"  # the variables may hold secrets
