"""Runs a step's sub-recipe, and decides what goes into it and what comes back.

In amplihack's dialect the whole context goes in and comes back. In Amplifier's, only what the step passes goes in, and
what the sub-recipe made is the step's value.
"""

from __future__ import annotations

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import BUILT_IN_NAMES, PLACEHOLDER, lookup, render, to_json, unpacked
from cloche_runner.steps.context import Context
from cloche_runner.steps.results import StepResult, completed_with, failed
from cloche_runner.steps.scope import Scope, is_amplifier
from cloche_runner.system import channel, scheduler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from cloche_runner.shared.messages import Chosen, Defect
    from cloche_runner.shared.plan import PlanRecipe, PlanStep
    from cloche_runner.steps.results import RecipeResult
    from cloche_runner.steps.scope import RunSteps

MAX_REFERENCE = 4096


async def run_sub_recipe(scope: Scope, step: PlanStep, key: str, directory: str, run_steps: RunSteps) -> StepResult:
    """Runs the recipe that a step names, in a scope of its own. Raises StepError if it cannot begin."""
    began = scheduler.now()
    plan = scope.run.plan
    if scope.depth >= plan["max_depth"]:
        raise StepError(f"Maximum recipe recursion depth ({plan['max_depth']}) exceeded.")
    recipe_key = await _choose(scope, step) if "chosen_from" in step else step["child"]
    recipe = plan["recipes"][recipe_key]
    passed = _passed_values(scope, step)
    context = _starting_context(scope, recipe, passed)
    deadline = scope.deadline_for(step.get("timeout"), f"sub-recipe '{step['recipe']}'")
    inner = Scope(scope.run, recipe, context, directory, deadline, key_prefix=f"{key}.", depth=scope.depth + 1)
    if error := inner.preflight_error():
        raise StepError(error)

    ran = await run_steps(inner)
    if not ran.success:
        return failed(_describe_failure(step["recipe"], ran, inner.halt_reason()), is_fatal=ran.is_fatal())
    values = context.values
    if inner.is_amplifier:
        values = {name: value for name, value in values.items() if name not in BUILT_IN_NAMES}
    if scope.is_amplifier:
        made = {name: value for name, value in values.items() if name not in passed}
        return completed_with(made, to_json(made))
    result = StepResult("completed", _describe_success(recipe["name"], ran, scheduler.now() - began))
    outer = scope.context.values
    result.stored = {name: value for name, value in values.items() if name not in outer or outer[name] is not value}
    return result


async def _choose(scope: Scope, step: PlanStep) -> str:
    """Has the host load the sub-recipe that a template names, and returns its key in the plan."""
    reference = render(step["recipe"], scope.context.values).strip()
    if not 0 < len(reference) <= MAX_REFERENCE:
        raise StepError(f"{step['recipe']} must give the path of a recipe, but is {reference[:80]!r}")
    answer: Chosen | Defect = await channel.ask("choose", caller=step["chosen_from"], reference=reference)
    if "defect" in answer:
        raise StepError(answer["defect"])
    plan = scope.run.plan
    if answer["child"] not in plan["recipes"]:
        for warning in answer["warnings"]:
            channel.note(f"Warning: {warning}")
    plan["recipes"] = answer["recipes"] | plan["recipes"]
    plan["definitions"] = answer["definitions"] | plan["definitions"]
    return answer["child"]


def _passed_values(scope: Scope, step: PlanStep) -> dict[str, object]:
    """Returns the step's `context`, filled. Amplifier's dialect fills the text inside lists and maps too."""
    fill = _filled_deeply if scope.is_amplifier else _filled
    written = unpacked(step.get("context", {}))
    return {name: fill(value, scope.context.values) for name, value in written.items()}


def _filled(value: object, context: Mapping[str, object]) -> object:
    """Text that is just one placeholder passes that value with its type."""
    if not isinstance(value, str):
        return value
    placeholder = PLACEHOLDER.fullmatch(value)
    if not placeholder:
        return render(value, context)
    found = lookup(context, placeholder[1])
    return "" if found is None else found


def _filled_deeply(value: object, context: Mapping[str, object]) -> object:
    if isinstance(value, dict):
        return {key: _filled_deeply(member, context) for key, member in value.items()}
    if isinstance(value, list):
        return [_filled_deeply(item, context) for item in value]
    return _filled(value, context)


def _starting_context(outer: Scope, recipe: PlanRecipe, passed: Mapping[str, object]) -> Context:
    if outer.is_amplifier:
        context = Context(outer.context.exports, {}, is_exported=not is_amplifier(recipe))
    else:
        context = outer.context.copy()
    defaults = {name: value for name, value in unpacked(recipe["defaults"]).items() if name not in context.values}
    context.update({**defaults, **passed})
    return context


def _describe_success(name: str, ran: RecipeResult, seconds: float) -> str:
    lines = [f"Recipe '{name}': SUCCESS ({seconds:.1f}s)\n"]
    for finished in ran.steps:
        lines.append(f"  [{finished.result.status}] {finished.step['id']} ({finished.result.duration:.1f}s)\n")
    return "".join(lines)


def _describe_failure(name: str, ran: RecipeResult, halt_reason: str) -> str:
    heading = f"Sub-recipe '{name}' failed."
    if halt_reason:
        heading += f" ({halt_reason})"
    lines = [heading, "Failed steps:"]
    completed = []
    for finished in ran.steps:
        if finished.result.status == "failed":
            lines.append(f"- {finished.step['id']} [error]: {finished.result.error}")
        elif finished.result.status == "completed":
            completed.append(finished.step["id"])
    if completed:
        lines.append(f"Completed steps: {', '.join(completed)}")
    return "\n".join(lines)
