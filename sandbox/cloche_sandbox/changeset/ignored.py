"""Groups git-ignored changes, so that a build's output can be counted in a line."""

import os
from collections import defaultdict

from cloche_sandbox import git
from cloche_sandbox.box.hiding.paths import ancestors
from cloche_sandbox.changeset.changes import Change, ChangeSet


def by_folder(frozen: ChangeSet) -> dict[str, list[Change]]:
    """By their topmost ignored directory, whose name ends in a slash. A file that is in none stands alone."""
    changes = [change for change in frozen.visible() if change.ignored]
    ignored = {frozen.name(change) for change in frozen.changes if change.ignored}
    for number, area in enumerate(frozen.areas):
        # A directory that was there before is no change itself, so only git can say that it is ignored.
        above = {f"{path}/" for change in changes if change.area == number for path in ancestors(change.path)}
        if area.repository and above and os.path.isdir(area.repository.top):
            prefix = f"{area.path}/" if number else ""
            ignored |= {prefix + path.rstrip("/") for path in git.ignored(area.repository, sorted(above))}
    folders = defaultdict(list)
    for change in changes:
        name = frozen.name(change)
        folders[next((f"{path}/" for path in ancestors(name) if path in ignored), name)].append(change)
    return folders
