"""Finds agent definitions. A link that leaves its root, or leads out of the workspace to one, is passed over."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cloche_recipe import yaml_text
from cloche_recipe.search import Places, Roots
from cloche_runner.shared.errors import ClocheError

_IN_PROJECT = (
    ".claude/agents",
    "amplifier-bundle/agents",
    "src/amplihack/amplifier-bundle/agents",
    "src/amplihack/.claude/agents",
)
MAX_TOTAL_BYTES = 10_000_000


def _candidates(reference: str) -> Iterator[str]:
    if re.fullmatch(r"[\w-]{1,100}(?::[\w-]{1,100}){0,2}", reference, re.ASCII):
        *above, name = reference.split(":")
        folders = ["/".join(above), above[1]] if len(above) == 2 else []
        folders += [f"{above[0]}/core", f"{above[0]}/specialized"] if above else []
        yield from (f"{folder}/{name}.md" for folder in (*folders, "core", "specialized", "."))


def definitions(references: list[str], places: Places) -> dict[str, str]:
    """The text of each one that is found."""
    bundle = places.variable("AMPLIHACK_HOME") or places.variable("HOME", ".amplihack")
    folders = [
        places.variable("HOME", ".amplihack/.claude/agents"),
        *(places.base / folder for folder in _IN_PROJECT),
        bundle and bundle / "amplifier-bundle/agents",
    ]
    confined = Roots(None, places)
    roots = [real for folder in folders if folder and os.path.isdir(folder) and (real := confined.trusted(folder))]
    found: dict[str, str] = {}
    room = MAX_TOTAL_BYTES
    for reference in references:
        paths = (
            real
            for root in roots
            for candidate in _candidates(reference)
            if os.path.isfile(root / candidate)
            if (real := Path(os.path.realpath(root / candidate))).is_relative_to(root) and real.suffix == ".md"
        )
        with suppress(OSError, ClocheError):
            if room > 0 and (path := next(paths, None)):
                found[reference] = yaml_text.read(path).decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
                room -= len(found[reference])
    return found
