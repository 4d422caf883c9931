"""Chooses which untracked files are judged, since reading 100,000 of them would add seconds to every run."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from cloche_sandbox.core.paths import by_first_letter, containing, join, suffix_of
from cloche_sandbox.workspace.hiding import names
from cloche_sandbox.workspace.hiding.rule import COLLECTION

ALL_UP_TO = 5000  # untracked files in all
BULK_FROM = 1000  # untracked files below one folder at the top of the tree
SAMPLED = 500  # of the files in bulk, for each reason to read one

Folders = Mapping[str, list[str]]  # the names of the files in each
_COMPARED = 2000  # files of one type, nearest the top, among which the rarest names are sought
_DIGITS = b"0123456789"


class Choice(NamedTuple):
    always: set[str]
    if_ignored: set[str]
    bulk: Folders  # those that were only sampled


def to_judge(untracked: Folders) -> Choice:
    """Every file, unless there are very many: then, of the folders that hold the bulk, those that stand out."""
    whole = _judged_whole(untracked)
    bulk = {folder: files for folder, files in untracked.items() if folder.partition("/")[0] not in whole}
    chosen = [folder for folder in untracked if folder not in bulk] + _small_folders(bulk)
    always = {join(folder, name) for folder in chosen for name in untracked[folder]}
    if not bulk:
        return Choice(always, set(), bulk)
    unnumbered = {folder: others for folder, files in bulk.items() if (others := _outside_series(files))}
    odd = [
        join(folder, name) for folder, files in unnumbered.items() if len(files) < len(bulk[folder]) for name in files
    ]
    known, hinted = _with_clues(unnumbered)
    always.update(known, _rarest([*hinted, *odd]))
    return Choice(always, set(_maybe_settings(bulk, unnumbered, hinted)) - always, bulk)


def _judged_whole(untracked: Folders) -> set[str]:
    """The folders at the top of the tree that hold no bulk. The empty name stands for the files beside them."""
    sizes: Counter[str] = Counter()
    for folder, files in untracked.items():
        sizes[folder.partition("/")[0]] += len(files)
    if sizes.total() <= ALL_UP_TO:
        return set(sizes)
    small = {top for top in sizes if sizes[top] < BULK_FROM}
    return small if sum(sizes[top] for top in small) <= ALL_UP_TO else small & {""}


def _small_folders(bulk: Folders) -> list[str]:
    """Folders with a few files, nearest the top first: people write in `app/` and `app/ci/`, beside `app/data/`."""
    small = [folder for folder, files in bulk.items() if len(files) < COLLECTION]
    chosen, files = [], 0
    for folder in sorted(small, key=lambda folder: (folder.count("/"), len(bulk[folder]), folder)):
        files += len(bulk[folder])
        if files > SAMPLED:
            break
        chosen.append(folder)
    return chosen


def _with_clues(folders: Folders) -> tuple[list[str], list[str]]:
    """The files with well-known names, and those whose names hint at a secret or at settings."""
    known, hinted = [], []
    for path in containing(folders, names.CLUES):
        name = names.original(path.rpartition("/")[2])
        if names.is_well_known(name):
            known.append(path)
        elif names.kind(name) is not names.Kind.SOURCE or names.says_secret(name) or names.hints_at_settings(name):
            hinted.append(path)
    return known, hinted


def _maybe_settings(bulk: Folders, unnumbered: Folders, hinted: list[str]) -> Iterator[str]:
    """The files that may be settings, by their type or their folder. No type crowds out another."""
    by_suffix: dict[str, list[str]] = defaultdict(list)
    in_settings_folders = []
    for path in hinted:
        by_suffix[suffix_of(path)].append(path)
    for folder, files in bulk.items():
        if _is_for_settings(folder.rpartition("/")[2]):
            in_settings_folders += [join(folder, name) for name in files]
    expression = re.compile(rf"\.({'|'.join(by_first_letter(names.SETTINGS_SUFFIXES))})(?![a-z])")
    for folder, files in sorted(unnumbered.items(), key=lambda item: item[0].count("/")):
        suffixes = expression.findall("/".join(files).lower())
        for suffix in set(suffixes):
            if len(by_suffix[suffix]) < _COMPARED and suffixes.count(suffix) < COLLECTION:
                by_suffix[suffix] += [join(folder, name) for name in files if f".{suffix}" in name.lower()]
    for paths in (in_settings_folders, *by_suffix.values()):
        yield from _rarest(paths)


def _is_for_settings(folder_name: str) -> bool:
    name = folder_name.lower()
    return name.startswith((".", "conf", "settings")) or name.strip("_") in names.SECRET_FOLDER_WORDS


def _rarest(paths: Iterable[str]) -> list[str]:
    """A sample. A name that programs write recurs, so the rarest come first, and then those nearest the top."""
    shapes = {path: _shape(path.rpartition("/")[2]) for path in paths}
    counts = Counter(shapes.values())
    return sorted(shapes, key=lambda path: (counts[shapes[path]], path.count("/"), path))[:SAMPLED]


def _shape(name: str) -> bytes:
    return name.encode(errors="replace").translate(None, _DIGITS)


def _outside_series(files: list[str]) -> list[str]:
    """The names that are left once a numbered series, such as `row_1.json` to `row_900.json`, is taken out."""
    if len(files) < 5:
        return files
    text = "/".join(files)
    joined = _shape(text)
    if len(joined) == len(text):  # no digits
        return files
    first = joined.partition(b"/")[0]
    if joined == b"/".join([first] * len(files)):  # the usual case, and far quicker to tell
        return files if _has_clue(first) else []
    shapes = joined.split(b"/")
    usual = max(first, shapes[-1], shapes[len(shapes) // 2], key=shapes.count)
    if shapes.count(usual) * 2 < len(files) or _has_clue(usual):
        return files
    return [name for name, shape in zip(files, shapes, strict=True) if shape != usual]


@lru_cache(maxsize=64)
def _has_clue(shape: bytes) -> bool:
    name = f"/{shape.decode().lower()}"
    return name.endswith(".p") or any(clue in name for clue in names.CLUES)  # `.p12`, less its digits
