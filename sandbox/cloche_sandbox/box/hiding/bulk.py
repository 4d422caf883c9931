"""Chooses which untracked files are judged, since reading 100,000 of them would add seconds to every run."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from cloche_sandbox.box.hiding import names
from cloche_sandbox.box.hiding.paths import containing, join

ALL_UP_TO = 5000  # untracked files in all
BULK_FROM = 1000  # untracked files below one folder at the top of the tree
SAMPLED = 500  # of the files in bulk


def to_judge(untracked: Mapping[str, list[str]]) -> list[str]:
    """Every file, unless there are very many: then, of the folders that hold the bulk, those that stand out."""
    sizes: Counter[str] = Counter()
    for folder, files in untracked.items():
        sizes[folder.partition("/")[0]] += len(files)
    whole = set(sizes)
    if sizes.total() > ALL_UP_TO:
        whole = {top for top in whole if sizes[top] < BULK_FROM}
    if sum(sizes[top] for top in whole) > ALL_UP_TO:
        whole &= {""}
    chosen: list[str] = []
    bulk = {}
    for folder, files in untracked.items():
        if folder.partition("/")[0] in whole:
            chosen += [join(folder, name) for name in files]
        else:
            bulk[folder] = files
    return chosen + _standing_out(bulk)


def _standing_out(bulk: Mapping[str, list[str]]) -> list[str]:
    """All well-known names; then, nearest the top first, names that hint at a secret or break a numbered series."""
    odd: list[str] = []
    unnumbered = {}
    for folder, files in bulk.items():
        others = _outside_series(files)
        if len(others) < len(files):
            odd += [join(folder, name) for name in others]
        if others:
            unnumbered[folder] = others
    known, hinted = [], []
    for path in containing(unnumbered, names.CLUES):
        name = names.original(path.rpartition("/")[2])
        if names.is_well_known(name):
            known.append(path)
        elif names.kind(name) is not names.Kind.SOURCE or names.says_secret(name):
            hinted.append(path)
    return known + sorted({*hinted, *odd}, key=lambda path: (path.count("/"), path))[:SAMPLED]


def _outside_series(files: list[str]) -> list[str]:
    """The names that are left once a numbered series, such as `row_1.json` to `row_900.json`, is taken out."""
    if len(files) < 5:
        return files
    joined = "/".join(files).encode(errors="replace").translate(None, b"0123456789")
    first = joined.partition(b"/")[0]
    if joined == b"/".join([first] * len(files)):  # the usual case, and far quicker to tell
        return files if _has_clue(first) else []
    if len(joined) == len("/".join(files)):  # no digits
        return files
    shapes = joined.split(b"/")
    usual = max(first, shapes[-1], shapes[len(shapes) // 2], key=shapes.count)
    if shapes.count(usual) * 2 < len(files) or _has_clue(usual):
        return files
    return [name for name, shape in zip(files, shapes, strict=True) if shape != usual]


@lru_cache(maxsize=64)
def _has_clue(shape: bytes) -> bool:
    name = f"/{shape.decode().lower()}"
    return name.endswith(".p") or any(clue in name for clue in names.CLUES)  # `.p12`, less its digits
