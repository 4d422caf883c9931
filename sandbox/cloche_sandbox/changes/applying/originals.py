"""Keeps the files that `apply` replaces or removes, so that `undo` can give back the very ones.

Each gets a hard link in the run's record. Where the record is on another file system, the file is made again from its
frozen content, with the extended attributes and the other name that are noted here.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared import file_tree
from cloche_sandbox.changes.model.change_set import Change, ChangeSet, Key
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.model.nodes import Node, same

FOLDER = "originals"  # in the run's record, while it is applied
_CARRIED = ("user.", "system.posix_acl_", "security.selinux")  # not capabilities, which any write clears


class Original(NamedTuple):
    link: str  # its name in FOLDER, if it could be linked there
    twin: str  # or else another path in the workspace that is the same file
    attributes: dict[str, str]  # each value in hex


def attributes_of(path: str) -> dict[str, str]:
    found = {}
    with suppress(OSError):  # not every file system has them
        for name in os.listxattr(path, follow_symlinks=False):
            if name.startswith(_CARRIED):
                found[name] = os.getxattr(path, name, follow_symlinks=False).hex()
    return found


def set_attributes(path: str, attributes: Mapping[str, str], mode: int) -> None:
    if attributes:
        os.chmod(path, 0o600)  # setting one takes leave to write
        for name in sorted(attributes, reverse=True):  # an ACL last, since it sets the mode
            with suppress(PermissionError):
                os.setxattr(path, name, bytes.fromhex(attributes[name]), follow_symlinks=False)
        os.chmod(path, mode)


def keep(folder: Path, frozen: ChangeSet, changes: Sequence[Change]) -> dict[Key, Original]:
    """Before any of `changes` is made. `folder` is the record's."""
    discard(folder)
    (folder / FOLDER).mkdir()
    kept, shared = {}, defaultdict(list)
    for number, change in enumerate(changes):
        if not (change.before and change.before.type == "file"):
            continue
        path, link = frozen.absolute(change), str(number)
        try:
            os.link(path, folder / FOLDER / link, follow_symlinks=False)
        except OSError:
            link = ""
            if (info := os.lstat(path)).st_nlink > 1:
                shared[change.area, info.st_dev, info.st_ino].append(change.key)
        kept[change.key] = Original(link, "", attributes_of(path))
    for area in {area for area, _, _ in shared}:
        for path, info in file_tree.walk(frozen.areas[area].path):
            if (area, path) not in kept:
                for key in shared.get((area, info.st_dev, info.st_ino), ()):
                    kept[key] = kept[key]._replace(twin=path)
    return kept


def link_back(folder: Path, root: str, original: Original, node: Node, place: str) -> bool:
    """Give the original a name at `place`, unless it is gone or has been edited under another name."""
    top, path = (str(folder / FOLDER), original.link) if original.link else (root, original.twin)
    with suppress(OSError):
        if path and same(HostTree(top).node(path), node):
            os.link(f"{top}/{path}", place, follow_symlinks=False)
            return True
    return False


def discard(folder: Path) -> None:
    file_tree.remove(str(folder / FOLDER))
