"""Decides what `--exclude` leaves in of a run's changes, for `apply`, `undo` and `export` alike."""

import re
from collections.abc import Sequence

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model import databases
from cloche_sandbox.changes.model.change_set import Change, ChangeSet
from cloche_sandbox.changes.model.history import History
from cloche_sandbox.core.paths import ancestors, matcher


def _excludable_names(frozen: ChangeSet) -> list[str]:
    # A pattern may name a database of which the run changed only the log.
    names = [frozen.name(change) for change in (*frozen.changes, *frozen.companions)]
    for history in frozen.git:
        for checkout in history.checkouts:
            names += [frozen.short(f"{checkout.top}/{path}") for path in (".git", *checkout.staged)]
    return names


def _require_matches(patterns: list[str], names: list[str]) -> None:
    for pattern in sorted(set(patterns) - {".git"}):
        matches = matcher([pattern])
        if not any(matches(path) for name in names for path in (*ancestors(name), name)):
            raise ClocheError(f"--exclude {pattern} matches no change; `cloche runs diff --stat` lists the paths.")


class Selection:
    """Holds the user's patterns to exclude, and picks what they leave in."""

    def __init__(self, frozen: ChangeSet, patterns: Sequence[str]) -> None:
        """Raises ClocheError for a pattern that matches nothing, which is most likely misspelt."""
        self._frozen = frozen
        top = re.escape(frozen.main_area.path) if frozen.areas else ""
        relative = [re.sub(f"^{top}/", "./", pattern) for pattern in patterns]
        self._matches = matcher(relative)
        if relative:
            _require_matches(relative, _excludable_names(frozen))

    def has(self, path: str) -> bool:
        """Tells whether an absolute path is left in."""
        name = self._frozen.short(path)
        return not any(map(self._matches, [*ancestors(name), name]))

    def changes(self, changes: Sequence[Change]) -> list[Change]:
        """Picks the changes that are left in. A database and its logs are left out together."""
        known = {databases.main_file(self._frozen.absolute(each)) for each in self._frozen.companions}
        left_out = {path for path in known if not all(map(self.has, databases.family(path)))}
        paths = ((change, self._frozen.absolute(change)) for change in changes)
        return [change for change, path in paths if self.has(path) and databases.main_file(path) not in left_out]

    def histories(self) -> list[History]:
        """Gives the histories less each checkout whose `.git` is excluded. A new repository's worktrees go with it."""
        chosen = []
        for history in self._frozen.git:
            checkouts = [each for each in history.checkouts if self.has(f"{each.top}/.git")]
            if checkouts and (history.repository or self.has(f"{history.top}/.git")):
                chosen.append(history._replace(checkouts=checkouts))
        return chosen
