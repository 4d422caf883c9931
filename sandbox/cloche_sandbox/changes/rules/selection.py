"""What `--exclude` leaves in of a run's changes, for `apply`, `undo` and `export` alike."""

import re
from collections.abc import Sequence

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model import databases
from cloche_sandbox.changes.model.change_set import Change, ChangeSet
from cloche_sandbox.changes.model.history import History
from cloche_sandbox.core.paths import ancestors, matcher


class Selection:
    def __init__(self, frozen: ChangeSet, patterns: Sequence[str]) -> None:
        """Raises ClocheError for a pattern that matches nothing, which is most likely misspelt."""
        self._frozen = frozen
        top = re.escape(frozen.areas[0].path) if frozen.areas else ""
        patterns = [re.sub(f"^{top}/", "./", pattern) for pattern in patterns]
        self._matches = matcher(patterns)
        checkouts = [checkout for history in frozen.git for checkout in history.checkouts]
        in_git = (frozen.short(f"{each.top}/{path}") for each in checkouts for path in (".git", *each.staged))
        # A pattern may name a database of which the run changed only the log.
        names = [*map(frozen.name, [*frozen.changes, *frozen.companions]), *in_git] if patterns else []
        for pattern in sorted(set(patterns) - {".git"}):
            if not any(map(matcher([pattern]), (part for name in names for part in (*ancestors(name), name)))):
                raise ClocheError(f"--exclude {pattern} matches no change; `cloche runs diff --stat` lists the paths.")

    def has(self, path: str) -> bool:
        """Whether an absolute path is left in."""
        name = self._frozen.short(path)
        return not any(map(self._matches, [*ancestors(name), name]))

    def changes(self, changes: Sequence[Change]) -> list[Change]:
        """Those that are left in. A database and its logs are left out together."""
        known = {databases.main_file(self._frozen.absolute(each)) for each in self._frozen.companions}
        left_out = {path for path in known if not all(map(self.has, databases.family(path)))}
        paths = ((change, self._frozen.absolute(change)) for change in changes)
        return [change for change, path in paths if self.has(path) and databases.main_file(path) not in left_out]

    def histories(self) -> list[History]:
        """Less each checkout whose `.git` is excluded. A new repository's worktrees go with it."""
        chosen = []
        for history in self._frozen.git:
            checkouts = [each for each in history.checkouts if self.has(f"{each.top}/.git")]
            if checkouts and (history.repository or checkouts[0] == history.checkouts[0]):
                chosen.append(history._replace(checkouts=checkouts))
        return chosen
