"""Reads the operator's `hide` and `show` patterns for one tree, where they are written as paths of this machine."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase


def within(root: str, patterns: Iterable[str]) -> tuple[str, ...]:
    """The patterns for the tree at `root`. One that starts with a slash also keeps git's meaning: from the top."""
    found = []
    for pattern in patterns:
        if pattern.startswith("~/"):
            found += _from_top(root, os.path.expanduser(pattern), may_be_above=True)
            continue
        found.append(pattern)
        # In a workspace at `/app` that has an `app` of its own, `/app` is that one.
        if re.match(r"/[^/*?\[]+(?:/|$)", pattern) and not os.path.lexists(root + pattern):
            found += _from_top(root, pattern, may_be_above=False)
    return tuple(found)


def has_wildcard(pattern: str) -> bool:
    return bool(re.search(r"[*?\[]", pattern))


def _from_top(root: str, pattern: str, *, may_be_above: bool) -> list[str]:
    """What is left of an absolute pattern below `root`, a real path, whatever links the pattern goes through."""
    top = root.split("/")[1:]
    folder, name = os.path.split(os.path.normpath(pattern))
    found = _below(top, os.path.join(os.path.realpath(folder), name).split("/")[1:], may_be_above)
    return found or _below(top, os.path.realpath(pattern).split("/")[1:], may_be_above)


def _below(top: list[str], parts: list[str], may_be_above: bool) -> list[str]:
    for index, name in enumerate(top):
        if index == len(parts):
            return ["/*"] if may_be_above else []
        if parts[index] == "**":
            return ["/" + "/".join(parts[index:])]
        if name != parts[index] and not fnmatchcase(name, parts[index]):
            return []
    return ["/" + ("/".join(parts[len(top) :]) or "*")]
