"""Runs a job in a container, and leaves a complete record and nothing else, however that ends."""

import json
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial

from cloche_policy.model import Policy
from cloche_runner import tree
from cloche_runner.errors import ClocheError
from cloche_runner.frames import FrameError
from cloche_runner.messages import Start
from cloche_sandbox import advice, container, held, history, recovery
from cloche_sandbox.engine import Engine, EngineError
from cloche_sandbox.records import Record, Store
from cloche_sandbox.report import Report
from cloche_sandbox.request import Job
from cloche_sandbox.run import Facts, announce
from cloche_sandbox.session import Abandoned, CannotMount, Session, hand_over_volumes
from cloche_sandbox.stage import Stage, prepare
from cloche_sandbox.steps import fatal_failure
from cloche_sandbox.stop import Stop
from cloche_sandbox.wire import Closed
from cloche_sandbox.workspace import own_folders


def execute(
    job: Job, policy: Policy, environ: Mapping[str, str], record: Record, facts: Facts, report: Report, stop: Stop
) -> None:
    """Sets `facts["status"]`, unless it raises because no step could start."""
    try:
        with closing(Engine(environ)) as engine:
            recovery.sweep(Store(environ), engine, report.notice)
            history.tidy(Store(environ), report.notice)
            stage = _in_container(engine, job, policy, environ, record, facts, report, stop)
            _wrap_up(engine, record, facts, report)
    finally:
        if facts["status"] == "running" and not report.steps.results:
            with suppress(OSError):
                tree.remove(str(record.live))
            record.remove()
    held.settle(record, facts, policy.workspace.changes, Store(environ))
    facts["notes"] += advice.hidden_files(stage.areas, stage.scans, own_folders(environ))
    facts["notes"] += advice.missing_programs(report.missing_programs, environ)


def _in_container(
    engine: Engine,
    job: Job,
    policy: Policy,
    environ: Mapping[str, str],
    record: Record,
    facts: Facts,
    report: Report,
    stop: Stop,
) -> Stage:
    """Only the engine can tell whether it can mount our files, so a failure to is followed by a try at copying."""
    failure = ""
    while True:
        stage = prepare(engine, record, job.workspace, policy, environ, report.notice, failure)
        transfer = "copy" if stage.copied else "mount"
        facts.update(engine=engine.endpoint, image=stage.image.name, image_id=stage.image.id, transfer=transfer)
        record.write(facts)
        recovery.remember(record, stage)
        try:
            with container.running(engine, stage.config, partial(hand_over_volumes, engine, stage)) as running:
                session = Session(running, stage, record, stop)
                session.open()
                facts["pid"] = running.pid
                report.notice(
                    f"Container {running.id[:12]}: image {stage.image.name}, {transfer} transfer", detail=True
                )
                _converse(session, job, policy, facts, report)
                if facts.get("cut_off") and not facts["error"]:
                    facts["error"] = _cause_of_death(engine, running.id)
            return stage
        except EngineError as error:
            if facts["status"] != "running":
                facts["notes"].append(f"Warning: {error}")
                return stage
            if engine.sees_our_files and "bind source path does not exist" in str(error):
                engine.sees_our_files = False
            elif stage.copied or not (isinstance(error, CannotMount) or "mount" in str(error).lower()):
                raise
            failure = str(error)
            report.notice(f"Copying the workspace, since the engine cannot mount it: {failure}", detail=True)
            recovery.clear(engine, record)
            record.live.mkdir(0o700)


def _converse(session: Session, job: Job, policy: Policy, facts: Facts, report: Report) -> None:
    report.store_in(session.record)
    for note in session.stage.notes:
        report.notice(note)
    announce(job, report)
    start: Start = {
        "timeout": policy.timeouts.run,
        "replay": dict(job.replay),
        "want_context": job.request.want_context,
    }
    try:
        session.fill(job.earlier_files)
        finished, context = session.run(job.plan, start, report, {})
        success = finished["success"] and not report.steps.running and not fatal_failure(report.steps.results)
        facts.update(status="success" if success else "failure", error=report.masker.text(finished["error"]))
        with suppress(ValueError, RecursionError):
            facts["context"] = report.masker.value(json.loads(context))
        facts |= held.keep(session.record, session.collect(report.masker, resumable=not success))
    except Closed:
        said = session.wire.stderr.decode(errors="replace").strip().splitlines()
        facts.update(status="failure", cut_off=True, error=f"the runner failed: {said[-1]}" if said else "")
    except FrameError as error:
        facts.update(status="failure", cut_off=True, error=f"the runner sent {error}, so the run was ended")
    except Abandoned as error:
        facts.update(status="failure", error=str(error))
    except OSError as error:
        facts.update(
            status="failure", error=f"cannot write to {error.filename or session.record.folder}: {error.strerror}"
        )


def _cause_of_death(engine: Engine, container_id: str) -> str:
    try:
        with engine.asking("tell what happened"):
            filters = {"container": container_id, "event": "oom"}
            if list(engine.api.events(since=1, until=f"{time.time():.6f}", filters=filters)):
                return "the memory limit was reached and the container ended; raise limits.memory in the policy"
    except EngineError:
        return f"the engine at {engine.endpoint} stopped answering"
    return "the container was stopped from outside before the run ended"


def _wrap_up(engine: Engine, record: Record, facts: Facts, report: Report) -> None:
    facts["error"] = report.masker.text(facts["error"])
    report.fail_running(facts["error"] or "the runner did not finish it")
    try:
        if "changes" not in facts:
            facts |= recovery.salvage(engine, record, report.masker)
        # Written before the layers go, so that a kill in between cannot lose the changes.
        record.write({name: value for name, value in facts.items() if name != "context"})
        recovery.clear(engine, record)
    except (ClocheError, OSError) as error:
        facts["notes"].append(f"Warning: the next cloche command will finish clearing up after this run: {error}")
