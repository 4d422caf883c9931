"""What the steps of one run share."""

from __future__ import annotations

import os

from cloche_runner import channel, loop
from cloche_runner.errors import StepError
from cloche_runner.values import render

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche_runner.environment import Context
    from cloche_runner.limits import Limits
    from cloche_runner.messages import Start, Status
    from cloche_runner.plan import Plan, PlanRecipe, PlanStep

    Deadline = tuple[float, str]  # when, and what to say then

NEVER = (float("inf"), "")


class Run:
    def __init__(self, plan: Plan, start: Start, limits: Limits, stopped: loop.Future, *, has_gateway: bool) -> None:
        self.plan, self.start, self.limits, self.has_gateway = plan, start, limits, has_gateway
        self.stopped = stopped  # set to the reason
        self.steps_started = 0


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

    def halted(self) -> str:
        """Why nothing more may start, if so."""
        if self.run.stopped.done:
            return str(self.run.stopped.value)
        return self.deadline[1] if loop.now() >= self.deadline[0] else ""

    def deadline_for(self, seconds: float | None, subject: str) -> Deadline:
        own = (loop.now() + seconds, f"{subject} timed out after {seconds}s") if seconds else NEVER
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


class Outcome:
    def __init__(self, status: Status, output: str = "", error: str = "", **details: Any) -> None:
        self.status, self.output, self.error = status, output, error
        self.details = details  # further fields of the `ended` message
        self.stored: dict[str, Any] = {}  # what goes into the context
        self.fatal = False  # ends the recipe even if the step tolerates failure
        self.duration = 0.0


def failed(error: str, **details: Any) -> Outcome:
    return Outcome("failed", error=error, **details)
