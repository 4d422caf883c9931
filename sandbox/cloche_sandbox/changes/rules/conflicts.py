"""Decides what becomes of each change, from what is in the workspace now. Only content decides, and never a clock."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cloche_runner.shared import file_tree
from cloche_sandbox.changes.model import databases
from cloche_sandbox.changes.model.change_set import EDITED, YOURS_STAYS, Change, ChangeSet, Key
from cloche_sandbox.changes.model.host_tree import HostTree, Mark, mark_of
from cloche_sandbox.changes.model.nodes import UNKNOWN, Node, is_folder, same

NO_FOLDER = "its directory is gone"
UNSEEN_FILES = "it would replace a directory that has files which the run did not see"
IN_USE = "a program has the database open; close that first"
LOG_CHANGED = "the database has changed too, in {}"


class Verdict(NamedTuple):
    """A change that is in none of these has nothing left to do, since the workspace is as it would leave it."""

    going: list[Change]  # each one's `before` is what is there now
    staying: list[Change]  # git ignores these, and the user's own stay
    faults: dict[str, str]  # why each of the rest stops everything, by its name
    marks: dict[Key, Mark | None]  # of what was looked at, to tell if it changes before it is replaced


def judge(
    frozen: ChangeSet,
    changes: Sequence[Change],
    reason: str,
    also_going: Collection[str] = (),
    opened: Mapping[str, int] | None = None,
) -> Verdict:
    """`reason` is for a path that the user has changed. `also_going` has absolute paths that will be removed too.

    `opened` has the true mode of each directory that has been opened in order to look into it.
    """
    hosts = [HostTree(area.source) for area in frozen.areas]
    verdict = Verdict([], [], {}, {})
    made: dict[Key, Node | None] = {}
    stopped: list[tuple[Change, str]] = []
    for change in changes:
        host = hosts[change.area]
        if change.problem not in ("", EDITED, YOURS_STAYS):
            verdict.faults[frozen.name(change)] = change.problem
            continue
        verdict.marks[change.key] = mark_of(host.info(change.path))
        now = _node(host, change.path, change.before)
        if opened and is_folder(now) and frozen.absolute(change) in opened:
            now = Node("dir", opened[frozen.absolute(change)])
        if _is_done(change, now):
            continue
        if not _is_expected(change, now):
            stopped.append((change, reason))
        elif change.after and not _will_have_folder(host, change, made):
            stopped.append((change, NO_FOLDER))
        else:
            made[change.key] = change.after
            verdict.going.append(change._replace(before=_as_found(change, now)))
    crowded = {each.key for each in verdict.going if _would_lose_files(hosts[each.area], each, made, also_going)}
    verdict.faults.update({frozen.name(change): UNSEEN_FILES for change in changes if change.key in crowded})
    logged = _databases_with_logs(frozen, hosts, changes)
    for change, why in stopped:
        is_data = (change.area, databases.main_file(change.path)) in logged
        if change.ignored and not is_data and not databases.is_in_data_folder(hosts[change.area], change.path):
            verdict.staying.append(change)
        elif why != NO_FOLDER or frozen.name(change).rpartition("/")[0] not in verdict.faults:
            verdict.faults[frozen.name(change)] = why
    for name, why in _changed_databases(frozen, hosts, verdict.going).items():
        verdict.faults.setdefault(name, why)
    return verdict


def _node(host: HostTree, path: str, expected: Node | None) -> Node | None:
    try:
        return host.node(path)
    except PermissionError:  # a run may leave a file that its owner cannot read
        info = host.info(path)
        is_same = info and expected and (info.st_size, info.st_mtime_ns) == (expected.size, expected.mtime)
        return expected if is_same else UNKNOWN


def _is_done(change: Change, now: Node | None) -> bool:
    """Whether the user has made the same change. Where the run chose no mode, theirs may differ, as by a umask."""
    before = change.seen if change.problem == EDITED else change.before
    after = change.after
    if not (now and after) or (now.type, now.content) != (after.type, after.content):
        return now is None and after is None
    if before and before.type == after.type:
        return after.mode in (now.mode, before.mode)
    return now.mode & 0o100 == after.mode & 0o100


def _is_expected(change: Change, now: Node | None) -> bool:
    """Whether the path has what the run saw there. An edit that the user has taken back is none."""
    if change.problem == EDITED:
        return change.seen != UNKNOWN and same(now, change.seen)
    return same(now, change.before)


def _as_found(change: Change, now: Node | None) -> Node | None:
    """With its place in `blobs`, or -1 if that content is not there."""
    if now and now.type == "file":
        return now._replace(offset=change.before.offset if change.before and same(now, change.before) else -1)
    return now


def _will_have_folder(host: HostTree, change: Change, made: dict[Key, Node | None]) -> bool:
    parent = change.path.rpartition("/")[0]
    return is_folder(made[change.area, parent]) if (change.area, parent) in made else host.is_folder(parent)


def _would_lose_files(host: HostTree, change: Change, made: dict[Key, Node | None], going: Collection[str]) -> bool:
    if not is_folder(change.before) or change.after is None or is_folder(change.after):
        return False
    below = (f"{change.path}/{path}" for path, _ in file_tree.walk(f"{host.root}/{change.path}"))
    prefixes = tuple(f"{path}/" for path in going)
    return any((change.area, path) not in made and not f"{host.root}/{path}/".startswith(prefixes) for path in below)


def _databases(frozen: ChangeSet) -> set[Key]:
    return {(each.area, databases.main_file(each.path)) for each in frozen.companions}


def _databases_with_logs(frozen: ChangeSet, hosts: list[HostTree], changes: Sequence[Change]) -> set[Key]:
    """One that is a single file on both sides can stay whole, as any ignored file does."""
    changed = {change.key for change in changes}
    return {
        (area, path)
        for area, path in _databases(frozen)
        if any((area, log) in changed or hosts[area].info(log) for log in databases.family(path)[1:])
    }


def _has_other_data(host: HostTree, companion: Change) -> bool:
    now = _node(host, companion.path, companion.before)
    seen = companion.seen if companion.problem == EDITED else companion.before
    return not _is_expected(companion, now) and any(databases.holds_data(companion.path, node) for node in (seen, now))


def _changed_databases(frozen: ChangeSet, hosts: list[HostTree], going: Sequence[Change]) -> dict[str, str]:
    """A database's files that the run left alone must be as it saw them too, and no program may have it open."""
    moving = {(change.area, databases.main_file(change.path)): change for change in reversed(going)}
    faults = {}
    for area, path in moving.keys() & _databases(frozen):
        if hosts[area].is_locked(path):
            faults[frozen.name(moving[area, path])] = IN_USE
    for companion in frozen.companions:
        change = moving.get((companion.area, databases.main_file(companion.path)))
        if change and _has_other_data(hosts[companion.area], companion):
            faults[frozen.name(change)] = LOG_CHANGED.format(frozen.name(companion))
    return faults


def edited_since(frozen: ChangeSet) -> list[Key]:
    """The paths that both the user and the run have changed, each in their own way."""
    faults = judge(frozen, [change for change in frozen.changes if change.problem in ("", EDITED)], EDITED).faults
    return [change.key for change in frozen.changes if faults.get(frozen.name(change)) == EDITED]
