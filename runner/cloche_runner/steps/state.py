"""What the steps of one run share."""

from __future__ import annotations

import os

from cloche_runner.shared import preflight
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import render, starting_context
from cloche_runner.system import channel, event_loop
from cloche_runner.system.environment import Context, Exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import Any

    from cloche_runner.shared.messages import Setup, Start, StepStatus
    from cloche_runner.shared.plan import Plan, PlanRecipe, PlanStep
    from cloche_runner.system.limits import Limits

    Deadline = tuple[float, str]  # when, and what to say then
    Results = list[tuple[PlanStep, "Outcome"]]
    RunSteps = Callable[["Frame"], Awaitable[tuple[bool, Results]]]

NEVER = (float("inf"), "")


class Run:
    def __init__(
        self,
        plan: Plan,
        start: Start,
        limits: Limits,
        stopped: event_loop.Future,
        *,
        has_gateway: bool,
        callers: dict[str, Frame],
    ) -> None:
        self.plan, self.start, self.limits, self.has_gateway = plan, start, limits, has_gateway
        self.stopped = stopped  # set to the reason
        self.callers = callers  # by key, the bash steps that are running, and so may start a nested run
        self.steps_started = 0
        self.gate: dict[str, Any] | None = None  # the approval that it has stopped for


class Frame:
    """One recipe being run."""

    def __init__(
        self,
        run: Run,
        recipe: PlanRecipe,
        context: Context,
        directory: str,
        deadline: Deadline,
        prefix: str,
        depth: int,
    ) -> None:
        self.run, self.recipe, self.context, self.directory = run, recipe, context, directory
        self.deadline, self.prefix, self.depth = deadline, prefix, depth
        self.is_amplifier = "about" in recipe
        self.in_foreach = self.skipping = False
        self.is_collected = False  # it is a round of a loop that keeps its rounds' values
        self.nested: dict[
            str, list[tuple[event_loop.Future, event_loop.Future]]
        ] = {}  # by step: each run's stop, and its end

    def preflight(self) -> str:
        if any(key.startswith(self.prefix) for key in self.run.start["replay"]):
            return ""  # it passed then, and the finished steps may have changed what it checks
        return preflight.check(self.recipe, self.context.values, self.directory, channel.note)

    def halted(self) -> str:
        """Why nothing more may start, if so."""
        if self.run.stopped.done:
            return str(self.run.stopped.value)
        return self.deadline[1] if event_loop.now() >= self.deadline[0] else ""

    def deadline_for(self, seconds: float | None, subject: str) -> Deadline:
        own = (event_loop.now() + seconds, f"{subject} timed out after {seconds}s") if seconds else NEVER
        return min(own, self.deadline)

    def directory_for(self, step: PlanStep) -> str:
        if "working_dir" not in step:
            return self.directory
        if not (rendered := render(step["working_dir"], self.context.values)):
            channel.note(f"Warning: working_dir of step '{step['id']}' is empty; using {self.directory}")
        path = os.path.join(self.directory, rendered)
        if not os.path.isdir(path):
            raise StepError(f"working_dir '{rendered}' does not exist (looked for {path})")
        return os.path.realpath(path)


def top_frame(run: Run, setup: Setup, directory: str, deadline: Deadline, prefix: str) -> Frame:
    recipe, values = run.plan["recipes"][run.plan["top"]], starting_context(run.plan)
    context = Context(Exports(setup, run.plan["denylist"], values), values, exported="about" not in recipe)
    return Frame(run, recipe, context, directory, deadline, prefix, 0)


class Outcome:
    def __init__(self, status: StepStatus, output: str = "", error: str = "", **details: Any) -> None:
        self.status, self.output, self.error = status, output, error
        self.details = details  # further fields of the `ended` message
        self.stored: dict[str, Any] = {}  # what goes into the context
        self.fatal = False  # a limit that nothing tolerates: not the step, nor a loop or recipe around it
        self.cut_short = False  # by a timeout or a limit
        self.value: Any = None
        self.duration = 0.0

    def ends_recipe(self) -> bool:
        return self.status == "paused" or (self.status == "failed" and not self.details.get("tolerated"))


def failed(error: str, **details: Any) -> Outcome:
    return Outcome("failed", error=error, **details)
