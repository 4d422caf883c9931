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
from cloche_runner.steps.state import Outcome, failed
from cloche_runner.system import channel, event_loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.state import Frame, Results

HOOK_SECONDS = 30
MAX_PARALLEL = 50
MAX_ERROR = 200_000


async def run_top(frame: Frame) -> tuple[bool, str]:
    """Whether the run succeeded, and why not if no step says so."""
    if (error := frame.preflight()) and not frame.run.start["shell"]:
        step: PlanStep = {"id": preflight.STEP_ID, "kind": "bash"}
        channel.write(pack(started_message(frame.recipe, step, f"{frame.prefix}preflight", 0, runs=False)))
        _report(f"{frame.prefix}preflight", failed(error))
        return False, ""
    success, _ = await run_steps(frame)
    await offer_shell(frame, None)
    return success, "" if success else frame.halted()


async def run_steps(frame: Frame) -> tuple[bool, Results]:
    results: Results = []
    # A step with no group is a group of one.
    for _, group in groupby(enumerate(frame.recipe["steps"]), lambda member: member[1].get("group", member[0])):
        first = (members := list(group))[0][1]
        if frame.halted():
            return False, results
        # `skip_remaining` ends a stage, but not its gate.
        if frame.skipping and first.get("stage") == results[-1][0].get("stage") and first["kind"] != "approval":
            continue
        frame.skipping = False
        results += (done := await _run_group(frame, members))
        if any(outcome.ends_recipe() for _, outcome in done):
            return False, results
        frame.skipping |= "skips_rest" in first and done[0][1].status == "failed"
    return True, results


async def _run_group(frame: Frame, members: list[tuple[int, PlanStep]]) -> Results:
    """Every member sees the context from before the group; their outputs are stored afterwards, in file order."""
    replay = frame.run.start["replay"]
    hooked = [index for index, step in members if not step.get("filtered") and f"{frame.prefix}{index}" not in replay]
    for _ in hooked:
        await _hook(frame, "pre_step")
    outcomes: dict[int, Outcome] = {}
    if len(members) > 1:
        shell = [(index, step) for index, step in members if step["kind"] == "bash"][:MAX_PARALLEL]
        together = await event_loop.gather([_run_step(frame, *member) for member in shell], len(shell))
        outcomes = {index: outcome for (index, _), outcome in zip(shell, together, strict=True)}
    for index, step in members:
        if index not in outcomes:
            outcomes[index] = await _run_step(frame, index, step)
    for index, _ in members:
        frame.context.update(outcomes[index].stored)
        outcomes[index].stored = {}
        if index in hooked:
            await _hook(frame, "on_error" if outcomes[index].status == "failed" else "post_step")
    return [(step, outcomes[index]) for index, step in members]


async def _hook(frame: Frame, name: str) -> None:
    if (script := frame.recipe["hooks"].get(name)) and not frame.halted() and not frame.run.start["shell"]:
        try:
            await run_script(frame, script, frame.directory, frame.deadline_for(HOOK_SECONDS, "the hook"), None, {})
        except StepError as error:
            channel.note(f"Warning: the {name} hook did not run: {error}", detail=True)


async def _run_step(frame: Frame, index: int, step: PlanStep) -> Outcome:
    key, began = f"{frame.prefix}{index}", event_loop.now()
    if frame.is_amplifier:
        from cloche_runner.steps import amplifier

        amplifier.introduce(frame, step, index)
    outcome = _settled(frame, step, key)
    channel.write(pack(started_message(frame.recipe, step, key, index, runs=outcome is None)))
    if outcome is None:
        try:
            if frame.is_amplifier:
                amplifier.require_defined(amplifier.templates(step), frame.context.values)
            outcome = _if_it_fits(await execute(frame, step, key, run_steps))
        except StepError as error:
            outcome = failed(str(error))
        if outcome.status == "failed" and not outcome.details.pop("bare_error", False):
            outcome.error = f"Step '{step['id']}' failed: {outcome.error}"
    if outcome.status == "failed" and frame.run.gate and step["kind"] in ("recipe", "loop"):
        outcome = Outcome("paused")
    if outcome.status == "failed":
        outcome.details["tolerated"] = "tolerated" in step and not outcome.fatal and not frame.halted()
    if frame.is_amplifier:
        amplifier.conclude(frame, step, outcome)
    elif outcome.status == "completed" and "output" in step:
        outcome.stored[step["output"]] = from_output(outcome.output)
    outcome.duration = event_loop.now() - began
    _report(key, outcome)
    outcome.output = ""  # the host and the context have it
    return outcome


def _if_it_fits(outcome: Outcome) -> Outcome:
    """A loop or a sub-recipe can gather more than one message holds."""
    if len(outcome.output) > MAX_BODY // 4 and len(encode(outcome.output)) > MAX_BODY:
        outcome = failed(f"its value is over {MAX_BODY >> 20} MiB; have its steps write to files in $TMPDIR")
        outcome.fatal = True
    return outcome


def _settled(frame: Frame, step: PlanStep, key: str) -> Outcome | None:
    """The outcome of a step that does not start."""
    run = frame.run
    if step.get("filtered"):
        return Outcome("skipped")
    if "condition" in step:
        from cloche_runner.shared.conditions import amplifier, amplihack

        holds = amplifier.holds if frame.is_amplifier else amplihack.holds
        try:
            if not holds(step["condition"], frame.context.values):
                return Outcome("skipped")
        except StepError as error:
            return failed(f"Condition error: {error}")
    counted = ("agent",) if frame.is_amplifier else ("agent", "bash")
    if step["kind"] in counted and "defect" not in step:
        if run.steps_started >= (most := run.plan["max_total_steps"]):
            outcome = failed(f"Total step limit ({most}) exceeded; raise recursion.max_total_steps")
            outcome.fatal = True
            return outcome
        run.steps_started += 1
    if (earlier := run.start["replay"].get(key)) and earlier["whole"]:
        return Outcome(earlier["status"], earlier["output"], earlier["error"], replayed=True, **earlier["details"])
    return None


def _report(key: str, outcome: Outcome) -> None:
    outcome.error = outcome.error[:MAX_ERROR]
    details = {name: value for name, value in outcome.details.items() if value is not False}
    body = encode(outcome.output)
    channel.send(
        "ended", body, key=key, status=outcome.status, error=outcome.error, duration=outcome.duration, **details
    )
