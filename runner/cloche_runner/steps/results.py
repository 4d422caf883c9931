"""Declares how a step ends, and a recipe."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.messages import StepStatus
    from cloche_runner.shared.plan import PlanStep


class Details:
    """Holds the optional fields of a step's `ended` message, under their names there."""

    def __init__(
        self, *, pid: int | None = None, exit_code: int | None = None, usage: dict[str, float] | None = None
    ) -> None:
        self.pid = pid
        self.exit_code = exit_code  # only of a failure
        self.usage = usage  # an agent's tokens and cost
        self.attempts: int | None = None
        self.output_truncated = False
        self.tolerated = False  # it failed, and its recipe goes on
        self.degraded = False  # it was to print JSON, and its output is kept as text
        self.recovered = False  # its sub-recipe failed, and an agent finished the work
        self.replayed = False  # an earlier run did it

    def as_fields(self) -> dict[str, object]:
        """Returns those that are set."""
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}


class StepResult:
    """Tells how one step ended, and what it leaves to the steps after it."""

    def __init__(self, status: StepStatus, output: str = "", error: str = "", details: Details | None = None) -> None:
        self.status = status
        self.output = output
        self.error = error
        self.details = details or Details()
        self.duration = 0.0
        self.stored: dict[str, object] = {}  # what goes into the context
        self.value: object = None  # what the output stands for, in Amplifier's dialect
        self.is_fatal = False  # a limit that nothing tolerates: not the step, nor a loop or recipe around it
        self.is_cut_short = False  # by a timeout or a limit
        self.is_condition_error = False
        self.has_bare_error = False  # the error is shown without the step's name before it

    def ends_recipe(self) -> bool:
        """Tells whether no later step of its recipe may run."""
        return self.status == "paused" or (self.status == "failed" and not self.details.tolerated)


def failed(error: str, details: Details | None = None, *, is_fatal: bool = False) -> StepResult:
    """Returns the result of a step that failed."""
    result = StepResult("failed", error=error, details=details)
    result.is_fatal = is_fatal
    return result


def completed_with(value: object, output: str) -> StepResult:
    """Returns the result of a loop or a sub-recipe in Amplifier's dialect.

    It hands on its value itself, since JSON text cannot hold every spelling of a number.
    """
    result = StepResult("completed", output)
    result.value = value
    return result


def join_lines(*lines: str) -> str:
    """Joins the parts of an error, less those that are empty."""
    return "\n".join(line for line in lines if line)


class FinishedStep:
    """Pairs a step with its result."""

    def __init__(self, step: PlanStep, result: StepResult) -> None:
        self.step = step
        self.result = result


class RecipeResult:
    """Tells how a recipe ended, or one round of a loop."""

    def __init__(self, steps: list[FinishedStep], *, success: bool) -> None:
        self.steps = steps  # those that were reached
        self.success = success

    def is_fatal(self) -> bool:
        """Tells whether a step hit a limit that nothing tolerates."""
        return any(finished.result.is_fatal for finished in self.steps)


class RunResult:
    """Tells how a run's top recipe ended."""

    def __init__(self, *, success: bool, halt_reason: str = "") -> None:
        self.success = success
        self.halt_reason = halt_reason  # if it failed because it was stopped or timed out
