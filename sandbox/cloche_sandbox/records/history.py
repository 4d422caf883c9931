"""What can be done with past runs, short of applying their changes."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from cloche_policy.folders import JOURNALS
from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.records.store import Busy, Record, Store, read_frames

KEPT_DAYS = 30
_LISTED = ("run_id", "recipe_name", "status", "started_at", "duration", "started_from", "changes")


def open_store(environ: Mapping[str, str], say: Callable[[str], None]) -> Store:
    """The store, once any run that died has been swept. Only that needs an engine."""
    store = Store(environ)
    finish_applying(store, say)
    if any(_is_dead(store, store.record(run_id)) for run_id in store.ids("live")):
        from cloche_sandbox.engines.docker.client import Engine
        from cloche_sandbox.run import recovery

        try:
            with closing(Engine(environ)) as engine:
                recovery.sweep(store, engine, say)
        except ClocheError as error:
            say(f"Warning: a run that died is still to be cleared up. {error}")
    return store


def finish_applying(store: Store, say: Callable[[str], None], workspaces: Sequence[str] = ()) -> None:
    """Settle what a killed `apply` or `undo` left. Raises ClocheError if that fails for one of `workspaces`."""
    if not store.ids(JOURNALS):
        return
    from cloche_sandbox.changes.applying import settling

    settled = settling.settle_all(store)
    for run_id in settled.rolled_back:
        say(f"Applying or undoing run {run_id[:8]} was cut short, so the workspace is back as it was before.")
    settling.require_none(settled.stuck, workspaces)
    for stuck in settled.stuck:
        if stuck.stops([os.getcwd()]):
            say(f"Warning: {stuck.message}")


def tidy(store: Store, say: Callable[[str], None], workspaces: Sequence[str]) -> None:
    """Before a run in these workspaces. Once a day, this also removes old records that hold no changes."""
    finish_applying(store, say, workspaces)
    stamp = store.folder / "pruned"
    if stamp.exists() and stamp.stat().st_mtime > time.time() - 86400:
        return
    stamp.touch()
    for record in map(store.record, store.ids()):
        with suppress(ClocheError, OSError):
            is_old = (record.folder / "run.json").stat().st_mtime < time.time() - KEPT_DAYS * 86400
            if is_old and not holds_changes(record):
                remove(record)


def _is_dead(store: Store, record: Record) -> bool:
    try:
        with store.gate(fcntl.LOCK_EX), suppress(FileNotFoundError):
            record.lock().unlock()
    except Busy:
        return False
    return True


def listing(store: Store) -> list[dict[str, Any]]:
    return [
        {name: facts[name] for name in _LISTED if name in facts} | {"size": record.size()}
        for record, facts in store.newest_first()
    ]


def logs(record: Record, step: str | None) -> Iterator[tuple[str, str, bytes]]:
    """What the steps printed, in order: the step's path of ids, the stream, and the bytes."""
    record.read()
    names: dict[str, str] = {}
    for message, _ in read_frames(record.folder / "journal"):
        if message["kind"] == "started":
            parent = names.get(message["key"].rpartition(".")[0])
            names[message["key"]] = f"{parent}/{message['id']}" if parent else message["id"]
    wanted = {key for key, name in names.items() if step is None or f"/{step}/" in f"/{name}/"}
    if step and not wanted:
        raise ClocheError(f"Run {record.id[:8]} has no step '{step}'; `cloche runs show` lists its steps.")
    for message, body in read_frames(record.folder / "logs"):
        if message["key"] in wanted:
            yield names[message["key"]], message["stream"], body


def requests(record: Record, step: str | None) -> list[dict[str, Any]]:
    """The gateway's audit log."""
    record.read()
    return [
        {name: value for name, value in entry.items() if name != "kind"}
        for entry, _ in read_frames(record.folder / "network")
        if step is None or any(f"/{step}/" in f"/{name}/" for name in entry["steps"])
    ]


def holds_changes(record: Record) -> bool:
    """Whether removing the run would lose work. On doubt, it would."""
    try:
        changes = record.read().get("changes", {"state": "held"})
    except ClocheError:
        return True
    return changes["state"] == "held" or bool(changes.get("excluded"))


def remove(record: Record) -> None:
    """Frees the run's space, with or without an engine. The next sweep takes what only the engine can remove."""
    with record:
        record.remove()
        for upper in record.live.glob("*/upper"):
            file_tree.remove(str(upper))
        with suppress(PermissionError):  # the kernel leaves a folder there that only root can enter
            for layers in record.live.glob("*/"):
                file_tree.remove(str(layers))
            file_tree.remove(str(record.live))
