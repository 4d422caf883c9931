"""Chooses which untracked files are judged, since reading 100,000 of them would add seconds to every run."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from cloche_sandbox.core.paths import by_first_letter, containing, join, name_of, suffix_of
from cloche_sandbox.workspace.hiding import names
from cloche_sandbox.workspace.hiding.rule import COLLECTION

ALL_UP_TO = 5000  # untracked files in all
BULK_FROM = 1000  # untracked files below one folder at the top of the tree
SAMPLED = 500  # of the files in bulk, for each reason to read one

Folders = Mapping[str, list[str]]  # the names of the files in each
_COMPARED = 2000  # files of one type, nearest the top, among which the rarest names are sought
_SHORTEST_SERIES = 5
_DIGITS = b"0123456789"


class Choice(NamedTuple):
    """Says which files are put to the rule."""

    always: set[str]
    if_ignored: set[str]
    bulk: Folders  # those that were only sampled


class _WithClues(NamedTuple):
    well_known: list[str]
    hinted: list[str]  # their names hint at a secret or at settings


def to_judge(untracked: Folders) -> Choice:
    """Chooses every file, unless there are very many: then, in the folders that hold the bulk, those that stand out."""
    whole = _judged_whole(untracked)
    bulk = {folder: files for folder, files in untracked.items() if _top_of(folder) not in whole}
    chosen = [folder for folder in untracked if folder not in bulk] + _small_folders(bulk)
    always = {join(folder, name) for folder in chosen for name in untracked[folder]}
    if not bulk:
        return Choice(always, set(), bulk)
    unnumbered = {}
    beside_series = []
    for folder, files in bulk.items():
        others = _outside_series(files)
        if others:
            unnumbered[folder] = others
        if len(others) < len(files):
            beside_series += [join(folder, name) for name in others]
    with_clues = _with_clues(unnumbered)
    always.update(with_clues.well_known, _rarest([*with_clues.hinted, *beside_series]))
    if_ignored = set(_maybe_settings(bulk, unnumbered, with_clues.hinted)) - always
    return Choice(always, if_ignored, bulk)


def _top_of(folder: str) -> str:
    return folder.partition("/")[0]


def _depth(path: str) -> int:
    return path.count("/")


def _judged_whole(untracked: Folders) -> set[str]:
    """Finds the folders at the top of the tree that hold no bulk. The empty name stands for the files beside them."""
    sizes: Counter[str] = Counter()
    for folder, files in untracked.items():
        sizes[_top_of(folder)] += len(files)
    if sizes.total() <= ALL_UP_TO:
        return set(sizes)
    small = {top for top in sizes if sizes[top] < BULK_FROM}
    if sum(sizes[top] for top in small) <= ALL_UP_TO:
        return small
    return small & {""}


def _small_folders(bulk: Folders) -> list[str]:
    """Picks folders with a few files, nearest the top first: people write in `app/ci/`, beside `app/data/`."""
    small = [folder for folder, files in bulk.items() if len(files) < COLLECTION]
    chosen = []
    file_count = 0
    for folder in sorted(small, key=lambda folder: (_depth(folder), len(bulk[folder]), folder)):
        file_count += len(bulk[folder])
        if file_count > SAMPLED:
            break
        chosen.append(folder)
    return chosen


def _with_clues(folders: Folders) -> _WithClues:
    found = _WithClues(well_known=[], hinted=[])
    for path in containing(folders, names.CLUES):
        name = names.original(name_of(path))
        if names.is_well_known(name):
            found.well_known.append(path)
        elif names.kind(name) is not names.Kind.SOURCE or names.says_secret(name) or names.hints_at_settings(name):
            found.hinted.append(path)
    return found


def _maybe_settings(bulk: Folders, unnumbered: Folders, hinted: list[str]) -> Iterator[str]:
    """Samples the files that may be settings, by their folder or their type. No type crowds out another."""
    in_settings_folders = []
    for folder, files in bulk.items():
        if _is_for_settings(name_of(folder)):
            in_settings_folders += [join(folder, name) for name in files]
    yield from _rarest(in_settings_folders)
    for paths in _by_suffix(unnumbered, hinted).values():
        yield from _rarest(paths)


def _by_suffix(unnumbered: Folders, hinted: list[str]) -> dict[str, list[str]]:
    """Groups the hinted files, and those with the suffix of settings or of a key, unless a folder is full of them."""
    by_suffix: dict[str, list[str]] = defaultdict(list)
    for path in hinted:
        by_suffix[suffix_of(path)].append(path)
    any_suffix = "|".join(by_first_letter(names.SETTINGS_SUFFIXES))
    settings_suffix = re.compile(rf"\.({any_suffix})(?![a-z])")
    for folder in sorted(unnumbered, key=_depth):
        files = unnumbered[folder]
        suffixes = settings_suffix.findall("/".join(files).lower())
        for suffix in set(suffixes):
            if len(by_suffix[suffix]) < _COMPARED and suffixes.count(suffix) < COLLECTION:
                by_suffix[suffix] += [join(folder, name) for name in files if f".{suffix}" in name.lower()]
    return by_suffix


def _is_for_settings(folder_name: str) -> bool:
    name = folder_name.lower()
    return name.startswith((".", "conf", "settings")) or name.strip("_") in names.SECRET_FOLDER_WORDS


def _rarest(paths: Iterable[str]) -> list[str]:
    """Takes a sample. A name that programs write recurs, so the rarest come first, and then those nearest the top."""
    shapes = {path: _shape(name_of(path)) for path in paths}
    counts = Counter(shapes.values())
    return sorted(shapes, key=lambda path: (counts[shapes[path]], _depth(path), path))[:SAMPLED]


def _shape(name: str) -> bytes:
    """Gives a name less its digits, which is the same for all the files of a numbered series."""
    return name.encode(errors="replace").translate(None, _DIGITS)


def _outside_series(files: list[str]) -> list[str]:
    """Lists the names that are left once a numbered series, such as `row_1.json` to `row_900.json`, is taken out."""
    if len(files) < _SHORTEST_SERIES:
        return files
    joined_names = "/".join(files)
    joined_shapes = _shape(joined_names)
    if len(joined_shapes) == len(joined_names):  # no digits
        return files
    first, _, _ = joined_shapes.partition(b"/")
    if joined_shapes == b"/".join([first] * len(files)):  # the usual case, and far quicker to tell
        return files if _has_clue(first) else []
    shapes = joined_shapes.split(b"/")
    # A shape that half of the files have is likely to be that of the first, the last or the middle one.
    usual = max(first, shapes[-1], shapes[len(shapes) // 2], key=shapes.count)
    if shapes.count(usual) * 2 < len(files) or _has_clue(usual):
        return files
    return [name for name, shape in zip(files, shapes, strict=True) if shape != usual]


@lru_cache(maxsize=64)
def _has_clue(shape: bytes) -> bool:
    name = f"/{shape.decode().lower()}"
    return name.endswith(".p") or any(clue in name for clue in names.CLUES)  # `.p12`, less its digits
