"""Does what each kind of step says. Both dialects' kinds are here and nowhere else."""

from __future__ import annotations

from cloche_runner.shared import preflight
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import render
from cloche_runner.steps.attempts import run_bash
from cloche_runner.steps.results import Details, StepResult, failed, join_lines
from cloche_runner.steps.scope import Pause
from cloche_runner.system import channel
from cloche_runner.system.processes import MAX_OUTPUT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.scope import RunSteps, Scope

MAX_GATE_PROMPT = 100_000


async def offer_shell(scope: Scope, step: PlanStep | None) -> None:
    """Opens a shell in place of this step, or after the last, if the run is for `runs shell`."""
    if scope.run.start["shell"]:
        from cloche_runner.steps.shell import open_shell

        await open_shell(scope, step)


async def execute(scope: Scope, step: PlanStep, key: str, run_steps: RunSteps) -> StepResult:
    """Runs a step, with its `parse_json` and `auto_stage`. Raises StepError for some failures, and returns others."""
    if step["kind"] not in ("recipe", "loop"):
        await offer_shell(scope, step)
    problem = step.get("defect") or scope.halt_reason()
    if problem:
        raise StepError(problem)
    directory = scope.directory_for(step)
    dirty_before = None
    if step.get("auto_stage"):
        from cloche_runner.steps import auto_stage

        dirty_before = await auto_stage.dirty_paths(scope.context.environment(), directory)
    result = await _run_by_kind(scope, step, key, directory, run_steps)
    if result.details.output_truncated and _is_passed_on(scope, step):
        return _too_large(result)
    if result.status == "completed" and step.get("parse_json"):
        from cloche_runner.steps.json_output import with_json_output

        result = await with_json_output(scope, step, key, directory, result)
    if result.status == "completed" and dirty_before is not None:
        await auto_stage.stage_since(dirty_before, scope.context.environment(), directory)
    return result


async def _run_by_kind(scope: Scope, step: PlanStep, key: str, directory: str, run_steps: RunSteps) -> StepResult:
    match step["kind"]:
        case "bash":
            return await _run_bash_step(scope, step, key, directory)
        case "agent":
            from cloche_runner.steps import agents

            return await agents.run_agent(scope, step, key, directory, agents.prompt_of(scope, step))
        case "recipe":
            return await _run_recipe_step(scope, step, key, directory, run_steps)
        case "loop":
            from cloche_runner.steps.loops import run_loop

            return await run_loop(scope, step, key, run_steps)
        case "approval":
            return _pause(scope, step, key)


async def _run_bash_step(scope: Scope, step: PlanStep, key: str, directory: str) -> StepResult:
    if scope.is_amplifier:
        from cloche_runner.steps.words import with_words

        step = with_words(step, scope.context.values)
    result = await run_bash(scope, step, key, directory)
    if "not a git repository" in result.error.lower():  # git's English, so it only adds advice
        advice = preflight.git_required(scope.recipe["name"], step["id"], directory)
        channel.note(advice)
        result.error += f"\n{advice}"
    return result


async def _run_recipe_step(scope: Scope, step: PlanStep, key: str, directory: str, run_steps: RunSteps) -> StepResult:
    from cloche_runner.steps.sub_recipes import run_sub_recipe

    result = await run_sub_recipe(scope, step, key, directory, run_steps)
    if result.status == "failed" and step.get("recover") and not scope.halt_reason() and not result.is_fatal:
        from cloche_runner.steps.agents import recover

        return await recover(scope, step, key, directory, result.error)
    return result


def _pause(scope: Scope, step: PlanStep, key: str) -> StepResult:
    """Stops the run at a gate. Once it is approved, a gate is replayed and never gets here."""
    stage, _stage_index = step["stage"]
    prompt = render(step["gate"]["prompt"], scope.context.values)
    if scope.run.pause is None:  # of parallel rounds, the first to reach a gate counts
        scope.run.pause = Pause(step["gate"], key, stage, prompt[:MAX_GATE_PROMPT])
    scope.run.stopped.set(f"stage '{stage}' is waiting for approval")
    return StepResult("paused")


def _is_passed_on(scope: Scope, step: PlanStep) -> bool:
    """Tells whether anything but the log gets the step's output."""
    return "output" in step or "parse_json" in step or scope.is_collected


def _too_large(result: StepResult) -> StepResult:
    """No `continue_on_error` passes over this failure, since the next steps would then run on an empty value."""
    reason = f"its output is over {MAX_OUTPUT:,} bytes, which is too much to pass on; write it to a file in $TMPDIR"
    details = Details(pid=result.details.pid, usage=result.details.usage)
    details.attempts = result.details.attempts
    return failed(join_lines(reason, result.error), details, is_fatal=True)
