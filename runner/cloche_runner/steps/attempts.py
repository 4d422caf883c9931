"""Runs a bash step, and again for as long as the host says that is safe."""

from __future__ import annotations

from cloche_runner.shared.text import encode
from cloche_runner.shared.values import render
from cloche_runner.steps.bash import run_script
from cloche_runner.system import channel, scheduler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.messages import RetryVerdict
    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.results import StepResult
    from cloche_runner.steps.scope import Deadline, Scope
    from cloche_runner.system.processes import Variables

ERROR_TAIL = 8192


async def run_bash(scope: Scope, step: PlanStep, key: str, directory: str) -> StepResult:
    """Returns the result of the step's last attempt."""
    attempts = _Attempts(scope, step, key, directory)
    verdict = await attempts.attempt()
    if verdict is not None:
        from cloche_runner.steps.backoff import repeat

        await repeat(verdict, attempts.attempt, attempts.wait)
    attempts.last_result.details.attempts = attempts.count
    return attempts.last_result


def _own_variables(scope: Scope, step: PlanStep, key: str) -> Variables:
    variables = {b"CLOCHE_STEP": key.encode()}
    if scope.is_amplifier:
        variables[b"AMPLIFIER_PYTHON"] = b"python3"
    for name, template in step.get("env", {}).items():
        if scope.context.exports.permits(name):
            variables[name.encode()] = encode(render(template, scope.context.values))
    return variables


class _Attempts:
    """Makes the attempts at one bash step."""

    last_result: StepResult  # once there has been one

    def __init__(self, scope: Scope, step: PlanStep, key: str, directory: str) -> None:
        self.count = 0
        self._scope = scope
        self._step = step
        self._key = key
        self._directory = directory
        self._variables = _own_variables(scope, step, key)

    async def attempt(self) -> RetryVerdict | None:
        """Runs the step once. Returns the host's verdict if it is to run again, and else None."""
        scope = self._scope
        if self.count and scope.halt_reason():
            return None
        if scope.run.has_gateway:
            await channel.ask("begin", key=self._key)  # so that it has all of this attempt's requests down to this step
        deadline = scope.deadline_for(self._step.get("timeout"), "the step")
        result = await self._run_script(deadline)
        self.last_result = result
        self.count += 1
        if result.status != "failed" or result.is_fatal or scope.halt_reason():
            return None
        return await self._ask_to_retry(result, deadline)

    async def wait(self, seconds: float, verdict: RetryVerdict) -> None:
        """Waits between two attempts, but not once the run is halted."""
        channel.note(f"[retry] step '{self._step['id']}' runs again in {seconds:.1f}s: {verdict['reason']}")
        until = min(scheduler.now() + seconds, self._scope.deadline.moment)
        await scheduler.first(self._scope.run.stopped, until=until)

    async def _run_script(self, deadline: Deadline) -> StepResult:
        """While it runs, the script may start nested runs. They are part of it, and end with it."""
        scope = self._scope
        scope.run.running_steps[self._key] = scope
        try:
            script = self._step["script"]
            return await run_script(scope, script, self._directory, deadline, key=self._key, variables=self._variables)
        finally:
            del scope.run.running_steps[self._key]
            for nested in scope.nested_runs.get(self._key, ()):
                nested.stopped.set("the step that started it has ended")
                await nested.ended

    async def _ask_to_retry(self, failure: StepResult, deadline: Deadline) -> RetryVerdict | None:
        """Asks the host. If there is to be no further attempt, the user is told why."""
        step = self._step
        declared = {"idempotent": step["idempotent"]} if "idempotent" in step else {}
        verdict: RetryVerdict = await channel.ask(
            "may_retry",
            encode(step["script"]["text"]),
            key=self._key,
            attempt=self.count,
            exit_code=failure.details.exit_code,
            error=failure.error[-ERROR_TAIL:],
            timed_out=deadline.has_passed(),
            **declared,
        )
        reason = verdict["reason"]
        if verdict["again"]:
            limit = self._limit_shorter_than(verdict["wait"])
            if not limit:
                return verdict
            reason += f", which is longer than {limit}"
        if reason:
            channel.note(f"[retry] step '{step['id']}' is not run again: {reason}")
        return None

    def _limit_shorter_than(self, wait: float) -> str:
        """Names the limit, if any, that leaves no room for the wait that a server asked for."""
        if wait and scheduler.now() + wait >= self._scope.deadline.moment:
            return "the time that is left"
        timeout = self._step.get("timeout")
        if timeout and wait > timeout:
            return f"the step's timeout of {timeout}s"
        return ""
