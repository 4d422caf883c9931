"""Keeps the rule about files: an attempt may not read what a failed one could leave, nor leave what a clean one won't.

An attempt *owns* a path once it has surely written it anew or removed it: whatever an earlier one did there is gone.
"""

import posixpath
import re
from typing import Literal, NamedTuple

from cloche_recipe.commands.parts import UNKNOWN, shown
from cloche_recipe.commands.table.known import CONFIGURATION_FILES

# To update is to write, to the same end each time, without wiping out what was there.
Action = Literal["read", "update", "replace", "remove", "move"]

_EXPANSION_OR_GLOB = r"[$*?\[{#]"


class Use(NamedTuple):
    """Says what a command does with one path."""

    action: Action
    path: str
    deep: bool = False  # it may be a folder, and then takes in all that is below


class Files:
    """Tracks what one attempt has done to files so far."""

    def __init__(self) -> None:
        self.owned: dict[str, bool] = {}  # each path that it owns, and whether that is a file that it wrote
        self.writes: list[Use] = []
        self._reads: set[Use] = set()  # of paths that it did not own

    def owns(self, path: str) -> bool:
        """Tells whether the attempt owns a path, or a folder above it."""
        normal = posixpath.normpath(path)
        return any(f"{normal}/".startswith(f"{owned}/") for owned in self.owned)

    def use(self, use: Use, *, by_chance: bool) -> str:
        """Notes a use, and returns the objection to it, if any. `by_chance` says that another attempt may skip it."""
        use = use._replace(path=posixpath.normpath(use.path))
        if use.action == "read":
            if not self.owns(use.path):
                self._reads.add(use)
            return ""
        objection = self._objection_to_write(use, by_chance)
        self.writes.append(use)
        if use.action in ("replace", "remove"):
            self.owned[use.path] = use.action == "replace"
        return f"{shown(use.path)} {objection}" if objection else ""

    def disown_relative_paths(self) -> None:
        """Gives up the paths that mean something else after a `cd`."""
        self.owned = {path: is_file for path, is_file in self.owned.items() if path.startswith("/")}

    def disown_variable_paths(self, before: dict[str, bool]) -> None:
        """Gives up the paths with a variable in them that were gained since `before`, as a loop's next round must."""
        self.owned = {path: is_file for path, is_file in self.owned.items() if path in before or "${" not in path}

    def disown_changes(self, before: dict[str, bool]) -> None:
        """Gives up every path that was gained or changed since `before`, in a block that may not have run."""
        self.owned = dict(before.items() & self.owned.items())

    def _objection_to_write(self, use: Use, by_chance: bool) -> str:
        if re.search(CONFIGURATION_FILES, use.path):
            return "is written, which changes what commands do"
        if use.action == "move" and not self.owned.get(use.path):
            return "is moved, and is not a file that the step has just written"
        if self.owns(use.path):
            return ""
        if UNKNOWN in use.path:
            return "may have another name in another attempt"
        if by_chance:
            return "may be written by a failed attempt and not by a clean one"
        if use.action == "remove" and use.deep and self._relies_on_folder(use.path):
            return "is removed, and the next attempt would need it"
        read_paths = [read.path for read in self._reads if _may_overlap(read, use)]
        if read_paths:
            return f"is written after a read of {shown(min(read_paths))}"
        return ""

    def _relies_on_folder(self, folder: str) -> bool:
        """Tells whether the attempt has written in a folder that it did not first make, as with `mkdir -p`."""
        for write in self.writes:
            if write.action != "remove" and f"/{folder}/" in f"/{write.path}/":
                return write != Use("update", folder)
        return False


def _may_overlap(read: Use, write: Use) -> bool:
    """Tells whether two uses may meet. Only plain files with different names are known not to, whatever the folders."""
    if read.deep or write.deep:
        return True
    read_parts = read.path.split("/")
    write_parts = write.path.split("/")
    read_name = read_parts[-1]
    write_name = write_parts[-1]
    if re.search(_EXPANSION_OR_GLOB, read_name + write_name):
        return True
    return read_name in write_parts or write_name in read_parts
