"""The forms of argument that the API takes."""

import os
from collections.abc import Sequence
from pathlib import Path

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.caller import Caller

PathArgument = str | os.PathLike[str]


def several(names: Sequence[str]) -> tuple[str, ...]:
    """A lone text is one name, and not one for each letter."""
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def caller_or_here(given: Caller | None) -> Caller:
    """The caller that a program gave, once it is checked, or else this process."""
    if given is None:
        return Caller.here()
    is_removed = given.cwd == Path()  # as `Caller.here` gives a current directory that is gone
    if not is_removed and not os.path.isabs(given.cwd):
        raise ClocheError(f"The caller's cwd must be an absolute path, and {given.cwd} is not.")
    for name, value in given.environ.items():
        if not isinstance(value, str):
            raise ClocheError(f"The caller's variables must be text, and {name} is not.")
    return given._replace(cwd=Path(given.cwd))
