"""Sub-recipes: what goes in, and what comes back."""

from __future__ import annotations

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import BUILT_IN_NAMES, PLACEHOLDER, lookup, render, to_json, unpacked
from cloche_runner.steps.state import Frame, Outcome, failed
from cloche_runner.system import channel, event_loop
from cloche_runner.system.environment import Context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.state import Results, RunSteps


MAX_REFERENCE = 4096


def _passed(value: Any, context: Mapping[str, Any], *, deep: bool) -> Any:
    """A value of the step's `context`, filled. Amplifier's dialect fills the text inside lists and maps too."""
    if deep and isinstance(value, dict):
        return {key: _passed(member, context, deep=True) for key, member in value.items()}
    if deep and isinstance(value, list):
        return [_passed(item, context, deep=True) for item in value]
    if not isinstance(value, str):
        return value
    if whole := PLACEHOLDER.fullmatch(value):
        return "" if (found := lookup(context, whole[1])) is None else found
    return render(value, context)


async def _choose(frame: Frame, step: PlanStep) -> str:
    """Has the host load the sub-recipe that a template names, and returns its key in the plan."""
    reference = render(step["recipe"], frame.context.values).strip()
    if not 0 < len(reference) <= MAX_REFERENCE:
        raise StepError(f"{step['recipe']} must give the path of a recipe, but is {reference[:80]!r}")
    answer = await channel.ask("choose", caller=step["chosen_from"], reference=reference)
    if "defect" in answer:
        raise StepError(answer["defect"])
    plan = frame.run.plan
    if answer["child"] not in plan["recipes"]:
        for warning in answer["warnings"]:
            channel.note(f"Warning: {warning}")
    plan["recipes"] = answer["recipes"] | plan["recipes"]
    plan["definitions"] = answer["definitions"] | plan["definitions"]
    return str(answer["child"])


async def run_child(frame: Frame, step: PlanStep, key: str, directory: str, run_steps: RunSteps) -> Outcome:
    """In amplihack's dialect the whole context goes in and comes back. In Amplifier's, only what the step passes."""
    run, began, before = frame.run, event_loop.now(), frame.context.values
    if frame.depth >= run.plan["max_depth"]:
        raise StepError(f"Maximum recipe recursion depth ({run.plan['max_depth']}) exceeded.")
    chosen = await _choose(frame, step) if "chosen_from" in step else step["child"]
    recipe = run.plan["recipes"][chosen]
    written = unpacked(step.get("context", {}))
    passed = {name: _passed(value, before, deep=frame.is_amplifier) for name, value in written.items()}
    context = (
        Context(frame.context.exports, {}, exported="about" not in recipe)
        if frame.is_amplifier
        else frame.context.copy()
    )
    defaults = unpacked(recipe["defaults"])
    context.update({name: value for name, value in defaults.items() if name not in context.values} | passed)
    deadline = frame.deadline_for(step.get("timeout"), f"sub-recipe '{step['recipe']}'")
    child = Frame(run, recipe, context, directory, deadline, f"{key}.", frame.depth + 1)
    if error := child.preflight():
        raise StepError(error)
    success, results = await run_steps(child)
    if not success:
        failure = failed(_failure(step["recipe"], results, child.halted()))
        failure.fatal = any(done.fatal for _, done in results)
        return failure
    left_out = {*(BUILT_IN_NAMES if child.is_amplifier else ()), *(passed if frame.is_amplifier else ())}
    made = {name: value for name, value in context.values.items() if name not in left_out}
    if frame.is_amplifier:
        outcome = Outcome("completed", to_json(made))
        outcome.value = made
        return outcome
    lines = [f"Recipe '{recipe['name']}': SUCCESS ({event_loop.now() - began:.1f}s)\n"]
    lines += [f"  [{done.status}] {member['id']} ({done.duration:.1f}s)\n" for member, done in results]
    outcome = Outcome("completed", "".join(lines))
    outcome.stored = {name: value for name, value in made.items() if name not in before or before[name] is not value}
    return outcome


def _failure(name: str, results: Results, halted: str) -> str:
    lines = [f"Sub-recipe '{name}' failed.{halted and f' ({halted})'}", "Failed steps:"]
    lines += [f"- {step['id']} [error]: {outcome.error}" for step, outcome in results if outcome.status == "failed"]
    if completed := [step["id"] for step, outcome in results if outcome.status == "completed"]:
        lines.append(f"Completed steps: {', '.join(completed)}")
    return "\n".join(lines)
