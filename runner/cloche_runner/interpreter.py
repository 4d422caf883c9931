"""Runs a recipe's steps in order: conditions, hooks, groups, sub-recipes, and what is stored."""

from __future__ import annotations

from itertools import groupby

from cloche_runner import channel, git, loop, preflight
from cloche_runner.attempts import run_bash
from cloche_runner.bash import run_script
from cloche_runner.environment import encode
from cloche_runner.errors import StepError
from cloche_runner.frames import pack, started_message
from cloche_runner.state import Frame, Outcome, failed
from cloche_runner.values import PLACEHOLDER, from_output, lookup, render, to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from cloche_runner.plan import PlanStep

    Results = list[tuple[PlanStep, Outcome]]

HOOK_SECONDS = 30
MAX_PARALLEL = 50
MAX_ERROR = 200_000
RECOVER = (
    "A part of this recipe failed:\n\n{}\n\nFind out why, and finish its work. "
    "If, and only if, you succeed, make the last line of your answer exactly: STATUS: COMPLETE"
)
AS_JSON = (
    "You were given this task, and have done it:\n\n{}\n\nYour answer was:\n\n{}\n\n"
    "Give that answer again as the JSON that was asked for, with no other text. You have no tools."
)


async def run_top(frame: Frame) -> tuple[bool, str]:
    """Whether the run succeeded, and why not if no step says so."""
    if (error := _preflight(frame)) and not frame.run.start["shell"]:
        step: PlanStep = {"id": preflight.STEP_ID, "kind": "bash"}
        _announce(frame, step, "preflight", 0, runs=False)
        _report(step, "preflight", failed(error))
        return False, ""
    success, _ = await run_steps(frame)
    await _shell(frame, None)
    return success, "" if success else frame.halted()


async def _shell(frame: Frame, step: PlanStep | None) -> None:
    if frame.run.start["shell"]:
        from cloche_runner.shell import open_shell

        await open_shell(frame, step)


def _preflight(frame: Frame) -> str:
    if any(key.startswith(frame.prefix) for key in frame.run.start["replay"]):
        return ""  # it passed then, and the finished steps may have changed what it checks
    return preflight.check(frame.recipe, frame.context.values, frame.directory, channel.note)


async def run_steps(frame: Frame) -> tuple[bool, Results]:
    results: Results = []
    # A step with no group is a group of one.
    for _, members in groupby(enumerate(frame.recipe["steps"]), lambda member: member[1].get("group", member[0])):
        if frame.halted():
            return False, results
        done = await _run_group(frame, list(members))
        results += done
        if any(outcome.status == "failed" and not _tolerated(step, outcome) for step, outcome in done):
            return False, results
    return True, results


def _tolerated(step: PlanStep, outcome: Outcome) -> bool:
    return bool(step.get("tolerated")) and not outcome.fatal


async def _run_group(frame: Frame, members: list[tuple[int, PlanStep]]) -> Results:
    """Every member sees the context from before the group; their outputs are stored afterwards, in file order."""
    replay = frame.run.start["replay"]
    hooked = [index for index, step in members if not step.get("filtered") and f"{frame.prefix}{index}" not in replay]
    for _ in hooked:
        await _hook(frame, "pre_step")
    outcomes: dict[int, Outcome] = {}
    if len(members) > 1:
        shell = [(index, step) for index, step in members if step["kind"] == "bash"][:MAX_PARALLEL]
        together = await loop.gather([_run_step(frame, *member) for member in shell], len(shell))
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
            await run_script(frame, script, frame.directory, frame.deadline_for(HOOK_SECONDS, "the hook"), None)
        except StepError as error:
            channel.note(f"Warning: the {name} hook did not run: {error}", detail=True)


async def _run_step(frame: Frame, index: int, step: PlanStep) -> Outcome:
    key, began = f"{frame.prefix}{index}", loop.now()
    outcome = _settled(frame, step, key)
    _announce(frame, step, key, index, runs=outcome is None)
    if outcome is None:
        try:
            outcome = await _execute(frame, step, key)
        except StepError as error:
            outcome = failed(str(error))
        if outcome.status == "failed" and not outcome.details.pop("bare_error", False):
            outcome.error = f"Step '{step['id']}' failed: {outcome.error}"
    if outcome.status == "completed" and "output" in step:
        outcome.stored[step["output"]] = from_output(outcome.output)
    outcome.fatal |= bool(frame.halted())
    outcome.duration = loop.now() - began
    _report(step, key, outcome)
    outcome.output = ""  # the host and the context have it
    return outcome


