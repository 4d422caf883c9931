"""Relative paths, with the top of the tree as the empty one, and the operator's patterns for them."""

import fnmatch
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate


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

    It searches all the names as one text, since a call per file costs 30 ms in a tree of 100,000.
    """
    folders = [folder for folder, names in listing.items() if names]
    texts = ["/".join(["", *listing[folder]]).lower() for folder in folders]
    starts = [0, *accumulate(map(len, texts))]
    text = "".join(texts)
    found = set()
    for expression in by_first_letter(clues):
        index, counted_to, slashes = -1, 0, 0
        for match in re.finditer(expression, text):
            if match.start() >= starts[index + 1]:
                index = bisect_right(starts, match.start()) - 1
                counted_to, slashes = starts[index], 0
            # The slashes up to a place tell which of the folder's names it is in.
            slashes += text.count("/", counted_to, match.start() + 1)
            counted_to = match.start() + 1
            found.add((index, slashes - 1))
    return [join(folders[index], listing[folders[index]][number]) for index, number in sorted(found)]


def by_first_letter(words: Iterable[str]) -> list[str]:
    """Expressions that find the words, one for each first letter, since a search skips to a known letter quickly."""
    endings = defaultdict(list)
    for word in sorted(words):
        endings[re.escape(word[0])].append(re.escape(word[1:]))
    return [f"{first}(?:{'|'.join(rest)})" for first, rest in endings.items()]
