"""What `--exclude` leaves in, for `apply` and `undo` alike."""

from collections.abc import Sequence

from cloche_sandbox.changeset import databases
from cloche_sandbox.changeset.changes import Change, ChangeSet
from cloche_sandbox.changeset.exclusion import Exclusion


class Selection(Exclusion):
    def __init__(self, frozen: ChangeSet, patterns: Sequence[str]) -> None:
        """A pattern may name a database of which the run changed only the log."""
        super().__init__(frozen._replace(changes=[*frozen.changes, *frozen.companions]), patterns)

    def has(self, path: str) -> bool:
        """Whether an absolute path is left in."""
        return self.wants(self._frozen.short(path))

    def changes(self, changes: Sequence[Change]) -> list[Change]:
        """Those that are left in. A database and its logs are left out together."""
        known = {databases.main_file(self._frozen.absolute(each)) for each in self._frozen.companions}
        left_out = {path for path in known if not all(map(self.has, databases.family(path)))}
        paths = ((change, self._frozen.absolute(change)) for change in changes)
        return [change for change, path in paths if self.has(path) and databases.main_file(path) not in left_out]