def _settled(frame: Frame, step: PlanStep, key: str) -> Outcome | None:
    """The outcome of a step that does not start."""
    run = frame.run
    if step.get("filtered"):
        return Outcome("skipped")
    if "condition" in step:
        from cloche_runner.conditions import holds

        try:
            if not holds(step["condition"], frame.context.values):
                return Outcome("skipped")
        except StepError as error:
            return failed(f"Condition error: {error}")
    if step["kind"] != "recipe" and "defect" not in step:
        if run.steps_started >= run.plan["max_total_steps"]:
            outcome = failed(
                f"Total step limit ({run.plan['max_total_steps']}) exceeded; raise recursion.max_total_steps"
            )
            outcome.fatal = True
            return outcome
        run.steps_started += 1
    if (earlier := run.start["replay"].get(key)) and earlier["whole"]:
        return Outcome(earlier["status"], earlier["output"], earlier["error"], replayed=True, **earlier["details"])
    return None


async def _execute(frame: Frame, step: PlanStep, key: str) -> Outcome:
    if step["kind"] != "recipe":
        await _shell(frame, step)
    if problem := step.get("defect") or frame.halted():
        raise StepError(problem)
    directory = frame.directory_for(step)
    dirty = await git.dirty_paths(frame.context.environment(), directory) if step.get("auto_stage") else None
    if step["kind"] == "recipe":
        outcome = await _run_child(frame, step, key, directory)
        if outcome.status == "failed" and step.get("recover") and not frame.halted():
            outcome = await _recover(frame, step, key, directory, outcome)
    elif step["kind"] == "agent":
        outcome = await _agent(frame, step, key, directory, render(step["prompt"], frame.context.values))
    else:
        outcome = await run_bash(frame, step, key, directory)
        if "not a git repository" in outcome.error.lower():
            channel.note(advice := preflight.git_required(frame.recipe["name"], step["id"], directory))
            outcome.error += f"\n{advice}"
    if outcome.status == "completed" and step.get("parse_json"):
        outcome = await _parse_json(frame, step, key, directory, outcome)
    if outcome.status == "completed" and dirty is not None:
        await git.stage_since(dirty, frame.context.environment(), directory)
    return outcome


async def _agent(
    frame: Frame, step: PlanStep, key: str, directory: str, prompt: str, *, no_tools: bool = False
) -> Outcome:
    from cloche_runner.agents import run_agent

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
    from cloche_runner.extraction import extract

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
        prompt = AS_JSON.format(render(step["prompt"], frame.context.values), outcome.output)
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


def _override(value: Any, context: Mapping[str, Any]) -> Any:
    if not isinstance(value, str):
        return value
    if whole := PLACEHOLDER.fullmatch(value):
        return "" if (found := lookup(context, whole[1])) is None else found
    return render(value, context)


async def _run_child(frame: Frame, step: PlanStep, key: str, directory: str) -> Outcome:
    run, began = frame.run, loop.now()
    if frame.depth >= run.plan["max_depth"]:
        raise StepError(f"Maximum recipe recursion depth ({run.plan['max_depth']}) exceeded.")
    recipe = run.plan["recipes"][step["child"]]
    context = frame.context.copy()
    context.update({name: value for name, value in recipe["defaults"].items() if name not in context.values})
    context.update({name: _override(value, frame.context.values) for name, value in step.get("context", {}).items()})
    deadline = frame.deadline_for(step.get("timeout"), f"sub-recipe '{step['recipe']}'")
    child = Frame(run, recipe, context, directory, deadline, f"{key}.", frame.depth + 1)
    if error := _preflight(child):
        raise StepError(error)
    success, results = await run_steps(child)
    if not success:
        return failed(_child_failure(step["recipe"], results, child.halted()))
    lines = [f"Recipe '{recipe['name']}': SUCCESS ({loop.now() - began:.1f}s)\n"]
    lines += [f"  [{done.status}] {member['id']} ({done.duration:.1f}s)\n" for member, done in results]
    outcome = Outcome("completed", "".join(lines))
    before = frame.context.values
    outcome.stored = {k: v for k, v in context.values.items() if k not in before or before[k] is not v}
    return outcome


def _child_failure(name: str, results: Results, halted: str) -> str:
    lines = [f"Sub-recipe '{name}' failed.{halted and f' ({halted})'}", "Failed steps:"]
    lines += [f"- {step['id']} [error]: {outcome.error}" for step, outcome in results if outcome.status == "failed"]
    if completed := [step["id"] for step, outcome in results if outcome.status == "completed"]:
        lines.append(f"Completed steps: {', '.join(completed)}")
    return "\n".join(lines)


def _announce(frame: Frame, step: PlanStep, key: str, index: int, *, runs: bool) -> None:
    channel.write(pack(started_message(frame.recipe, step, key, index, runs=runs)))


def _report(step: PlanStep, key: str, outcome: Outcome) -> None:
    outcome.error = outcome.error[:MAX_ERROR]
    if outcome.status == "failed":
        outcome.details["tolerated"] = _tolerated(step, outcome)
    details = {name: value for name, value in outcome.details.items() if value is not False}
    body = encode(outcome.output)
    channel.send(
        "ended", body, key=key, status=outcome.status, error=outcome.error, duration=outcome.duration, **details
    )
