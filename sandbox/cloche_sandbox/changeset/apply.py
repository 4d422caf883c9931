"""Applies a run's held changes to the workspace, and undoes that."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cloche_runner import tree
from cloche_runner.errors import ClocheError
from cloche_sandbox.advice import few
from cloche_sandbox.box.hiding.paths import ancestors, matcher
from cloche_sandbox.changeset import changes as frozen_changes
from cloche_sandbox.changeset import git_return, protected
from cloche_sandbox.changeset.changes import Blobs, Change, ChangeSet, Node, same
from cloche_sandbox.changeset.freeze import EDITED, YOURS_STAYS
from cloche_sandbox.changeset.host_tree import HostTree, hand_over
from cloche_sandbox.changeset.transaction import Transaction, exclusive
from cloche_sandbox.faults import describe
from cloche_sandbox.store.records import Record, Store, read_json, write_json

MAX_LISTED = 20
MAX_SYNCED_SINGLY = 200


class Refused(ClocheError):
    """Nothing was changed. `paths` maps each path at fault to the reason."""

    def __init__(self, heading: str, paths: dict[str, str], advice: str) -> None:
        lines = [f"  {path}: {reason}".replace("\n", "\\n") for path, reason in list(paths.items())[:MAX_LISTED]]
        more = [f"  and {len(paths) - MAX_LISTED} more"] if len(paths) > MAX_LISTED else []
        super().__init__("\n".join([heading, *lines, *more, advice]))
        self.paths = paths


@contextmanager
def _unchanged_on_fault(record: Record, verb: str) -> Iterator[None]:
    """A write that fails for want of space names no file, and then the workspace is the place."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or next(iter(record.read()["workspaces"]), None)
        raise ClocheError(f"Nothing was {verb}. {describe(error)}") from None


def _facts_in(record: Record, wanted: str) -> dict[str, Any]:
    facts = record.read()
    if (state := facts.get("changes", {}).get("state")) != wanted:
        raise ClocheError(f"Run {record.id[:8]} {frozen_changes.STATES.get(state, 'has no frozen changes yet')}.")
    return facts


def apply(
    store: Store, record: Record, exclude: Sequence[str] = (), *, allow_protected: bool = False
) -> dict[str, Any]:
    """Returns the new summary of the changes. The caller holds the record's lock."""
    with _unchanged_on_fault(record, "applied"), exclusive(store):
        facts, frozen = _facts_in(record, "held"), frozen_changes.load(record.folder)
        exclude = [re.sub(f"^{re.escape(frozen.areas[0].path)}/", "./", pattern) for pattern in exclude]
        excluded = matcher(exclude)

        def wanted(name: str) -> bool:
            return not any(map(excluded, [*ancestors(name), name]))

        names = [
            *map(frozen.name, frozen.changes),
            *(_git_name(frozen, c.top) for h in frozen.git for c in h.checkouts),
        ]
        for pattern in set(exclude) - {".git"}:
            if not any(map(matcher([pattern]), (part for name in names for part in (*ancestors(name), name)))):
                raise ClocheError(f"--exclude {pattern} matches no change; `cloche runs diff --stat` lists the paths.")
        chosen = [index for index, change in enumerate(frozen.changes) if wanted(frozen.name(change))]
        staying = [frozen.name(change) for change in frozen.changes if change.problem == YOURS_STAYS]
        chosen = [index for index in chosen if frozen.changes[index].problem != YOURS_STAYS]
        changes = [frozen.changes[index] for index in chosen]
        histories = [
            history._replace(checkouts=checkouts)
            for history in frozen.git
            if (checkouts := [c for c in history.checkouts if wanted(_git_name(frozen, c.top))])
            and (history.repository or checkouts[0] == history.checkouts[0])
        ]
        if frozen.areas[0].source is None and (any(not change.area for change in changes) or not frozen.changes):
            raise ClocheError(f"The run had no workspace to apply to; use `cloche runs export DIR {record.id[:8]}`.")
        faults = {frozen.name(change): change.problem for change in changes if change.problem}
        faults = dict(_conflicts(frozen, changes, EDITED)) | faults
        guarded = {} if allow_protected else {frozen.name(c): why for c, why in protected.find(frozen, changes)}
        _refuse(faults, guarded)

        transaction, blobs = Transaction(record, "applied"), Blobs(record.folder)
        places = _stage(transaction, frozen, changes, blobs)
        made: dict[str, str] = {}
        removed = (
            f"{frozen.areas[c.area].path}/{c.path}" for c in frozen.private if not c.after and c.path.endswith("/.git")
        )
        notes = [f"The run removed {path}, which stays; remove it yourself if you mean to." for path in removed]
        if staying := sorted(set(staying).difference(*map(ancestors, staying))):
            notes.append(f"Kept as you have it, since the run wrote it without seeing yours: {few(staying)}.")
        for history in histories:
            top = history.checkouts[0].top
            home = history.repository.common_dir if history.repository else _root_of(frozen, top)
            os.mkdir(scratch := transaction.place_for(f"{home if history.repository else top}/objects", home))
            back = git_return.prepare(history, blobs, record.id, Path(scratch))
            committed = [] if allow_protected else filter(protected.is_protected, back.committed)
            _refuse({}, dict.fromkeys(committed, "a new commit changes it; --exclude .git leaves the commits out"))
            hand_over(scratch, home)
            for built, target in back.made:
                made[target] = git_return.fingerprint(built) if built.endswith("/.git") else ""
                _put_built(transaction, built, target, places, home)
            for built, target in back.packs:
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.rename(built, target)
            transaction.settings += back.settings
            notes += back.notes
        # A directory that had to stay has nothing to undo.
        taken = {path for path, _, _ in transaction.takes}
        chosen = [
            n
            for n, c in zip(chosen, changes, strict=True)
            if c.after or f"{frozen.areas[c.area].path}/{c.path}" in taken
        ]
        done = {"changes": chosen, "settings": transaction.settings, "made": made}
        write_json(record.folder / "applied.json", done, durable=True)
        left_out = len(frozen.changes) - len(changes) + len(frozen.git) - len(histories)
        summary = {**facts["changes"], "state": "applied", "excluded": left_out, "notes": notes}
        summary.pop("refusal", None)
        transaction.commit({**facts, "changes": summary})
    return summary


