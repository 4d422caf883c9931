"""Finds the definitions of the agents that steps name.

A link that leaves its root, or leads out of the workspace to one, is passed over.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from cloche_recipe import yaml_text
from cloche_recipe.places import Places, distinct_paths
from cloche_recipe.search import search_roots
from cloche_runner.shared.errors import ClocheError

MAX_TOTAL_BYTES = 10_000_000

_PROJECT_FOLDERS = (
    ".claude/agents",
    "amplifier-bundle/agents",
    "src/amplihack/amplifier-bundle/agents",
    "src/amplihack/.claude/agents",
)
# `name`, `namespace:name` or `namespace:category:name`. No part can hold a dot or a slash.
_REFERENCE = r"[\w-]{1,100}(?::[\w-]{1,100}){0,2}"


def definitions(references: list[str], places: Places) -> dict[str, str]:
    """Returns the text of each definition that is found, by its reference."""
    roots = _agent_roots(places)
    found: dict[str, str] = {}
    bytes_left = MAX_TOTAL_BYTES
    for reference in references:
        if bytes_left <= 0:
            break
        with suppress(OSError, ClocheError):
            if path := _find_definition(reference, roots):
                text = yaml_text.read(path).decode("utf-8-sig", "replace")
                found[reference] = text.replace("\r\n", "\n").strip()
                bytes_left -= len(found[reference])
    return found


def _agent_roots(places: Places) -> list[Path]:
    folders = [places.variable("HOME", ".amplihack/.claude/agents")]
    folders += [places.base / folder for folder in _PROJECT_FOLDERS]
    amplihack_home = places.variable("AMPLIHACK_HOME") or places.variable("HOME", ".amplihack")
    if amplihack_home:
        folders.append(amplihack_home / "amplifier-bundle/agents")
    roots = search_roots(None, places)
    return distinct_paths(roots.trusted(folder) for folder in folders if folder and os.path.isdir(folder))


def _find_definition(reference: str, roots: list[Path]) -> Path | None:
    candidates = _candidates(reference)
    for root in roots:
        for candidate in candidates:
            if not os.path.isfile(root / candidate):
                continue
            real = Path(os.path.realpath(root / candidate))
            if real.is_relative_to(root) and real.suffix == ".md":
                return real
    return None


def _candidates(reference: str) -> list[str]:
    """Lists the paths below a root that a reference may mean, best first."""
    if not re.fullmatch(_REFERENCE, reference, re.ASCII):
        return []
    *qualifiers, name = reference.split(":")
    folders = []
    match qualifiers:
        case [namespace, category]:
            folders = [f"{namespace}/{category}", category, f"{namespace}/core", f"{namespace}/specialized"]
        case [namespace]:
            folders = [f"{namespace}/core", f"{namespace}/specialized"]
    folders += ["core", "specialized", "."]
    return [f"{folder}/{name}.md" for folder in folders]
