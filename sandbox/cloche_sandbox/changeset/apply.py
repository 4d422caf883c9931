"""Applies a run's held changes to the workspace, and undoes that."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from cloche_runner.errors import ClocheError
from cloche_sandbox.advice import few
from cloche_sandbox.box.hiding.paths import ancestors, matcher
from cloche_sandbox.changeset import changes as frozen_changes
from cloche_sandbox.changeset import journal, protected
from cloche_sandbox.changeset.changes import ChangeSet
from cloche_sandbox.changeset.conflicts import conflicts
from cloche_sandbox.changeset.freeze import EDITED, YOURS_STAYS
from cloche_sandbox.changeset.host_tree import hand_over
from cloche_sandbox.changeset.nodes import Blobs
from cloche_sandbox.changeset.repos import made, returning, update
from cloche_sandbox.changeset.repos.history import History
from cloche_sandbox.changeset.repos.store import opened
from cloche_sandbox.changeset.staging import stage, stage_built
from cloche_sandbox.changeset.transaction import Transaction
from cloche_sandbox.faults import describe
from cloche_sandbox.store.records import Record, Store, read_json, write_json

MAX_LISTED = 20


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
    with _unchanged_on_fault(record, "applied"), journal.exclusive(store, record), ExitStack() as held:
        facts, frozen = _facts_in(record, "held"), frozen_changes.load(record.folder)
        exclude = [re.sub(f"^{re.escape(frozen.areas[0].path)}/", "./", pattern) for pattern in exclude]
        excluded = matcher(exclude)

        def wanted(name: str) -> bool:
            return not any(map(excluded, [*ancestors(name), name]))

        names = [
            *map(frozen.name, frozen.changes),
            *(frozen.short(f"{c.top}/{path}") for h in frozen.git for c in h.checkouts for path in c.staged),
            *(_git_name(frozen, c.top) for h in frozen.git for c in h.checkouts),
        ]
        for pattern in set(exclude) - {".git"}:
            if not any(map(matcher([pattern]), (part for name in names for part in (*ancestors(name), name)))):
                raise ClocheError(f"--exclude {pattern} matches no change; `cloche runs diff --stat` lists the paths.")
        chosen = [index for index, change in enumerate(frozen.changes) if wanted(frozen.name(change))]
        staying = [frozen.name(change) for change in frozen.changes if change.problem == YOURS_STAYS]
        chosen = [index for index in chosen if frozen.changes[index].problem != YOURS_STAYS]
        changes = [frozen.changes[index] for index in chosen]
        histories = _chosen_histories(frozen, wanted)
        if frozen.areas[0].source is None and (any(not change.area for change in changes) or not frozen.changes):
            raise ClocheError(f"The run had no workspace to apply to; use `cloche runs export DIR {record.id[:8]}`.")
        faults = {frozen.name(change): change.problem for change in changes if change.problem}
        faults = dict(conflicts(frozen, changes, EDITED)) | faults
        blobs = Blobs(record.folder)
        stores = [held.enter_context(opened(history, blobs)) for history in histories]

        def is_wanted(path: str) -> bool:
            return wanted(frozen.short(path))

        faults = {frozen.short(path): why for path, why in returning.conflicts(stores, is_wanted).items()} | faults
        _refuse(faults, {} if allow_protected else protected.find(frozen, changes, stores, is_wanted))

        transaction = Transaction(record, "applied")
        places = stage(transaction, frozen, changes, blobs)
        fingerprints: dict[str, str] = {}
        removed = (
            f"{frozen.areas[c.area].path}/{c.path}" for c in frozen.private if not c.after and c.path.endswith("/.git")
        )
        notes = [f"The run removed {path}, which stays; remove it yourself if you mean to." for path in removed]
        if staying := sorted(set(staying).difference(*map(ancestors, staying))):
            notes.append(f"Kept as you have it, since the run wrote it without seeing yours: {few(staying)}.")
        for objects in stores:
            history = objects.history
            home = history.repository.common_dir if history.repository else _root_of(frozen, history.top)
            os.mkdir(scratch := transaction.place_for(f"{home if history.repository else history.top}/objects", home))
            back = returning.prepare(objects, stores, blobs, record.id, Path(scratch), is_wanted)
            hand_over(scratch, home)
            for built in back.made:
                fingerprints[built.target] = made.fingerprint(built.path) if built.path.endswith("/.git") else ""
                stage_built(transaction, built, places, home)
            transaction.objects += [(back.objects, home)]
            transaction.updates += back.updates
            notes += back.notes
        # A directory that had to stay has nothing to undo.
        taken = {path for path, _, _ in transaction.takes}
        chosen = [
            n
            for n, c in zip(chosen, changes, strict=True)
            if c.after or f"{frozen.areas[c.area].path}/{c.path}" in taken
        ]
        done = {"changes": chosen, "settings": update.to_stored(transaction.updates), "made": fingerprints}
        write_json(record.folder / "applied.json", done, durable=True)
        left_out = len(frozen.changes) - len(changes) + len(frozen.git) - len(histories)
        summary = {**facts["changes"], "state": "applied", "excluded": left_out, "notes": notes}
        summary.pop("refusal", None)
        transaction.commit({**facts, "changes": summary})
    return summary


def undo(store: Store, record: Record) -> dict[str, Any]:
    with _unchanged_on_fault(record, "undone"), journal.exclusive(store, record):
        facts, frozen = _facts_in(record, "applied"), frozen_changes.load(record.folder)
        done = read_json(record.folder / "applied.json")
        changes = [(c := frozen.changes[index])._replace(before=c.after, after=c.before) for index in done["changes"]]
        updates, moved_since = returning.reversal(update.from_stored(done["settings"]), done["made"])
        reason = "it has changed since the run was applied"
        faults = dict(conflicts(frozen, changes, reason, also_going=set(done["made"])))
        faults |= dict.fromkeys(moved_since, reason)
        built = {path: mark for path, mark in done["made"].items() if os.path.lexists(path)}
        faults |= {path: reason for path, mark in built.items() if mark and made.fingerprint(path) != mark}
        if faults:
            raise Refused(
                "Nothing was undone:", faults, "Put those back as the run left them, or undo the rest by hand."
            )
        transaction = Transaction(record, "held")
        for path in built:
            transaction.take(path, _root_of(frozen, path), whole=True)
        stage(transaction, frozen, changes, Blobs(record.folder))
        transaction.updates = updates
        summary = {name: value for name, value in facts["changes"].items() if name not in ("excluded", "notes")}
        transaction.commit({**facts, "changes": summary | {"state": "held"}})
    return summary | {"state": "held"}


def _git_name(frozen: ChangeSet, top: str) -> str:
    return frozen.short(f"{top}/.git")


def _chosen_histories(frozen: ChangeSet, wanted: Callable[[str], bool]) -> list[History]:
    """Less each checkout whose `.git` is excluded. A new repository's worktrees go with it."""
    chosen = []
    for history in frozen.git:
        checkouts = [checkout for checkout in history.checkouts if wanted(_git_name(frozen, checkout.top))]
        if checkouts and (history.repository or checkouts[0] == history.checkouts[0]):
            chosen.append(history._replace(checkouts=checkouts))
    return chosen


def _root_of(frozen: ChangeSet, path: str) -> str:
    return next(area.path for area in frozen.areas if Path(path).is_relative_to(area.path))


def _refuse(faults: dict[str, str], guarded: dict[str, str]) -> None:
    advice = ["Leave a path out with --exclude PATH."]
    if guarded.keys() - faults.keys():
        advice.append("If you have read the changes to protected paths and trust them, add --allow-protected.")
    if faults or guarded:
        protections = {path: f"protected: {why}" for path, why in guarded.items() if path not in faults}
        raise Refused("Nothing was applied:", faults | protections, " ".join(advice))
