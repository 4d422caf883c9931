"""The rule about files: an attempt may not read what a failed one could leave, nor leave what a clean one would not."""

import posixpath
import re
from typing import Literal, NamedTuple

from cloche_recipe.commands.options import shown
from cloche_recipe.commands.syntax import UNKNOWN
from cloche_recipe.commands.table.known import STEERING_FILES


class Use(NamedTuple):
    """To update is to write, to the same end each time, without wiping out what was there."""

    action: Literal["read", "update", "replace", "remove", "move"]
    path: str
    deep: bool = False  # it may be a folder, and then takes in all that is below


def _apart(read: Use, written: Use) -> bool:
    """Only plain files with different names are known to be different, in whichever folders they are."""
    one, other = read.path.split("/"), written.path.split("/")
    is_spelt_out = not re.search(r"[$*?\[{#]", one[-1] + other[-1])
    return is_spelt_out and not (read.deep or written.deep) and one[-1] not in other and other[-1] not in one


class Files:
    """What one attempt has done to files so far. It owns a path once it has surely written it anew or removed it:
    whatever an earlier attempt did there is then gone."""

    def __init__(self) -> None:
        self.owned: dict[str, bool] = {}  # whether each is a file that it wrote
        self.read: set[Use] = set()  # of what it did not own
        self.written: list[Use] = []

    def owns(self, path: str) -> bool:
        return any(f"{posixpath.normpath(path)}/".startswith(f"{owned}/") for owned in self.owned)

    def use(self, use: Use, *, by_chance: bool) -> str:
        """Notes a use, and returns the objection to it, if any. `by_chance`: another attempt might not make it."""
        use = use._replace(path=posixpath.normpath(use.path))
        if use.action == "read":
            if not self.owns(use.path):
                self.read.add(use)
            return ""
        objection = self._objection_to_write(use, by_chance)
        self.written.append(use)
        if use.action in ("replace", "remove"):
            self.owned[use.path] = use.action == "replace"
        return objection and f"{shown(use.path)} {objection}"

    def _objection_to_write(self, use: Use, by_chance: bool) -> str:
        if re.search(STEERING_FILES, use.path):
            return "is written, which changes what commands do"
        if use.action == "move" and not self.owned.get(use.path):
            return "is moved, and is not a file that the step has just written"
        if self.owns(use.path):
            return ""
        if UNKNOWN in use.path:
            return "may have another name in another attempt"
        if by_chance:
            return "may be written by a failed attempt and not by a clean one"
        inside = [each for each in self.written if each.action != "remove" and f"/{use.path}/" in f"/{each.path}/"]
        if use.action == "remove" and use.deep and inside and inside[0] != Use("update", use.path):  # not by `mkdir`
            return "is removed, and the next attempt would need it"
        clashes = sorted(read.path for read in self.read if not _apart(read, use))
        return f"is written after a read of {shown(clashes[0])}" if clashes else ""
