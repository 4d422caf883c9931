"""The forms of argument that the API takes."""

import os
from collections.abc import Sequence

PathArgument = str | os.PathLike[str]


def several(names: Sequence[str]) -> tuple[str, ...]:
    """A lone text is one name, and not one for each letter."""
    return (names,) if isinstance(names, str) else tuple(map(str, names))
