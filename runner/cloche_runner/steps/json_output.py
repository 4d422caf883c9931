"""Applies a step's `parse_json`, and asks an agent once more if its answer has no JSON."""

from __future__ import annotations

from cloche_runner.shared.values import to_json
from cloche_runner.steps.extraction import extract
from cloche_runner.steps.results import Details, StepResult, failed
from cloche_runner.system import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.scope import Scope

AS_JSON = (
    "You were given this task, and have done it:\n\n{}\n\nYour answer was:\n\n{}\n\n"
    "Give that answer again as the JSON that was asked for, with no other text. You have no tools."
)


async def with_json_output(scope: Scope, step: PlanStep, key: str, directory: str, result: StepResult) -> StepResult:
    """Replaces a completed step's output with the JSON in it. With none, the step fails or keeps its text."""
    found = _json_in(result.output)
    if found is None and step["kind"] == "agent" and result.output:
        second = await _ask_again(scope, step, key, directory, result.output)
        _add_usage(result.details, second.details)
        if second.status == "completed":
            found = _json_in(second.output)
    if found is not None:
        result.output = found
        return result
    if step.get("parse_json_required"):
        failure = failed("parse_json failed: output is not valid JSON", result.details)
        failure.has_bare_error = True
        return failure
    if result.output:
        channel.note(f"Warning: step '{step['id']}' printed no JSON; its output is kept as text")
        result.details.degraded = True
    return result


def _json_in(output: str) -> str | None:
    try:
        return to_json(extract(output))
    except ValueError:
        return None


async def _ask_again(scope: Scope, step: PlanStep, key: str, directory: str, first_answer: str) -> StepResult:
    """Every tool is blocked, so that nothing the first call did is done again."""
    from cloche_runner.steps import agents

    prompt = AS_JSON.format(agents.prompt_of(scope, step), first_answer)
    return await agents.run_agent(scope, step, key, directory, prompt, no_tools=True)


def _add_usage(total: Details, more: Details) -> None:
    if total.usage is None or more.usage is None:
        return
    for name, amount in more.usage.items():
        total.usage[name] = total.usage.get(name, 0) + amount
