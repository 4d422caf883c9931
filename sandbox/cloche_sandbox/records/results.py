"""A run's result: the same for a run that has just ended and for one read back from its record."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast

from cloche_runner.shared import preflight
from cloche_sandbox.records.steps import Step, Steps, every_step, failure_context, fatal_failure
from cloche_sandbox.records.store import Record, read_frames
from cloche_sandbox.run import advice

PAUSED = "paused_for_approval"
MAX_HIDDEN = 1000  # paths in `hidden`; `hidden_count` counts them all
Facts = dict[str, Any]  # what `run.json` holds


class Result(TypedDict):
    """Readers should ignore fields that they do not know."""

    recipe_name: str
    run_id: str
    success: bool
    status: str
    step_results: list[Step]
    duration: float
    duration_seconds: float
    progress_summary: dict[str, Any]
    notes: list[str]
    log_pointer: NotRequired[dict[str, Any]]
    error: NotRequired[str]
    failure_context: NotRequired[dict[str, Any]]
    recipe_digest: NotRequired[str]
    policy_digest: NotRequired[str]
    image: NotRequired[str]
    image_id: NotRequired[str]
    transfer: NotRequired[str]
    changes: NotRequired[dict[str, Any]]
    hidden: NotRequired[list[str]]
    hidden_count: NotRequired[int]
    artifacts: NotRequired[str]
    session_id: NotRequired[str]
    stage_name: NotRequired[str]
    approval_prompt: NotRequired[str]
    resume_command: NotRequired[str]
    usage: NotRequired[dict[str, float]]
    tools_blocked: NotRequired[int]
    context: NotRequired[dict[str, Any]]


def build(facts: Mapping[str, Any], steps: list[Step]) -> Result:
    success = facts["status"] == "success"
    is_refused = "refusal" in facts.get("changes", {})  # the steps succeeded, and `apply` did not
    last = steps[-1] if steps else {}
    progress = {
        "last_step_id": last.get("step_id"),
        "last_step_name": last.get("step_name"),
        "phase": last.get("phase"),
        "status": last.get("status"),
        "heartbeat_count": facts.get("heartbeats", 0),
        "log_path": facts.get("log_pointer", {}).get("log_paths", {}).get("jsonl"),
    }
    result = {
        "recipe_name": facts["recipe_name"],
        "run_id": facts["run_id"],
        "success": success,
        "status": {"success": "SUCCESS", "running": "RUNNING", PAUSED: PAUSED, "approved": "APPROVED"}.get(
            facts["status"], "FAILURE"
        ),
        "step_results": steps,
        "duration": facts.get("duration", 0.0),
        "duration_seconds": facts.get("duration", 0.0),
        "progress_summary": {name: value for name, value in progress.items() if value is not None},
        "notes": [
            *advice.changes(facts.get("changes", {}), facts["run_id"], unfinished=not (success or is_refused)),
            *([facts["withheld"]] if "withheld" in facts else []),
            *facts.get("notes", []),
        ],
    }
    result |= {
        name: facts[name] for name in Result.__annotations__ if name in Result.__optional_keys__ and facts.get(name)
    }
    usage: Counter[str] = Counter()
    for each in every_step(steps):
        usage.update(each.get("usage", {}))
        if "tools_blocked" in each:
            result["tools_blocked"] = result.get("tools_blocked", 0) + each["tools_blocked"]
    result |= {"usage": dict(usage)} if usage else {}
    if not success and (step := fatal_failure(steps)):
        result["failure_context"] = failure_context(step)
        result.setdefault("error", step["error"])
    short = facts["run_id"][:8]
    if facts["status"] == PAUSED:
        result |= {
            "session_id": facts["run_id"],
            "stage_name": facts["gate"]["stage"],
            "approval_prompt": facts["gate"]["prompt"],
        }
        result["notes"].append(f"To go on: `cloche runs approve {short}`, then `cloche runs resume {short}`.")
    elif facts.get("runner") == "external":
        from cloche_sandbox.amplihack.external import unwrap

        if theirs := unwrap(steps):
            ours = {
                name: value
                for name, value in result.items()
                if name not in ("step_results", "failure_context") and (name != "error" or theirs.get("success"))
            }
            result = theirs | ours
    elif (
        not success
        and steps
        and steps[0]["step_id"] != preflight.STEP_ID
        and facts["status"] != "denied"
        and not is_refused
        and facts.get("changes", {}).get("state") in ("held", "none")
    ):
        result["resume_command"] = f"cloche runs resume {short}"
        result["notes"].insert(0, f"To go on from the step that did not finish: {result['resume_command']}")
    return cast(Result, result)


def read(record: Record) -> Result:
    facts, steps = record.read(), Steps()
    for message, body in read_frames(record.folder / "journal"):
        if message["kind"] == "started":
            steps.started(message)
        elif message["kind"] == "ended":
            steps.ended(message, body)
        elif message["kind"] == "resumed":  # the steps that had finished are reported again
            steps = Steps()
    if facts["status"] != "running":
        for step in steps.running.values():
            reason = facts.get("error") or "the record was cut short"
            step.update(
                status="failed", error=f"Step '{step['step_id']}' did not finish: {reason}", elapsed_seconds=0.0
            )
    if len(steps.results) < facts.get("step_count", 0):
        facts["notes"] = [*facts.get("notes", []), "Warning: this record was cut short, so some steps are missing."]
    return build(facts, steps.results)
