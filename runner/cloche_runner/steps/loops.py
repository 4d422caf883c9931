"""Runs `foreach` and `while` loops. Each round runs the body as a recipe of its own, so it replays like any steps."""

from __future__ import annotations

from cloche_runner.shared.conditions.amplifier import holds
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import lookup, render, to_json, width_in
from cloche_runner.steps.amplifier import require_defined
from cloche_runner.steps.results import StepResult, completed_with, failed
from cloche_runner.steps.scope import Scope
from cloche_runner.system import channel, scheduler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.plan import PlanLoop, PlanRecipe, PlanStep
    from cloche_runner.steps.context import Context
    from cloche_runner.steps.scope import RunSteps


async def run_loop(scope: Scope, step: PlanStep, key: str, run_steps: RunSteps) -> StepResult:
    """Runs a loop. Its value is the list of its rounds' values if it collects them, and else the last one."""
    loop = step["loop"]
    rounds = _Rounds(scope, step, key, run_steps)
    if loop["items"]:
        values = await _foreach(rounds, loop, scope.context)
    else:
        values = await _while(rounds, step, scope.context)
    if scope.halt_reason() or rounds.has_failed():
        return failed("\n".join(rounds.errors) or scope.halt_reason(), is_fatal=rounds.is_fatal)
    if values:
        value = values if loop["collect"] else values[-1]
        result = completed_with(value, to_json(value))
    else:
        result = StepResult("skipped")
    if loop["collect"]:
        result.stored[loop["collect"]] = values
    return result


class _Rounds:
    """Runs the rounds of one loop, and keeps their failures."""

    def __init__(self, scope: Scope, step: PlanStep, key: str, run_steps: RunSteps) -> None:
        self.errors: list[str] = []
        self.is_fatal = False
        self._outer = scope
        self._step = step
        self._key = key
        self._run_steps = run_steps

    async def run(self, number: int, context: Context) -> object:
        """Runs one round, and returns the value of its last step that was not skipped. A failed round has None."""
        inner = self._scope_of(number, context)
        ran = await self._run_steps(inner)
        if inner.is_skipping_rest:
            self._outer.is_skipping_rest = True
        if ran.is_fatal():
            self.is_fatal = True
        if not ran.success:
            error = ran.steps[-1].result.error if ran.steps else self._outer.halt_reason()
            self.errors.append(f"{self._step['id']}[{number}]: {error}")
            return None
        for finished in reversed(ran.steps):
            if finished.result.status != "skipped":
                return finished.result.value
        return None

    def has_failed(self) -> bool:
        return self.is_fatal or (bool(self.errors) and not self._step.get("tolerated"))

    def may_go_on(self) -> bool:
        return not (self._outer.halt_reason() or self._outer.is_skipping_rest or self.has_failed())

    def _scope_of(self, number: int, context: Context) -> Scope:
        outer = self._outer
        loop = self._step["loop"]
        body: list[PlanStep] = [{**step, "name": f"{step['id']}[{number}]"} for step in loop["body"]]
        recipe: PlanRecipe = {**outer.recipe, "steps": body, "is_round": True}
        prefix = f"{self._key}.{number}-"
        inner = Scope(outer.run, recipe, context, outer.directory, outer.deadline, key_prefix=prefix, depth=outer.depth)
        inner.is_foreach_round = bool(loop["items"])
        inner.is_collected = outer.is_collected or bool(loop["collect"]) or "output" in self._step
        return inner


async def _foreach(rounds: _Rounds, loop: PlanLoop, context: Context) -> list[object]:
    """Parallel rounds each get a copy of the context. Rounds that run one after another share it."""
    items = _items(loop, context)
    variable = loop["variable"]

    async def run_round(number: int, own_context: Context) -> object:
        own_context.set(variable, items[number])
        return await rounds.run(number, own_context)

    at_once = _at_once(loop, context)
    if at_once:
        return await scheduler.gather((run_round(number, context.copy()) for number in range(len(items))), at_once)
    was_set = variable in context.values
    value_before = context.values.get(variable)
    values = []
    for number in range(len(items)):
        if not rounds.may_go_on():
            break
        values.append(await run_round(number, context))
    context.remove(variable)
    if was_set:
        context.set(variable, value_before)
    return values


def _items(loop: PlanLoop, context: Context) -> list[object]:
    items = lookup(context.values, loop["items"])
    if not isinstance(items, list):
        placeholder = "{{" + loop["items"] + "}}"
        raise StepError(f"foreach needs a list, and {placeholder} is not one")
    if len(items) > loop["most"]:
        raise StepError(f"foreach has {len(items)} items, more than max_iterations ({loop['most']})")
    return items


def _at_once(loop: PlanLoop, context: Context) -> int:
    """Returns how many rounds run in parallel, or 0 for one after another."""
    if not loop["width"]:
        return loop["at_once"]
    text = render(loop["width"], context.values)
    width = width_in(text, loop["at_once"])
    if width is None:
        raise StepError(f"'parallel' must be true, false or a whole number, but {loop['width']} is {text[:40]!r}")
    return width


async def _while(rounds: _Rounds, step: PlanStep, context: Context) -> list[object]:
    loop = step["loop"]
    values: list[object] = []
    while True:
        number = len(values)
        if number >= loop["most"]:
            channel.note(f"Step '{step['id']}' stopped at max_while_iterations ({loop['most']}).")
            break
        if not rounds.may_go_on() or not holds(loop["condition"], context.values):
            break
        context.update({"_loop_index": number, "_loop_iteration": number + 1})
        value = await rounds.run(number, context)
        values.append(value)
        if not rounds.may_go_on():
            break
        _update_after_round(step, context, value)
        if _should_break(step, context):
            break
    context.remove("_loop_index")
    context.remove("_loop_iteration")
    return values


def _update_after_round(step: PlanStep, context: Context, value: object) -> None:
    if "output" in step:
        context.set(step["output"], value)
    for name, template in step["loop"]["updates"].items():
        require_defined([template], context.values)
        context.set(name, render(template, context.values))


def _should_break(step: PlanStep, context: Context) -> bool:
    condition = step["loop"]["break_when"]
    if not condition:
        return False
    try:
        return holds(condition, context.values)
    except StepError as error:
        channel.note(f"Warning: break_when of step '{step['id']}' cannot be tested: {error}")
        return False
