"""Runs a bash step, and again for as long as the host says that is safe."""

from __future__ import annotations

from cloche_runner.shared.text import encode
from cloche_runner.shared.values import render
from cloche_runner.steps.bash import run_script
from cloche_runner.system import channel, event_loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.frames import Message
    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.state import Frame, Outcome

ERROR_TAIL = 8192


def _outlasted(wait: float, frame: Frame, step: PlanStep) -> str:
    """The limit, if any, that leaves no room for the wait that a server asked for."""
    if wait and event_loop.now() + wait >= frame.deadline[0]:
        return "the time that is left"
    if (timeout := step.get("timeout")) and wait > timeout:
        return f"the step's timeout of {timeout}s"
    return ""


async def run_bash(frame: Frame, step: PlanStep, key: str, directory: str) -> Outcome:
    outcomes: list[Outcome] = []
    variables = {b"CLOCHE_STEP": key.encode(), **({b"AMPLIFIER_PYTHON": b"python3"} if frame.is_amplifier else {})}
    for name, template in step.get("env", {}).items():
        if frame.context.exports.permits(name):
            variables[name.encode()] = encode(render(template, frame.context.values))

    async def attempt() -> Message:
        if outcomes and frame.halted():
            return {}
        if frame.run.has_gateway:
            await channel.ask("begin", key=key)  # so that it has all of this attempt's requests down to this step
        deadline = frame.deadline_for(step.get("timeout"), "the step")
        frame.run.callers[key] = frame
        try:
            outcomes.append(outcome := await run_script(frame, step["script"], directory, deadline, key, variables))
        finally:
            del frame.run.callers[key]
            for stop, done in frame.nested.get(key, ()):  # what it started is part of it, and ends with it
                stop.set("the step that started it has ended")
                await done
        if outcome.status != "failed" or outcome.fatal or frame.halted():
            return {}
        verdict = await channel.ask(
            "may_retry",
            encode(step["script"]["text"]),
            key=key,
            attempt=len(outcomes),
            exit_code=outcome.details["exit_code"],
            error=outcome.error[-ERROR_TAIL:],
            timed_out=event_loop.now() >= deadline[0],
            **({"idempotent": step["idempotent"]} if "idempotent" in step else {}),
        )
        if verdict["again"] and (limit := _outlasted(verdict["wait"], frame, step)):
            verdict = {"again": False, "reason": f"{verdict['reason']}, which is longer than {limit}"}
        if verdict["reason"] and not verdict["again"]:
            channel.note(f"[retry] step '{step['id']}' is not run again: {verdict['reason']}")
        return verdict

    async def pause(seconds: float, verdict: Message) -> None:
        channel.note(f"[retry] step '{step['id']}' runs again in {seconds:.1f}s: {verdict['reason']}")
        await event_loop.first(frame.run.stopped, until=min(event_loop.now() + seconds, frame.deadline[0]))

    if (first := await attempt()).get("again"):
        from cloche_runner.steps.backoff import repeat

        await repeat(first, attempt, pause)
    outcomes[-1].details["attempts"] = len(outcomes)
    return outcomes[-1]
