"""What each kind of step does. Both dialects' kinds are here and nowhere else."""

from __future__ import annotations

from cloche_runner.shared import preflight
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import render, to_json
from cloche_runner.steps import git
from cloche_runner.steps.attempts import run_bash
from cloche_runner.steps.children import run_child
from cloche_runner.steps.state import Outcome, failed
from cloche_runner.system import channel
from cloche_runner.system.processes import MAX_OUTPUT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.state import Frame, RunSteps

RECOVER = (
    "A part of this recipe failed:\n\n{}\n\nFind out why, and finish its work. "
    "If, and only if, you succeed, make the last line of your answer exactly: STATUS: COMPLETE"
)
AS_JSON = (
    "You were given this task, and have done it:\n\n{}\n\nYour answer was:\n\n{}\n\n"
    "Give that answer again as the JSON that was asked for, with no other text. You have no tools."
)


async def offer_shell(frame: Frame, step: PlanStep | None) -> None:
    if frame.run.start["shell"]:
        from cloche_runner.steps.shell import open_shell

        await open_shell(frame, step)


async def execute(frame: Frame, step: PlanStep, key: str, run_steps: RunSteps) -> Outcome:
    if step["kind"] not in ("recipe", "loop"):
        await offer_shell(frame, step)
    if problem := step.get("defect") or frame.halted():
        raise StepError(problem)
    directory = frame.directory_for(step)
    dirty = await git.dirty_paths(frame.context.environment(), directory) if step.get("auto_stage") else None
    match step["kind"]:
        case "bash":
            if frame.is_amplifier:
                from cloche_runner.steps.words import with_words

                step = with_words(step, frame.context.values)
            outcome = await run_bash(frame, step, key, directory)
            if "not a git repository" in outcome.error.lower():
                channel.note(advice := preflight.git_required(frame.recipe["name"], step["id"], directory))
                outcome.error += f"\n{advice}"
        case "agent":
            outcome = await _agent(frame, step, key, directory, _prompt(frame, step))
        case "recipe":
            outcome = await run_child(frame, step, key, directory, run_steps)
            if outcome.status == "failed" and step.get("recover") and not (frame.halted() or outcome.fatal):
                outcome = await _recover(frame, step, key, directory, outcome)
        case "loop":
            from cloche_runner.steps.loops import run_loop

            outcome = await run_loop(frame, step, key, run_steps)
        case "approval":
            outcome = _pause(frame, step, key)
    if outcome.details.get("output_truncated") and _is_passed_on(frame, step):
        return _too_large(outcome)
    if outcome.status == "completed" and step.get("parse_json"):
        outcome = await _parse_json(frame, step, key, directory, outcome)
    if outcome.status == "completed" and dirty is not None:
        await git.stage_since(dirty, frame.context.environment(), directory)
    return outcome


def _is_passed_on(frame: Frame, step: PlanStep) -> bool:
    """Whether anything but the log gets the step's output."""
    return "output" in step or "parse_json" in step or frame.is_collected


def _too_large(outcome: Outcome) -> Outcome:
    """No `continue_on_error` passes over it, since the next steps would then run on an empty value."""
    reason = f"its output is over {MAX_OUTPUT:,} bytes, which is too much to pass on; write it to a file in $TMPDIR"
    details = {name: outcome.details[name] for name in ("pid", "attempts", "usage") if name in outcome.details}
    too_large = failed("\n".join(filter(None, (reason, outcome.error))), **details)
    too_large.fatal = True
    return too_large


def _pause(frame: Frame, step: PlanStep, key: str) -> Outcome:
    """Once it is approved, a gate is replayed and never gets here."""
    gate, stage = step["gate"], step["stage"][0]
    prompt = render(gate["prompt"], frame.context.values)[:100_000]
    frame.run.gate = frame.run.gate or {**gate, "key": key, "stage": stage, "prompt": prompt}
    frame.run.stopped.set(f"stage '{stage}' is waiting for approval")
    return Outcome("paused")


def _prompt(frame: Frame, step: PlanStep) -> str:
    parts = [render(step["prompt"], frame.context.values)]
    if frame.is_amplifier:
        parts = [f"MODE: {step['mode']}", *parts] if "mode" in step else parts
        parts += ["End your answer with the JSON that is asked for."] if step.get("parse_json") else []
    return "\n\n".join(parts)


async def _agent(
    frame: Frame, step: PlanStep, key: str, directory: str, prompt: str, *, no_tools: bool = False
) -> Outcome:
    from cloche_runner.steps.agents import run_agent

    try:
        return await run_agent(frame, step, key, directory, prompt, no_tools=no_tools)
    except StepError as error:
        return failed(str(error))


async def _recover(frame: Frame, step: PlanStep, key: str, directory: str, failure: Outcome) -> Outcome:
    plain: PlanStep = {"id": step["id"], "kind": "agent"}
    outcome = await _agent(frame, plain, key, directory, RECOVER.format(failure.error))
    if outcome.status == "completed" and outcome.output.rpartition("\n")[2].strip() == "STATUS: COMPLETE":
        outcome.details["recovered"] = True
        return outcome
    said = outcome.error or f"the agent ended with: {outcome.output[-500:]}"
    return failed(f"{failure.error}\nRecovery did not succeed: {said}", **outcome.details)


def _found_json(outcome: Outcome) -> bool:
    from cloche_runner.steps.extraction import extract

    try:
        outcome.output = to_json(extract(outcome.output))
    except ValueError:
        return False
    return True


async def _parse_json(frame: Frame, step: PlanStep, key: str, directory: str, outcome: Outcome) -> Outcome:
    if _found_json(outcome):
        return outcome
    if step["kind"] == "agent" and outcome.output:
        # With every tool blocked, so that nothing the first call did is done again.
        prompt = AS_JSON.format(_prompt(frame, step), outcome.output)
        second = await _agent(frame, step, key, directory, prompt, no_tools=True)
        for name, amount in second.details.get("usage", {}).items():
            outcome.details["usage"][name] = outcome.details["usage"].get(name, 0) + amount
        if second.status == "completed" and _found_json(second):
            outcome.output = second.output
            return outcome
    if step.get("parse_json_required"):
        return failed("parse_json failed: output is not valid JSON", bare_error=True, **outcome.details)
    if outcome.output:
        channel.note(f"Warning: step '{step['id']}' printed no JSON; its output is kept as text")
        outcome.details["degraded"] = True
    return outcome