def undo(store: Store, record: Record) -> dict[str, Any]:
    with _unchanged_on_fault(record, "undone"), exclusive(store):
        facts, frozen = _facts_in(record, "applied"), frozen_changes.load(record.folder)
        done = read_json(record.folder / "applied.json")
        changes = [(c := frozen.changes[index])._replace(before=c.after, after=c.before) for index in done["changes"]]
        settings = git_return.settings_from(done["settings"])
        reason = "it has changed since the run was applied"
        faults = dict(_conflicts(frozen, changes, reason, also_going=set(done["made"])))
        faults |= {
            each.name: reason for each in settings if each.kind != "index" and git_return.current(each) != each.new
        }
        made = {path: mark for path, mark in done["made"].items() if os.path.lexists(path)}
        faults |= {path: reason for path, mark in made.items() if mark and git_return.fingerprint(path) != mark}
        if faults:
            raise Refused(
                "Nothing was undone:", faults, "Put those back as the run left them, or undo the rest by hand."
            )
        transaction = Transaction(record, "held")
        for path in made:
            transaction.take(path, _root_of(frozen, path), whole=True)
        _stage(transaction, frozen, changes, Blobs(record.folder))
        transaction.settings = [setting.reversed() for setting in reversed(settings)]
        summary = {name: value for name, value in facts["changes"].items() if name not in ("excluded", "notes")}
        transaction.commit({**facts, "changes": summary | {"state": "held"}})
    return summary | {"state": "held"}


def _git_name(frozen: ChangeSet, top: str) -> str:
    return f"{top}/.git".removeprefix(f"{frozen.areas[0].path}/")


def _root_of(frozen: ChangeSet, path: str) -> str:
    return next(area.path for area in frozen.areas if Path(path).is_relative_to(area.path))


def _refuse(faults: dict[str, str], guarded: dict[str, str]) -> None:
    advice = ["Leave a path out with --exclude PATH."]
    if guarded.keys() - faults.keys():
        advice.append("If you have read the changes to protected paths and trust them, add --allow-protected.")
    if faults or guarded:
        protections = {path: f"protected: {why}" for path, why in guarded.items() if path not in faults}
        raise Refused("Nothing was applied:", faults | protections, " ".join(advice))


def _is_folder(node: Node | None) -> bool:
    return bool(node and node.type == "dir")


def _conflicts(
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
            _is_folder(after[change.area, parent]) if (change.area, parent) in after else host.is_folder(parent)
        ):
            yield frozen.name(change), "its directory is gone"
        elif _is_folder(change.before) and change.after and not _is_folder(change.after):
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


def _stage(transaction: Transaction, frozen: ChangeSet, changes: list[Change], blobs: Blobs) -> dict[str, str]:
    """Build what is new and list what goes. Returns where each new directory is being built."""
    places: dict[str, str] = {}
    owners = {index: os.stat(frozen.areas[index].path) for index in {change.area for change in changes}}
    for change in changes:
        root = frozen.areas[change.area].path
        path, before, after = f"{root}/{change.path}", change.before, change.after
        if _is_folder(before) or _is_folder(after):
            transaction.modes[path] = [node.mode if node and node.type == "dir" else None for node in (before, after)]
        if after and not (_is_folder(before) and _is_folder(after)):
            parent, name = os.path.split(path)
            place = f"{places[parent]}/{name}" if parent in places else transaction.place_for(path, root)
            blobs.write(after, place, sync=len(changes) <= MAX_SYNCED_SINGLY)
            if os.geteuid() == 0:
                owner = os.lstat(path) if before else owners[change.area]
                os.chown(place, owner.st_uid, owner.st_gid, follow_symlinks=False)
            if _is_folder(after):
                places[path] = place
            if parent not in places:
                transaction.puts.append((path, place))
    going = {path for path, _, _ in transaction.takes}
    for change in reversed(changes):
        root = frozen.areas[change.area].path
        path = f"{root}/{change.path}"
        if not change.before or (_is_folder(change.before) and _is_folder(change.after)):
            continue
        if _is_folder(change.before) and not all(f"{path}/{name}" in going for name in os.listdir(path)):
            transaction.modes[path][1] = change.before.mode  # it keeps what the run did not see, and so stays
        else:
            transaction.take(path, root)
            going.add(path)
    if len(changes) > MAX_SYNCED_SINGLY:
        os.sync()
    return places


def _put_built(transaction: Transaction, built: str, target: str, places: dict[str, str], root: str) -> None:
    parent, name = os.path.split(target)
    if parent in places:
        os.rename(built, f"{places[parent]}/{name}")
        return
    if name != ".git" and not os.path.isdir(parent):  # a repository's first worktree
        os.mkdir(parent)
        hand_over(parent, root)
    transaction.puts.append((target, built))
