"""Relative paths, with the top of the tree as the empty one, and the operator's patterns for them."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Mapping


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def suffix_of(path: str) -> str:
    """What follows the last dot in a file's name, if it has one."""
    return path.rpartition("/")[2].partition(".")[2].rpartition(".")[2]


def ancestors(path: str) -> list[str]:
    """`a/b/c` gives `a` and `a/b`."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """A pattern with a slash in it matches a whole path; any other matches a name at any depth."""
    by_name: list[str] = []
    by_path: list[str] = []
    for pattern in patterns:
        clean = pattern.rstrip("/")
        forms = map(fnmatch.translate, _forms(clean.removeprefix("./").lstrip("/")))
        (by_path if "/" in clean else by_name).extend(forms)
    name, path = (re.compile("|".join(parts) or "(?!)").match for parts in (by_name, by_path))
    return lambda candidate: bool(name(candidate.rpartition("/")[2]) or path(candidate.lstrip("/")))


def _forms(pattern: str) -> list[str]:
    """The pattern with and without each `**/`, which also stands for no folder at all, as it does for git."""
    before, stars, after = pattern.partition("**/")
    if not stars:
        return [pattern]
    return [before + middle + rest for middle in (stars, "") for rest in _forms(after)]


def matching(listing: Mapping[str, list[str]], patterns: tuple[str, ...]) -> list[str]:
    """The paths that match a pattern."""
    if not patterns:
        return []
    clues = {max(re.split(r"\[.*\]|[*?]", pattern.rstrip("/").rpartition("/")[2]), key=len) for pattern in patterns}
    # A pattern of wildcards alone has no clue, and every name comes after a slash.
    return list(filter(matcher(patterns), containing(listing, {clue.lower() or "/" for clue in clues})))


def containing(listing: Mapping[str, list[str]], clues: Iterable[str]) -> list[str]:
    """The paths whose name, in lower case and after a slash, has one of the clues in it.

    It makes one search per directory, since a call per file costs 30 ms in a tree of 100,000.
    """
    found: list[str] = []
    for folder, names in listing.items():
        joined = "/".join(["", *names]).lower()
        if places := [place for clue in clues if clue in joined for place in places_of(clue, joined)]:
            # The slashes up to a place tell which name it is in.
            found += [join(folder, names[n]) for n in {joined.count("/", 0, place + 1) - 1 for place in places}]
    return found


def places_of(word: str, text: str) -> Iterator[int]:
    place = text.find(word)
    while place >= 0:
        yield place
        place = text.find(word, place + 1)
