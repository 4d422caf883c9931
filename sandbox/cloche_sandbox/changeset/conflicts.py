"""Tells where the workspace is no longer as a change expects it."""

from collections.abc import Iterable, Iterator

from cloche_runner import tree
from cloche_sandbox.changeset.changes import Change, ChangeSet
from cloche_sandbox.changeset.freeze import EDITED
from cloche_sandbox.changeset.host_tree import HostTree
from cloche_sandbox.changeset.nodes import Node, same


def is_folder(node: Node | None) -> bool:
    return bool(node and node.type == "dir")


def conflicts(
    frozen: ChangeSet, changes: list[Change], reason: str, also_going: Iterable[str] = ()
) -> Iterator[tuple[str, str]]:
    hosts = [HostTree(area.source) for area in frozen.areas]
    after = {change[:2]: change.after for change in changes}
    for change in changes:
        host, parent = hosts[change.area], change.path.rpartition("/")[0]
        if change.problem:
            continue
        if not _is_as(host, change.path, change.before):
            yield frozen.name(change), reason
        elif change.after and not (
            is_folder(after[change.area, parent]) if (change.area, parent) in after else host.is_folder(parent)
        ):
            yield frozen.name(change), "its directory is gone"
        elif is_folder(change.before) and change.after and not is_folder(change.after):
            below = (f"{change.path}/{path}" for path, _ in tree.walk(f"{host.root}/{change.path}"))
            going = tuple(f"{path}/" for path in also_going)
            if any((change.area, path) not in after and not f"{host.root}/{path}/".startswith(going) for path in below):
                yield frozen.name(change), "it would replace a directory that has files which the run did not see"


def edited_since(frozen: ChangeSet) -> list[tuple[int, str]]:
    hosts = [HostTree(area.source) for area in frozen.areas]
    return [
        c[:2]
        for c in frozen.changes
        if c.problem == EDITED or not (c.problem or _is_as(hosts[c.area], c.path, c.before))
    ]


def _is_as(host: HostTree, path: str, expected: Node | None) -> bool:
    try:
        return same(host.node(path), expected)
    except PermissionError:  # a run may leave a file that its owner cannot read
        info = host.info(path)
        return bool(info and expected and (info.st_size, info.st_mtime_ns) == (expected.size, expected.mtime))
