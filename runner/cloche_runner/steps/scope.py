"""Declares what steps share: a `Run` for the whole plan, and a `Scope` for each recipe that is under way."""

from __future__ import annotations

import os

from cloche_runner.shared import preflight
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import render, starting_context
from cloche_runner.steps.context import Context
from cloche_runner.steps.exports import Exports
from cloche_runner.steps.results import join_lines
from cloche_runner.system import channel, scheduler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from cloche_runner.shared.messages import Setup, Start
    from cloche_runner.shared.plan import Gate, Plan, PlanRecipe, PlanStep
    from cloche_runner.steps.results import RecipeResult
    from cloche_runner.system.limits import LimitWatcher
    from cloche_runner.system.processes import Subprocess

    # `interpreter.run_steps`. Loops and sub-recipes are handed it, since to import it would make a ring.
    RunSteps = Callable[["Scope"], Awaitable[RecipeResult]]

_CODE_WHEN_STOPPED = -1
_CODE_WHEN_TIMED_OUT = 124  # as timeout(1) has it


class Deadline:
    """Work must end at this moment, by `scheduler.now`."""

    def __init__(self, moment: float, reason: str) -> None:
        self.moment = moment
        self.reason = reason  # what to say then

    def has_passed(self) -> bool:
        """Tells whether the moment has come."""
        return scheduler.now() >= self.moment


NEVER = Deadline(float("inf"), "")


class ProcessEnd:
    """Tells how a step's process ended."""

    def __init__(self, code: int, cause: str) -> None:
        self.code = code
        self.cause = cause  # what cut it short, if anything did


class Pause:
    """A run has stopped at this gate."""

    def __init__(self, gate: Gate, key: str, stage: str, prompt: str) -> None:
        self.gate = gate
        self.key = key
        self.stage = stage
        self.prompt = prompt  # the gate's, filled

    def report(self) -> None:
        """Tells the host."""
        channel.send(
            "paused",
            prompt=self.prompt,
            timeout=self.gate["timeout"],
            approves=self.gate["approves"],
            key=self.key,
            stage=self.stage,
        )


class NestedRun:
    """A bash step has started this run through `recipe-runner-rs`."""

    def __init__(self, stopped: scheduler.Future, ended: scheduler.Future) -> None:
        self.stopped = stopped
        self.ended = ended


class Run:
    """Runs one plan: the host's, or one that a step has started."""

    def __init__(
        self,
        plan: Plan,
        start: Start,
        limits: LimitWatcher,
        stopped: scheduler.Future,
        *,
        has_gateway: bool,
        running_steps: dict[str, Scope],
    ) -> None:
        self.plan = plan
        self.start = start
        self.limits = limits
        self.stopped = stopped  # set to the reason
        self.has_gateway = has_gateway
        self.running_steps = running_steps  # by key, the bash steps that may start a nested run; one for all runs
        self.steps_started = 0
        self.pause: Pause | None = None

    async def wait_for(self, process: Subprocess, deadline: Deadline) -> ProcessEnd:
        """Waits until a step's process exits, or ends it at the deadline or when the run is stopped.

        A limit fails every step that is running. One that is reached between steps, or in a hook, fails the next.
        """
        hits_before = self.limits.reported
        code = await process.wait(deadline.moment, self.stopped)
        cause = self.limits.hit_since(hits_before)
        is_hook = process.key is None
        if not is_hook:
            self.limits.mark_reported()
        if code is None and self.stopped.done:
            return ProcessEnd(_CODE_WHEN_STOPPED, self.stopped.value)
        if code is None:
            return ProcessEnd(_CODE_WHEN_TIMED_OUT, join_lines(deadline.reason, cause))
        if code != 0 and not cause:
            cause = self.limits.explain_failure()
        return ProcessEnd(code, cause)


class Scope:
    """One recipe's steps run in it, or one round of a loop."""

    def __init__(
        self,
        run: Run,
        recipe: PlanRecipe,
        context: Context,
        directory: str,
        deadline: Deadline,
        *,
        key_prefix: str,
        depth: int,
    ) -> None:
        self.run = run
        self.recipe = recipe
        self.context = context
        self.directory = directory
        self.deadline = deadline
        self.key_prefix = key_prefix
        self.depth = depth  # how many recipes are above it
        self.is_amplifier = is_amplifier(recipe)
        self.is_foreach_round = False
        self.is_collected = False  # it is a round of a loop that keeps its rounds' values
        self.is_skipping_rest = False  # of the recipe or stage, after a `skip_remaining`
        self.nested_runs: dict[str, list[NestedRun]] = {}  # by the key of the step that started them

    def key_of(self, index: int) -> str:
        """Returns the key of one of its steps, which is the step's position at each depth, such as `2.0.5`."""
        return f"{self.key_prefix}{index}"

    def preflight_error(self) -> str:
        """Checks the context against the recipe's rules, and returns the error if there is one."""
        if any(key.startswith(self.key_prefix) for key in self.run.start["replay"]):
            return ""  # it passed in the earlier run, and the finished steps may have changed what it checks
        return preflight.check(self.recipe, self.context.values, self.directory, channel.note)

    def halt_reason(self) -> str:
        """Returns why nothing more may start, if that is so."""
        if self.run.stopped.done:
            return str(self.run.stopped.value)
        if self.deadline.has_passed():
            return self.deadline.reason
        return ""

    def deadline_for(self, seconds: float | None, subject: str) -> Deadline:
        """Returns the deadline of something that starts now. It is never later than the scope's own."""
        if not seconds:
            return self.deadline
        own = Deadline(scheduler.now() + seconds, f"{subject} timed out after {seconds}s")
        return own if own.moment < self.deadline.moment else self.deadline

    def directory_for(self, step: PlanStep) -> str:
        """Returns the directory in which a step runs. Raises StepError if it does not exist."""
        if "working_dir" not in step:
            return self.directory
        rendered = render(step["working_dir"], self.context.values)
        if not rendered:
            channel.note(f"Warning: working_dir of step '{step['id']}' is empty; using {self.directory}")
        path = os.path.join(self.directory, rendered)
        if not os.path.isdir(path):
            raise StepError(f"working_dir '{rendered}' does not exist (looked for {path})")
        return os.path.realpath(path)


def is_amplifier(recipe: PlanRecipe) -> bool:
    """Tells whether a recipe is in Amplifier's dialect, and not in amplihack's."""
    return "about" in recipe


def top_scope(run: Run, setup: Setup, directory: str, deadline: Deadline, *, key_prefix: str) -> Scope:
    """Returns the scope of a run's top recipe, with its starting context."""
    recipe = run.plan["recipes"][run.plan["top"]]
    values = starting_context(run.plan)
    exports = Exports(setup, run.plan["denylist"], starting_keys=set(values))
    context = Context(exports, values, is_exported=not is_amplifier(recipe))
    return Scope(run, recipe, context, directory, deadline, key_prefix=key_prefix, depth=0)
