"""`foreach` and `while`. Each round runs the loop's body as a recipe of its own, so rounds replay like any steps."""

from __future__ import annotations

from cloche_runner.shared.conditions.amplifier import holds
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import lookup, render, to_json, width_in
from cloche_runner.steps.amplifier import require_defined
from cloche_runner.steps.state import Frame, Outcome, failed
from cloche_runner.system import channel, event_loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche_runner.shared.plan import PlanLoop, PlanStep
    from cloche_runner.steps.state import RunSteps
    from cloche_runner.system.environment import Context


class _Rounds:
    def __init__(self, frame: Frame, step: PlanStep, key: str, run_steps: RunSteps) -> None:
        self.frame, self.step, self.key, self.run_steps = frame, step, key, run_steps
        self.errors: list[str] = []
        self.fatal = False

    async def run(self, number: int, context: Context) -> Any:
        """The value of the round's last step."""
        frame, spec = self.frame, self.step["loop"]
        body: list[PlanStep] = [{**step, "name": f"{step['id']}[{number}]"} for step in spec["body"]]
        inner = Frame(
            frame.run,
            {**frame.recipe, "steps": body, "is_round": True},
            context,
            frame.directory,
            frame.deadline,
            f"{self.key}.{number}-",
            frame.depth,
        )
        inner.in_foreach = bool(spec["items"])
        inner.is_collected = frame.is_collected or bool(spec["collect"]) or "output" in self.step
        success, results = await self.run_steps(inner)
        frame.skipping = frame.skipping or inner.skipping
        self.fatal |= any(outcome.fatal for _, outcome in results)
        if not success:
            self.errors.append(f"{self.step['id']}[{number}]: {results[-1][1].error if results else frame.halted()}")
        values = [outcome.value for _, outcome in results if outcome.status != "skipped"]
        return values[-1] if success and values else None

    def has_failed(self) -> bool:
        return self.fatal or (bool(self.errors) and not self.step.get("tolerated"))

    def may_go_on(self) -> bool:
        return not (self.frame.halted() or self.frame.skipping or self.has_failed())


async def run_loop(frame: Frame, step: PlanStep, key: str, run_steps: RunSteps) -> Outcome:
    rounds, spec = _Rounds(frame, step, key, run_steps), step["loop"]
    values = await (_foreach if spec["items"] else _while)(rounds)
    if frame.halted() or rounds.has_failed():
        failure = failed("\n".join(rounds.errors) or frame.halted())
        failure.fatal = rounds.fatal
        return failure
    outcome = Outcome("skipped")
    if values:
        result = values if spec["collect"] else values[-1]
        outcome = Outcome("completed", to_json(result))
        outcome.value = result
    outcome.stored = {spec["collect"]: values} if spec["collect"] else {}
    return outcome


def _at_once(spec: PlanLoop, context: Context) -> int:
    if not spec["width"]:
        return spec["at_once"]
    text = render(spec["width"], context.values)
    if (width := width_in(text, spec["at_once"])) is None:
        raise StepError(f"'parallel' must be true, false or a whole number, but {spec['width']} is {text[:40]!r}")
    return width


async def _foreach(rounds: _Rounds) -> list[Any]:
    spec, context = rounds.step["loop"], rounds.frame.context
    if not isinstance(items := lookup(context.values, spec["items"]), list):
        raise StepError(f"foreach needs a list, and {{{{{spec['items']}}}}} is not one")
    if len(items) > spec["most"]:
        raise StepError(f"foreach has {len(items)} items, more than max_iterations ({spec['most']})")

    async def one(number: int, own: Context) -> Any:
        own.set(spec["variable"], items[number])
        return await rounds.run(number, own)

    if at_once := _at_once(spec, context):
        return await event_loop.gather((one(number, context.copy()) for number in range(len(items))), at_once)
    outer = {name: context.values[name] for name in [spec["variable"]] if name in context.values}
    values = [await one(number, context) for number in range(len(items)) if rounds.may_go_on()]
    context.remove(spec["variable"])
    context.update(outer)
    return values


async def _while(rounds: _Rounds) -> list[Any]:
    spec, context = rounds.step["loop"], rounds.frame.context
    values: list[Any] = []
    while len(values) < spec["most"] and rounds.may_go_on() and holds(spec["condition"], context.values):
        context.update({"_loop_index": len(values), "_loop_iteration": len(values) + 1})
        values.append(await rounds.run(len(values), context))
        if not rounds.may_go_on():
            break
        if "output" in rounds.step:
            context.set(rounds.step["output"], values[-1])
        for name, template in spec["updates"].items():
            require_defined([template], context.values)
            context.set(name, render(template, context.values))
        try:
            if spec["break_when"] and holds(spec["break_when"], context.values):
                break
        except StepError as error:
            channel.note(f"Warning: break_when of step '{rounds.step['id']}' cannot be tested: {error}")
    else:
        if len(values) == spec["most"]:
            channel.note(f"Step '{rounds.step['id']}' stopped at max_while_iterations ({spec['most']}).")
    context.remove("_loop_index")
    context.remove("_loop_iteration")
    return values
