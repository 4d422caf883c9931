"""`--dry-run`: reports each top-level step as it would be reached, with no sandbox and no record."""

from cloche_runner.shared import preflight
from cloche_runner.shared.frames import started_message
from cloche_runner.shared.messages import StepStatus
from cloche_runner.shared.plan import PlanStep
from cloche_runner.shared.values import starting_context
from cloche_sandbox.channel.messages import Ended, Started
from cloche_sandbox.core.codec import from_data
from cloche_sandbox.progress.reporter import Reporter
from cloche_sandbox.records.state import RunState, RunStatus
from cloche_sandbox.run.job import Job


def dry_run(job: Job, state: RunState, reporter: Reporter) -> RunState:
    """Only the recipe's checks of its context are really made, so only they can fail it."""

    def report(index: int, step: PlanStep, status: StepStatus, output: str = "", error: str = "") -> None:
        header = started_message(job.recipe, step, str(index), index, runs=status == "completed")
        reporter.step_started(from_data(Started, header, allow_unknown=True))
        reporter.step_ended(Ended(str(index), status, error, duration=0.0, body=output.encode(errors="replace")))

    reporter.recipe_started(job.plan)
    if error := preflight.check(job.recipe, starting_context(job.plan), state.started_from, reporter.notice):
        report(0, {"id": preflight.STEP_ID, "kind": "bash"}, "failed", error=error)
        return state._replace(status=RunStatus.FAILURE)
    for index, step in enumerate(job.recipe["steps"]):
        if step.get("filtered"):
            report(index, step, "skipped")
        else:
            report(index, step, "completed", f"[DRY RUN] Would execute {step['kind']}: {_subject(step)}")
    return state._replace(status=RunStatus.SUCCESS)


def _subject(step: PlanStep) -> str:
    if step["kind"] == "agent":
        return step.get("agent", step["id"])
    if step["kind"] == "recipe":
        return step.get("recipe", step["id"])
    return step["id"]
