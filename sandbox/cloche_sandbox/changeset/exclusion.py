"""What `--exclude` leaves out of a run's changes."""

import re
from collections.abc import Sequence

from cloche_runner.errors import ClocheError
from cloche_sandbox.box.hiding.paths import ancestors, matcher
from cloche_sandbox.changeset.changes import ChangeSet
from cloche_sandbox.changeset.repos.history import History


class Exclusion:
    def __init__(self, frozen: ChangeSet, patterns: Sequence[str]) -> None:
        """Raises ClocheError for a pattern that matches nothing, which is most likely misspelt."""
        self._frozen = frozen
        top = re.escape(frozen.areas[0].path) if frozen.areas else ""
        patterns = [re.sub(f"^{top}/", "./", pattern) for pattern in patterns]
        self._matches = matcher(patterns)
        checkouts = [checkout for history in frozen.git for checkout in history.checkouts]
        in_git = (frozen.short(f"{each.top}/{path}") for each in checkouts for path in (".git", *each.staged))
        names = [*map(frozen.name, frozen.changes), *in_git] if patterns else []
        for pattern in sorted(set(patterns) - {".git"}):
            if not any(map(matcher([pattern]), (part for name in names for part in (*ancestors(name), name)))):
                raise ClocheError(f"--exclude {pattern} matches no change; `cloche runs diff --stat` lists the paths.")

    def wants(self, name: str) -> bool:
        """For a change's name."""
        return not any(map(self._matches, [*ancestors(name), name]))

    def histories(self) -> list[History]:
        """Less each checkout whose `.git` is excluded. A new repository's worktrees go with it."""
        chosen = []
        for history in self._frozen.git:
            checkouts = [each for each in history.checkouts if self.wants(self._frozen.short(f"{each.top}/.git"))]
            if checkouts and (history.repository or checkouts[0] == history.checkouts[0]):
                chosen.append(history._replace(checkouts=checkouts))
        return chosen
