"""Runs a job in a container, and leaves a complete record and nothing else, however that ends."""

import json
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloche_policy.model import Policy, to_data
from cloche_policy.secrets import without_secrets
from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import FrameError, Message
from cloche_runner.shared.messages import Start
from cloche_sandbox.amplihack import external
from cloche_sandbox.changes import held
from cloche_sandbox.changes.freezing.baseline import Watch
from cloche_sandbox.changes.repos.start import Starts
from cloche_sandbox.changes.rules import moved
from cloche_sandbox.channel.report import Report
from cloche_sandbox.channel.wire import Closed, Wire
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.faults import describe
from cloche_sandbox.core.wording import name_some
from cloche_sandbox.engines.docker import container
from cloche_sandbox.engines.docker.client import Engine, EngineError
from cloche_sandbox.gateway.network import Network
from cloche_sandbox.records import history
from cloche_sandbox.records.results import MAX_HIDDEN, PAUSED, Facts
from cloche_sandbox.records.steps import fatal_failure
from cloche_sandbox.records.store import Record, Store, write_json
from cloche_sandbox.run import advice, recovery
from cloche_sandbox.run.chosen_recipes import ChosenRecipes
from cloche_sandbox.run.preparation import Stage, prepare
from cloche_sandbox.run.request import Job, places_for
from cloche_sandbox.run.session import Abandoned, CannotMount, Handlers, Session
from cloche_sandbox.workspace.areas import own_folders

if TYPE_CHECKING:
    from cloche_sandbox.agents.grants import AgentGrant


