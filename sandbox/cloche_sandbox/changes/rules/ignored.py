"""Groups git-ignored changes, so that a build's output can be counted in a line."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping

from cloche_sandbox.changes.model.change_set import MAIN_AREA, Change, ChangeSet
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.paths import ancestors
from cloche_sandbox.workspace.hiding.folders import has_mark, has_usual_name, is_always_generated


def by_folder(frozen: ChangeSet, git: Git) -> dict[str, list[Change]]:
    """Groups the ignored changes by their topmost ignored directory, whose name ends in a slash.

    A file that is in none stands alone.
    """
    changes = [change for change in frozen.visible() if change.ignored]
    ignored = {frozen.name(change) for change in frozen.changes if change.ignored}
    ignored |= _ignored_folders_above(frozen, changes, git)
    groups = defaultdict(list)
    for change in changes:
        groups[_group_of(frozen.name(change), ignored)].append(change)
    return groups


def _ignored_folders_above(frozen: ChangeSet, changes: list[Change], git: Git) -> set[str]:
    """Asks git, since a directory that was there before is no change itself."""
    ignored = set()
    for number, area in enumerate(frozen.areas):
        above = {f"{path}/" for change in changes if change.area == number for path in ancestors(change.path)}
        if area.repository and above and os.path.isdir(area.repository.top):
            prefix = "" if number == MAIN_AREA else f"{area.path}/"
            ignored |= {prefix + path.rstrip("/") for path in git.ignored(area.repository, sorted(above))}
    return ignored


def _group_of(name: str, ignored: set[str]) -> str:
    for folder in ancestors(name):
        if folder in ignored:
            return f"{folder}/"
    return name


def not_rebuilt(frozen: ChangeSet, folders: Mapping[str, list[Change]]) -> Iterator[Change]:
    """Picks, from what `by_folder` gives, the changes to files that the user had and no build would make again.

    People also keep files in a folder that only has a usual name, such as `out`, so a deletion there counts.
    """
    for place, changes in folders.items():
        had = [change for change in changes if change.before]
        if not had or not place.endswith("/"):
            yield from had
            continue
        path = os.path.join(frozen.main_area.path, place.rstrip("/"))
        parent, name = os.path.split(path)
        if is_always_generated(name) or has_mark(_names_in(path)):
            continue
        is_output = has_usual_name(name, _names_in(parent))
        yield from (change for change in had if not (is_output and change.after))


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
