"""Runs a recipe's steps in order: groups, hooks, conditions, what is stored and what is reported."""

from __future__ import annotations

from itertools import groupby

from cloche_runner.shared import preflight
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.frames import MAX_BODY, pack, started_message
from cloche_runner.shared.text import encode
from cloche_runner.shared.values import from_output
from cloche_runner.steps.actions import execute, offer_shell
from cloche_runner.steps.bash import run_script
from cloche_runner.steps.results import Details, FinishedStep, RecipeResult, RunResult, StepResult, failed
from cloche_runner.system import channel, scheduler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cloche_runner.shared.messages import Replayed
    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.scope import Scope

HOOK_SECONDS = 30
MAX_PARALLEL = 50
MAX_ERROR = 200_000
_MAX_CHARACTER_BYTES = 4


async def run_top(scope: Scope) -> RunResult:
    """Checks and runs a plan's top recipe."""
    error = scope.preflight_error()
    if error and not scope.run.start["shell"]:
        _report_failed_preflight(scope, error)
        return RunResult(success=False)
    result = await run_steps(scope)
    await offer_shell(scope, None)
    if result.success:
        return RunResult(success=True)
    return RunResult(success=False, halt_reason=scope.halt_reason())


async def run_steps(scope: Scope) -> RecipeResult:
    """Runs the steps of a recipe or a round, until one of them ends it or the run is halted."""
    steps = scope.recipe["steps"]
    finished: list[FinishedStep] = []
    for group in _groups(steps):
        if scope.halt_reason():
            return RecipeResult(finished, success=False)
        if scope.is_skipping_rest and _is_in_rest(steps[group[0]], after=finished[-1].step):
            continue
        scope.is_skipping_rest = False
        members = await _run_group(scope, group)
        finished += members
        if any(member.result.ends_recipe() for member in members):
            return RecipeResult(finished, success=False)
        first = members[0]
        if "skips_rest" in first.step and first.result.status == "failed":
            scope.is_skipping_rest = True
    return RecipeResult(finished, success=True)


def _groups(steps: list[PlanStep]) -> Iterator[list[int]]:
    """Yields the indexes of each parallel group. A step with no group is a group of one."""
    for _, indexes in groupby(range(len(steps)), key=lambda index: steps[index].get("group", index)):
        yield list(indexes)


def _is_in_rest(step: PlanStep, after: PlanStep) -> bool:
    """`skip_remaining` ends a stage, but not its gate."""
    return step.get("stage") == after.get("stage") and step["kind"] != "approval"


async def _run_group(scope: Scope, group: list[int]) -> list[FinishedStep]:
    """Every member sees the context from before the group; their outputs are stored afterwards, in file order."""
    steps = scope.recipe["steps"]
    with_hooks = [index for index in group if _has_hooks(scope, index)]
    for _ in with_hooks:
        await _run_hook(scope, "pre_step")
    results = await _run_members(scope, group)
    for index in group:
        result = results[index]
        scope.context.update(result.stored)
        result.stored = {}
        if index in with_hooks:
            await _run_hook(scope, "on_error" if result.status == "failed" else "post_step")
    return [FinishedStep(steps[index], results[index]) for index in group]


async def _run_members(scope: Scope, group: list[int]) -> dict[int, StepResult]:
    """Runs the bash steps at once, and then the others one by one. Returns the results by index."""
    results: dict[int, StepResult] = {}
    if len(group) > 1:
        bash_steps = [index for index in group if scope.recipe["steps"][index]["kind"] == "bash"]
        at_once = bash_steps[:MAX_PARALLEL]
        gathered = await scheduler.gather([_run_step(scope, index) for index in at_once], len(at_once))
        results = dict(zip(at_once, gathered, strict=True))
    for index in group:
        if index not in results:
            results[index] = await _run_step(scope, index)
    return results


def _has_hooks(scope: Scope, index: int) -> bool:
    is_replayed = scope.key_of(index) in scope.run.start["replay"]
    return not is_replayed and not scope.recipe["steps"][index].get("filtered")


async def _run_hook(scope: Scope, name: str) -> None:
    script = scope.recipe["hooks"].get(name)
    if not script or scope.halt_reason() or scope.run.start["shell"]:
        return
    deadline = scope.deadline_for(HOOK_SECONDS, "the hook")
    try:
        await run_script(scope, script, scope.directory, deadline, key=None, variables={})
    except StepError as error:
        channel.note(f"Warning: the {name} hook did not run: {error}", detail=True)