class Execution:
    def __init__(self, job: Job, policy: Policy, caller: Caller, record: Record, facts: Facts, report: Report) -> None:
        self.job, self.policy, self.caller, self.environ = job, policy, caller, caller.environ
        self.record, self.facts, self.report = record, facts, report

    def run(self) -> None:
        """Sets `facts["status"]`, unless it raises because no step could start."""
        facts, report, store = self.facts, self.report, Store(self.environ)
        self.record.live.mkdir(0o700, exist_ok=True)
        try:
            with closing(Engine(self.environ)) as engine:
                with Network(self.policy, self.environ, report) as network:
                    recovery.sweep(store, engine, report.notice)
                    history.tidy(store, report.notice, facts["workspaces"])
                    stage = self._mounted_or_copied(engine, network)
                self._wrap_up(engine)
        finally:
            if facts["status"] == "running" and not report.steps.results:
                with suppress(OSError):
                    file_tree.remove(str(self.record.live))
                if not recovery.go_back(self.record, facts):
                    self.record.remove()
        held.settle(self.record, facts, self.policy.workspace.changes, store)
        self._name_hidden(stage)
        facts["notes"] += advice.missing_programs(report.missing_programs, self.environ) + network.notes(
            failed=facts["status"] != "success"
        )

    def _name_hidden(self, stage: Stage) -> None:
        paths = advice.hidden_paths(stage.areas, stage.scans, own_folders(self.environ))
        for path in paths:
            self.report.notice(f"Hidden: {path}", detail=True)
        self.facts.update(hidden=self.report.masker.value(paths[:MAX_HIDDEN]), hidden_count=len(paths))
        self.facts["notes"] += advice.hidden_files(stage.areas, stage.scans, paths)
        self.facts["notes"] += advice.idle_show_flags(stage.areas, stage.scans, self.policy.workspace.show)

    def _mounted_or_copied(self, engine: Engine, network: Network) -> Stage:
        """Only the engine can tell whether it can mount our files, so a failure to is followed by a try at copying."""
        failure = ""
        while True:
            with Watch(self.record.live) as watch:
                stage, agent = prepare(
                    engine,
                    self.record,
                    self.job,
                    self.policy,
                    self.environ,
                    self.report.notice,
                    failure,
                    watch.start_noting,
                )
                try:
                    self._in_container(engine, stage, agent, network, watch)
                    return stage
                except EngineError as error:
                    if self.facts["status"] != "running":
                        self.facts["notes"].append(f"Warning: {error}")
                        return stage
                    if engine.sees_our_files and "bind source path does not exist" in str(error):
                        engine.sees_our_files = False
                    elif stage.copied or not (isinstance(error, CannotMount) or "mount" in str(error).lower()):
                        raise
                    failure = str(error)
                    self.report.notice(
                        f"Copying the workspace, since the engine cannot mount it: {failure}", detail=True
                    )
            recovery.clear(engine, self.record)
            self.record.live.mkdir(0o700)

    def _in_container(
        self, engine: Engine, stage: Stage, agent: "AgentGrant | None", network: Network, watch: Watch
    ) -> None:
        watch.start_hashing(stage.scans)
        chosen = self._chosen_recipes(stage)
        facts, transfer = self.facts, "copy" if stage.copied else "mount"
        facts.update(engine=engine.endpoint, image=stage.image.name, image_id=stage.image.id, transfer=transfer)
        facts.update(moved.facts_for(facts["workspaces"]))
        self.record.write(facts)
        request = self.job.saved_request()
        redaction = self.report.redaction
        request["context"] = {
            key: redaction.texts.text(text)
            for key, text in request["context"].items()
            if key not in redaction.context_keys
        }
        saved = {"request": request, "policy": to_data(without_secrets(self.policy))}
        write_json(self.record.folder / "request.json", saved)
        recovery.remember(self.record, stage)
        with (
            container.running(engine, stage.config) as running,
            Session(running, stage, self.record, self.caller.stop) as session,
        ):
            handlers = {**network.attach(session), **self._handlers(session.wire, agent, network)}
            handlers["choose"] = partial(chosen.reply, session.wire)
            # While the runner starts, which takes longer.
            Starts(self.record).note(stage.areas, stage.scans, is_resumed="before_resume" in facts)
            session.open()
            watch.await_identities()
            facts["pid"] = running.pid
            self.report.notice(
                f"Container {running.id[:12]}: image {stage.image.name}, {transfer} transfer", detail=True
            )
            try:
                self._converse(session, handlers, watch)
            except Closed:
                said = session.wire.stderr.decode(errors="replace").strip().splitlines()
                cause = f"the runner failed: {said[-1]}" if said else _cause_of_death(engine, running.id)
                facts.update(status="failure", cut_off=True, error=cause)
            except FrameError as error:
                facts.update(status="failure", cut_off=True, error=f"the runner sent {error}, so the run was ended")
            except Abandoned as error:
                facts.update(status="failure", error=str(error))
            except OSError as error:
                error.filename = error.filename or self.record.folder
                facts.update(status="failure", error=describe(error, self.environ))

    def _chosen_recipes(self, stage: Stage) -> ChosenRecipes:
        scanned = zip(stage.areas, stage.scans, strict=True)
        hidden = {Path(area.source, path) for area, scan in scanned if area.source for path in scan.hidden}
        return ChosenRecipes(self.job, self.policy, places_for(self.job.request, self.environ), hidden, self.record)

    def _handlers(self, wire: Wire, agent: "AgentGrant | None", network: Network) -> Handlers:
        """For what the runner may ask of agents, nested recipes, gates and shells."""

        def no_agent(message: Message, _body: bytes) -> None:
            wire.send(
                "answer",
                id=message["id"],
                refusal="no agent CLI is granted to nested recipes; see --agent",
                reason="No agent runs.",
            )

        def answer_nested(message: Message, body: bytes) -> None:
            from cloche_sandbox.amplihack import nested

            if message["kind"] == "compile":
                answer = nested.compile_request(body, self.policy, places_for(self.job.request, self.environ))
            else:
                answer = nested.result(message, body, self.report)
            wire.send("answer", id=message["id"], **answer)

        def paused(message: Message, _body: bytes) -> None:
            self.facts["gate"] = self.report.masker.value(message) | {"since": time.time()}

        handlers: dict[str, Any] = dict.fromkeys(("agent", "agent_done", "tool"), no_agent)
        handlers |= {"compile": answer_nested, "nested_result": answer_nested, "paused": paused}
        if agent:
            from cloche_sandbox.agents.calls import Agents

            handlers |= Agents(agent, network, self.report, wire, self.caller.confirm).handlers()
        return handlers | (self.job.shell(wire) if self.job.shell else {})

    def _converse(self, session: Session, handlers: Handlers, watch: Watch) -> None:
        job, facts, report = self.job, self.facts, self.report
        report.store_in(self.record)
        if "before_resume" in facts:
            report.store("journal", {"kind": "resumed"})
        for note in session.stage.notes:
            report.notice(note)
        report.announce(job.plan)
        start: Start = {
            "timeout": self.policy.timeouts.run,
            "replay": dict(job.replay),
            "began": facts["started_at"],
            "want_context": job.request.want_context,
            "shell": bool(job.shell),
        }
        session.fill(job.earlier_files, watch.baselines)
        finished, context = session.run(job.plan, start, report, handlers)
        success = finished["success"] and not report.steps.running and not fatal_failure(report.steps.results)
        facts.update(status=PAUSED if "gate" in facts else "success" if success else "failure", error=finished["error"])
        if job.request.runner == "external" and not external.unwrap(report.steps.results):
            facts.update(status="failure", cut_off=True, error=facts["error"] or "recipe-runner-rs gave no result")
        with suppress(ValueError, RecursionError):
            facts["context"] = report.masker.value(json.loads(context))
        if outside := finished.get("outside"):
            facts["notes"].append(
                f"Not kept, since it is outside the workspace: {name_some(outside)}. "
                "Steps can write in the workspace, or to $AMPLIHACK_WORKFLOW_ARTIFACT_DIR."
            )
        frozen = session.collect(report.redaction.files, watch.finish(), resumable=not success)
        facts |= held.keep(self.record, frozen, report.redaction)
        if facts["status"] == "success" and (lost := frozen.not_kept()):
            reason = f"the disk limit was reached, so {name_some(lost)} was not kept; raise limits.disk in the policy"
            facts.update(status="failure", error=reason)

    def _wrap_up(self, engine: Engine) -> None:
        facts, report = self.facts, self.report
        facts["error"] = report.masker.text(facts["error"])
        report.fail_running(facts["error"] or "the runner did not finish it")
        try:
            if "changes" not in facts:
                facts |= recovery.salvage(engine, self.record, facts, report.redaction)
            facts.pop("before_resume", None)
            self.record.write(facts)  # before the layers go, so that a kill in between cannot lose the changes
            recovery.clear(engine, self.record)
        except (ClocheError, OSError) as error:
            facts["notes"].append(recovery.still_there(self.record, error))


def _cause_of_death(engine: Engine, container_id: str) -> str:
    try:
        with engine.asking("tell what happened"):
            filters = {"container": container_id, "event": "oom"}
            if list(engine.api.events(since=1, until=f"{time.time():.6f}", filters=filters)):
                return "the memory limit was reached and the container ended; raise limits.memory in the policy"
    except EngineError:
        return f"the engine at {engine.endpoint} stopped answering"
    return "the container was stopped from outside before the run ended"
