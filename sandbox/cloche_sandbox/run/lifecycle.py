"""A run from end to end: its record, its events and its result. `execution` has the part that needs an engine."""

import os
import time
from typing import Any

from cloche_policy import layers, secrets
from cloche_policy.model import Policy
from cloche_recipe.tree import ExtendsError
from cloche_runner.shared import preflight
from cloche_runner.shared.frames import started_message
from cloche_runner.shared.values import starting_context
from cloche_sandbox.amplihack import pointer
from cloche_sandbox.channel.report import Report
from cloche_sandbox.core import gaps
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.core.faults import explained
from cloche_sandbox.guest import variables
from cloche_sandbox.records import results
from cloche_sandbox.records.results import Facts
from cloche_sandbox.records.store import Record, Store
from cloche_sandbox.run import run_secrets
from cloche_sandbox.run.request import Job, Request, make_job


def new_run_id() -> str:
    """A version 4 UUID. The uuid module takes 3 ms to import."""
    digits = os.urandom(16).hex()
    return (
        f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{'89ab'[int(digits[16], 16) % 4]}{digits[17:20]}-{digits[20:]}"
    )


@explained()
def run(request: Request, policy: Policy, caller: Caller) -> results.Result:
    variables.check_depth(caller.environ)
    try:
        job = make_job(request, policy, caller.environ)
    except ExtendsError as error:
        facts = {"recipe_name": error.recipe_name, "run_id": new_run_id(), "status": "failure", "error": str(error)}
        return results.build(facts, [])
    return run_job(job, policy, caller)


def run_job(job: Job, policy: Policy, caller: Caller, record: Record | None = None) -> results.Result:
    """`record` is that of a run which this one takes up again."""
    began, run_id, environ, listener = (
        time.monotonic(),
        record.id if record else _unused(job.request.run_id, caller),
        caller.environ,
        caller.listener,
    )
    earlier = record.read() if record else None
    salt = earlier["salt"] if earlier else gaps.new_salt()
    redacting = run_secrets.for_run(job, policy, environ, salt)
    masker = redacting.masker
    first = pointer.early(run_id, job.name, job.workspace, masker.value(starting_context(job.plan)))
    facts: Facts = {
        "run_id": run_id,
        "recipe_name": job.name,
        "status": "running",
        "started_at": timestamp(),
        "called_from": os.getcwd(),
        "started_from": os.path.realpath(job.request.working_dir),
        "workspaces": [area.source for area in job.workspace.areas if area.role == "workspace" and area.source],
        "recipe_path": str(job.path),
        "recipe_digest": job.digest,
        "policy_digest": layers.digest(secrets.without_secrets(policy)),
        "runner": job.request.runner,
        "masked": list(redacting.variables),
        "secret_context": list(redacting.context_keys),
        "secrets_set": secrets.set_by_value(policy),
        "salt": salt,
        "notes": [],
    }
    if record and earlier:
        facts |= {
            "called_from": earlier["called_from"],
            "before_resume": {"facts": earlier, "journal": record.journal_size()},
        }
    with Report(run_id, job.name, listener, redacting, environ) as report:
        listener({"type": "pointer", "pointer": first})
        _introduce(job, report)
        try:
            if job.request.dry_run:
                _dry_run(job, facts, report)
            else:
                from cloche_sandbox.run.execution import Execution

                record = record or report.enter_context(Store(environ).create(run_id))
                Execution(job, policy, caller, record, facts, report).run()
        finally:
            started = facts["status"] != "running"
            status = "success" if facts["status"] == "success" else "failure"
            status = "spawn_failure" if not started else "parse_failure" if facts.pop("cut_off", False) else status
            last = pointer.final(first, status, facts.pop("pid", None), report.jsonl_path)
            if started:
                ending = {"success": "completed", results.PAUSED: "paused"}.get(facts["status"], "failed")
                listener({"type": "recipe", "name": job.name, "status": ending})
            listener({"type": "pointer", "pointer": last})
        facts["notes"] = masker.value(facts["notes"])
        facts.update(log_pointer=pointer.summary(last), heartbeats=report.heartbeats)
        facts.update(duration=round(time.monotonic() - began, 6), step_count=len(report.steps.results))
        if record:
            try:
                record.write(facts)
            except OSError as error:
                facts["notes"].append(f"Warning: the run's record is incomplete: {error.strerror}: {record.folder}")
    return results.build(facts, report.steps.results)


def _unused(wanted: str, caller: Caller) -> str:
    return wanted if wanted and not Store(caller.environ).record(wanted).folder.exists() else new_run_id()


def _introduce(job: Job, report: Report) -> None:
    report.notice(f"Executing recipe: {job.name}", detail=True)
    if job.request.dry_run:
        report.notice("DRY RUN MODE - No actual execution", detail=True)
    if inferred := job.given.inferred:
        sources = ", ".join(f"{key} (from ${variable})" for key, variable in inferred.items())
        report.notice(f"[context] Inferred {len(inferred)} variable(s): {sources}", detail=True)
    for line in (*(f"Warning: {warning}" for warning in job.warnings), *job.workspace.notes):
        report.notice(line)


def _dry_run(job: Job, facts: Facts, report: Report) -> None:
    recipe = job.plan["recipes"][job.plan["top"]]
    report.announce(job.plan)
    error = preflight.check(recipe, starting_context(job.plan), facts["started_from"], report.notice)
    steps: list[Any] = [{"id": preflight.STEP_ID, "kind": "bash"}] if error else recipe["steps"]
    for index, step in enumerate(steps):
        key, subject = str(index), step.get(step["kind"] if step["kind"] in ("agent", "recipe") else "id", step["id"])
        status = "failed" if error else "skipped" if step.get("filtered") else "completed"
        report.started(started_message(recipe, step, key, index, runs=status == "completed"))
        output = f"[DRY RUN] Would execute {step['kind']}: {subject}" if status == "completed" else ""
        report.ended({"key": key, "status": status, "error": error, "duration": 0.0}, output.encode(errors="replace"))
    facts["status"] = "failure" if error else "success"
