"""After a container: keeps the changes, clears the layers, and finishes that job for runs that died."""

import fcntl
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import pack
from cloche_sandbox.changes import held
from cloche_sandbox.changes.freezing import baseline
from cloche_sandbox.changes.model.change_set import areas_from
from cloche_sandbox.channel.wire import Closed
from cloche_sandbox.core.faults import describe
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.engines.docker import container
from cloche_sandbox.engines.docker.client import Engine, EngineUnreachable
from cloche_sandbox.engines.docker.images import Image
from cloche_sandbox.records.store import Busy, Record, Store, read_json, write_json
from cloche_sandbox.run.preparation import Stage, require_workspaces, state_label
from cloche_sandbox.run.run_secrets import Redaction, for_record
from cloche_sandbox.run.session import Abandoned, Session
from cloche_sandbox.workspace.hiding.scanning import Scan

MARKER_BYTES = len(pack({"kind": "resumed"}))
KILLED = "the cloche process was killed"


def remember(record: Record, stage: Stage) -> None:
    """Enough to mount the layers again, and none of the operator's variables."""
    if not stage.copied:
        needed = {name: stage.setup["fixed"][name] for name in ("PATH", "HOME", "TMPDIR")}
        setup = {**stage.setup, "environment": {}, "fixed": needed, "witness": "/", "files": {}}
        scans = [scan.to_stored() for scan in stage.scans]
        write_json(record.live / "stage.json", {**stage._asdict(), "setup": setup, "scans": scans})


def _recall(record: Record) -> Stage | None:
    if not (path := record.live / "stage.json").exists():
        return None
    data = read_json(path)
    data.pop("stale", None)  # of format version 1
    scans = [Scan.from_stored(*row) for row in data["scans"]]
    return Stage(**{**data, "areas": areas_from(data["areas"]), "scans": scans, "image": Image(*data["image"])})


def salvage(engine: Engine, record: Record, facts: Mapping[str, Any], redaction: Redaction) -> dict[str, Any]:
    """Freeze what a container that ended early left in its layers. Returns the facts to add to the record."""
    earlier = facts.get("before_resume")
    # The layers of a resumed run have all of the earlier files only once a step has been reached.
    if earlier and (record.journal_size() <= earlier["journal"] + MARKER_BYTES or not _recall(record)):
        go_back(record, facts)
        return {name: earlier["facts"][name] for name in ("changes", "step_count") if name in earlier["facts"]}
    try:
        if stage := _recall(record):
            require_workspaces(stage)  # an OSError keeps the layers for a later try
            with container.running(engine, stage.config) as running, Session(running, stage, record, Stop()) as session:
                session.open()
                baselines = baseline.recall(record.live, stage.areas, stage.began)
                return held.keep(record, session.collect(redaction.files, baselines, resumable=True), redaction)
    except EngineUnreachable:
        raise
    except (ClocheError, Closed, Abandoned) as error:
        return {"changes": {"state": "lost", "reason": str(error) or "the files could not be read"}}
    return {"changes": {"state": "lost", "reason": "a copied workspace goes with its container"}}


def go_back(record: Record, facts: Mapping[str, Any]) -> bool:
    """If this was a resumed run, leave the record as it was before, so that it can be resumed again."""
    if earlier := facts.get("before_resume"):
        if record.journal_size():
            os.truncate(record.folder / "journal", earlier["journal"])
        record.write(earlier["facts"])
    return bool(earlier)


def clear(engine: Engine, record: Record) -> None:
    """Remove the layers, once no container has them."""
    for name in os.listdir(record.live):
        if name == "stage.json":
            continue
        try:
            file_tree.remove(str(record.live / name))
        except PermissionError:
            _empty_work_folder(engine, record, name)
            file_tree.remove(str(record.live / name))
    file_tree.remove(str(record.live))


def _empty_work_folder(engine: Engine, record: Record, name: str) -> None:
    """The kernel leaves a whiteout in a folder that only root can enter, and clears that at the next mount."""
    if stage := _recall(record):
        folder = record.live / name
        for layer in ("lower", "upper"):
            file_tree.remove(str(folder / layer))
            (folder / layer).mkdir()
        settings = stage.config["HostConfig"]
        mounts = [mount for mount in settings["Mounts"] if f"{folder}/work" in str(mount)]
        config = {**stage.config, "HostConfig": {**settings, "Mounts": mounts, "Tmpfs": {}}}
        with container.unstarted(engine, config, "clear the run's layers") as created:
            b"".join(engine.api.get_archive(created, mounts[0]["Target"])[0])  # reading a volume mounts it


def sweep(store: Store, engine: Engine, say: Callable[[str], None]) -> None:
    """Finish with every run whose lock is free but whose layers or container remain."""
    with engine.asking("list containers"):
        label = f"{container.STATE_LABEL}={state_label(store.folder)}"
        found = engine.api.containers(all=True, filters={"label": label})
    containers: dict[str, list[str]] = {run_id: [] for run_id in store.ids("live")}
    for each in found:
        containers.setdefault(each["Labels"].get(container.RUN_LABEL, "none"), []).append(each["Id"])
    for run_id, ids in containers.items():
        record = store.record(run_id)
        try:
            with store.gate(fcntl.LOCK_EX), suppress(FileNotFoundError):
                record.lock()
            try:
                for container_id in ids:
                    container.remove(engine, container_id)
                _finish(record, engine)
            finally:
                record.unlock()
        except Busy:
            continue
        except (ClocheError, OSError) as error:
            say(still_there(record, error))


def still_there(record: Record, error: ClocheError | OSError) -> str:
    short = record.id[:8]
    return (
        f"Warning: run {short} is not cleared up yet. {describe(error)} "
        f"The next cloche command tries again to keep its changes, and `cloche runs rm {short}` drops them."
    )


def _finish(record: Record, engine: Engine) -> None:
    if not record.live.exists():
        return
    facts: Mapping[str, Any] = {}
    with suppress(ClocheError):
        facts = record.read()
    if facts.get("engine", engine.endpoint) != engine.endpoint:
        return  # that engine may still have the layers mounted
    if facts and "changes" not in facts:
        ending = {"status": "interrupted", "error": KILLED} if facts["status"] == "running" else {}
        kept = salvage(engine, record, facts, for_record(facts, os.environ))
        record.write({name: value for name, value in facts.items() if name != "before_resume"} | ending | kept)
    if not facts and not (record.folder / "journal").exists():
        record.remove()
    clear(engine, record)