async def _run_step(scope: Scope, index: int) -> StepResult:
    """Takes one step from its `started` message to its `ended`."""
    step = scope.recipe["steps"][index]
    key = scope.key_of(index)
    began = scheduler.now()
    if scope.is_amplifier:
        from cloche_runner.steps import amplifier

        amplifier.set_built_in_names(scope, step, index)
    result = _result_without_running(scope, step, key)
    channel.write(pack(started_message(scope.recipe, step, key, index, runs=result is None)))
    if result is None:
        result = await _result_of_running(scope, step, key)
    if result.status == "failed" and scope.run.pause and step["kind"] in ("recipe", "loop"):
        result = StepResult("paused")  # at a gate inside it
    if result.status == "failed":
        result.details.tolerated = "tolerated" in step and not result.is_fatal and not scope.halt_reason()
    if scope.is_amplifier:
        amplifier.conclude(scope, step, result)
    elif result.status == "completed" and "output" in step:
        result.stored[step["output"]] = from_output(result.output)
    result.duration = scheduler.now() - began
    _report_end(key, result)
    result.output = ""  # the host and the context have it
    return result


def _result_without_running(scope: Scope, step: PlanStep, key: str) -> StepResult | None:
    """Returns None if the step is to run. One that is run or replayed counts towards the limit on steps."""
    run = scope.run
    if step.get("filtered"):
        return StepResult("skipped")
    try:
        if "condition" in step and not _holds(scope, step["condition"]):
            return StepResult("skipped")
    except StepError as error:
        failure = failed(f"Condition error: {error}")
        failure.is_condition_error = True
        return failure
    counted_kinds = ("agent",) if scope.is_amplifier else ("agent", "bash")
    if step["kind"] in counted_kinds and "defect" not in step:
        most = run.plan["max_total_steps"]
        if run.steps_started >= most:
            return failed(f"Total step limit ({most}) exceeded; raise recursion.max_total_steps", is_fatal=True)
        run.steps_started += 1
    earlier = run.start["replay"].get(key)
    if earlier and earlier["whole"]:
        return _replayed(earlier)
    return None


def _holds(scope: Scope, condition: str) -> bool:
    from cloche_runner.shared.conditions import amplifier, amplihack

    holds = amplifier.holds if scope.is_amplifier else amplihack.holds
    return holds(condition, scope.context.values)


def _replayed(earlier: Replayed) -> StepResult:
    details = Details(exit_code=earlier["details"].get("exit_code"), usage=earlier["details"].get("usage"))
    details.recovered = earlier["details"].get("recovered", False)
    details.replayed = True
    return StepResult(earlier["status"], earlier["output"], earlier["error"], details)


async def _result_of_running(scope: Scope, step: PlanStep, key: str) -> StepResult:
    try:
        if scope.is_amplifier:
            from cloche_runner.steps import amplifier

            amplifier.require_defined(amplifier.templates(step), scope.context.values)
        result = await execute(scope, step, key, run_steps)
    except StepError as error:
        result = failed(str(error))
    if not _fits_in_frame(result.output):  # a loop or a sub-recipe can gather that much
        advice = "have its steps write to files in $TMPDIR"
        result = failed(f"its value is over {MAX_BODY >> 20} MiB; {advice}", is_fatal=True)
    if result.status == "failed" and not result.has_bare_error:
        result.error = f"Step '{step['id']}' failed: {result.error}"
    return result


def _fits_in_frame(output: str) -> bool:
    """Encodes it only if its length leaves a doubt."""
    return len(output) * _MAX_CHARACTER_BYTES <= MAX_BODY or len(encode(output)) <= MAX_BODY


def _report_failed_preflight(scope: Scope, error: str) -> None:
    """Reports it as a step of its own."""
    step: PlanStep = {"id": preflight.STEP_ID, "kind": "bash"}
    key = f"{scope.key_prefix}preflight"
    channel.write(pack(started_message(scope.recipe, step, key, 0, runs=False)))
    _report_end(key, failed(error))


def _report_end(key: str, result: StepResult) -> None:
    result.error = result.error[:MAX_ERROR]
    channel.send(
        "ended",
        encode(result.output),
        key=key,
        status=result.status,
        error=result.error,
        duration=result.duration,
        **result.details.as_fields(),
    )
