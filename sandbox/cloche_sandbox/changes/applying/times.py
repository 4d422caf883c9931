"""Dates the files that `apply` and `undo` write, so that the next build has the right source.

They are dated now, in the order that they had, so what was built stays fresh and all else is built again. The
exception is build output that may not match the source beside it. Files that git ignores are taken for build output.
"""

import stat
from collections.abc import Collection, Sequence
from typing import NamedTuple

from cloche_runner.shared import file_tree
from cloche_sandbox.changes.applying.transaction import SWAP_PREFIX
from cloche_sandbox.changes.model.change_set import Change, ChangeSet, Key
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.rules.ignoring import surely_ignored
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.paths import folder_of
from cloche_sandbox.workspace.areas import Area

# What builds that go by times read.
_CODE = (".h", ".hh", ".hpp", ".inc", ".c", ".cc", ".cpp", ".cxx", ".rs", ".java", ".ts", ".tex", ".mk", ".cmake")


class _Newest(NamedTuple):
    """Holds the times of the latest source and the latest build output."""

    source: int
    output: int


def _written(changes: Sequence[Change]) -> dict[Key, int]:
    """Gives the time that each new file had."""
    return {change.key: change.after.mtime for change in changes if change.after and change.after.type == "file"}


def in_order(changes: Sequence[Change], now: int, *, is_output_mixed: bool) -> dict[Key, int]:
    """Dates the new files from `now`, in their order. They are a nanosecond apart, so that none lies in the future.

    Where some of the user's output stays, the rest of the output comes before the source, lest it vouch for theirs.
    """
    last = {change.key for change in changes if is_output_mixed and not change.ignored}
    order = {key: (key in last, mtime) for key, mtime in _written(changes).items()}
    ranks = {place: rank for rank, place in enumerate(sorted(set(order.values())))}
    return {key: now + ranks[place] for key, place in order.items()}


def of_outdated(frozen: ChangeSet, changes: Sequence[Change], limit: int | None, git: Git) -> dict[Key, int]:
    """Dates the output that keeps its age, since a source that is not being written is newer.

    None of it is dated later than `limit`.

    An ignored file of code, such as `config.h`, is a source itself where the user has built something since.
    """
    built = _written([change for change in changes if change.ignored])
    if limit is not None:
        built = {key: min(mtime, limit) for key, mtime in built.items()}
    outdated: dict[Key, int] = {}
    for index in {area for area, _ in built}:
        own = {path: mtime for (area, path), mtime in built.items() if area == index}
        changing = {change.path for change in changes if change.area == index}
        newest = _newest(frozen.areas[index], changing, min(own.values()), git)
        for path, mtime in own.items():
            may_be_built_from = path.endswith(_CODE) and mtime < newest.output
            if mtime < newest.source and not may_be_built_from:
                outdated[index, path] = mtime
    return outdated


def built_from_source_of(frozen: ChangeSet, left_out: Sequence[Change]) -> int | None:
    """Gives the latest time at which the run's output matched the user's source.

    That is the run's start, or just before the user wrote a source whose change is left out.
    """
    hosts = [HostTree(area.source) for area in frozen.areas]
    found = (hosts[change.area].info(change.path) for change in left_out if not change.ignored)
    moments = [info.st_mtime_ns - 1 for info in found if info and stat.S_ISREG(info.st_mode)]
    return min(filter(None, [frozen.began, *moments]), default=None)


def _newest(area: Area, changing: Collection[str], since: int, git: Git) -> _Newest:
    """Looks among the files that are not `changing`. Neither time is before `since`."""
    later = {}
    tops = []
    for path, info in file_tree.walk(area.path):
        if f"/{path}".endswith("/.git"):
            tops.append(folder_of(path))
        elif info.st_mtime_ns > since and stat.S_ISREG(info.st_mode) and "/.git/" not in f"/{path}":
            later[path] = info.st_mtime_ns
    paths = [path for path in later if path not in changing and f"/{SWAP_PREFIX}" not in f"/{path}"]
    ignored = surely_ignored(area, tops, paths, git)
    return _Newest(
        source=max((later[path] for path in paths if path not in ignored), default=since),
        output=max((later[path] for path in ignored), default=since),
    )
