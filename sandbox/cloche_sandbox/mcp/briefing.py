"""What a model is told of a run or a listing. Its window is small, so each part has a bound."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cloche_sandbox.core.caller import Event
from cloche_sandbox.records.results import Result
from cloche_sandbox.records.steps import Step

MAX_STEPS, MAX_RECIPES, MAX_LINES = 60, 200, 10
MAX_NAME, MAX_LINE, MAX_OUTPUT, MAX_ALL_OUTPUT = 120, 600, 8000, 24_000


def clip(text: str, limit: int) -> str:
    """Keeps both ends: a command's verdict is usually last."""
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]}[{len(text) - 2 * half} characters left out]{text[len(text) - half :]}"
    return text.encode(errors="replace").decode()  # a lone surrogate cannot be sent


def _lines(lines: Sequence[str]) -> list[str]:
    rest = [f"[{len(lines) - MAX_LINES} more left out]"] if len(lines) > MAX_LINES else []
    return [*(clip(line, MAX_LINE) for line in lines[:MAX_LINES]), *rest]


def _in_order(steps: list[Step], prefix: str = "") -> Iterator[tuple[str, Step]]:
    for step in steps:
        path = clip(prefix + step["step_id"], MAX_NAME)
        yield from _in_order(step.get("sub_steps", []), f"{path}/")
        yield path, step


def _steps(steps: list[tuple[str, Step]]) -> list[dict[str, str]]:
    """The last steps are served first, since the answer or the failure is there."""
    told, room = [], MAX_ALL_OUTPUT
    for path, step in reversed(steps):
        entry = {"step_id": path, "status": step["status"]}
        printed = "".join(each["text"] for each in step.get("recent_output", ()) if each["stream"] == "stdout")
        for name, text in (("error", step["error"]), ("output", step["output"] or printed)):
            if text:
                entry[name] = clip(text, min(room, MAX_OUTPUT))
                room = max(room - len(entry[name]), 0)
        told.append(entry)
    return told[::-1]


def of_run(result: Result) -> dict[str, Any]:
    steps = list(_in_order(result["step_results"]))
    command, tool = result.get("resume_command"), f"recipe_resume with session_id {result['run_id'][:8]}"
    told: dict[str, Any] = {
        "run_id": result["run_id"],
        "recipe_name": clip(result["recipe_name"], MAX_NAME),
        "success": result["success"],
        "steps": _steps(steps[-MAX_STEPS:]),
        "notes": _lines([note.replace(command, tool) if command else note for note in result["notes"]]),
    }
    if len(steps) > MAX_STEPS:
        told["earlier_steps_left_out"] = len(steps) - MAX_STEPS
    if "error" in result:
        told["error"] = clip(result["error"], MAX_OUTPUT // 2)
    if "changes" in result:
        told["changes"] = result["changes"].get("state")
    return told


def of_recipes(recipes: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    told = [
        {
            "name": clip(recipe["name"], MAX_NAME),
            "description": clip(recipe["description"] or "", MAX_NAME * 2),
            "step_count": recipe["step_count"],
        }
        for recipe in recipes[:MAX_RECIPES]
    ]
    return {"recipes": told, "total": len(recipes)}


def of_verdict(verdict: Mapping[str, Any]) -> dict[str, Any]:
    named = {"recipe_name": clip(verdict["recipe_name"], MAX_NAME)} if verdict["valid"] else {}
    lines = {name: _lines(verdict[name]) for name in ("errors", "warnings")}
    return {"valid": verdict["valid"], **named, **lines}


def of_event(event: Event) -> str | None:
    """A line of progress, if the event is worth one. The first has the id, which a cancelled call never returns."""
    if event["type"] == "pointer":
        return f"run {event['pointer']['run_id']}: {event['pointer'].get('status', 'started')}"
    if event["type"] in ("step_lifecycle", "heartbeat"):
        return f"step {clip(event['step_path'], MAX_NAME)}: {event['status']}"
    return None
