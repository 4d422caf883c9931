"""What a model is told of a run or a listing, over MCP. Its window is small, so each part has a bound."""

from collections.abc import Sequence

from cloche_sandbox.api import events
from cloche_sandbox.api.confined import Step, every_step
from cloche_sandbox.api.recipes import ListedRecipe, Validation
from cloche_sandbox.api.running import Outcome, result_of

MAX_STEPS = 60
MAX_RECIPES = 200
MAX_LINES = 10
# In characters:
MAX_NAME = 120
MAX_LINE = 600
MAX_OUTPUT = 8000
MAX_ALL_OUTPUT = 24_000

Briefing = dict[str, object]


def clip(text: str, limit: int) -> str:
    """Shortens a text in its middle, since a command's verdict is usually last."""
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]}[{len(text) - 2 * half} characters left out]{text[len(text) - half :]}"
    return text.encode(errors="replace").decode()  # a lone surrogate cannot be sent


def of_run(outcome: Outcome) -> Briefing:
    """The last steps, the error and the closing lines. Where those name a command, this names the tool."""
    result = result_of(outcome)
    steps = list(every_step(outcome.steps))
    notes = result["notes"]
    if command := result.get("resume_command"):
        notes = [note.replace(command, f"recipe_resume with session_id {outcome.state.short_id}") for note in notes]
    told: Briefing = {
        "run_id": result["run_id"],
        "recipe_name": clip(result["recipe_name"], MAX_NAME),
        "success": result["success"],
        "steps": _steps(steps[-MAX_STEPS:]),
        "notes": _lines(notes),
    }
    if len(steps) > MAX_STEPS:
        told["earlier_steps_left_out"] = len(steps) - MAX_STEPS
    if "error" in result:
        told["error"] = clip(result["error"], MAX_OUTPUT // 2)
    if "changes" in result:
        told["changes"] = result["changes"]["state"]
    return told


def of_recipes(recipes: Sequence[ListedRecipe]) -> Briefing:
    """The first recipes of a listing, and how many there are."""
    told = [
        {
            "name": clip(recipe["name"], MAX_NAME),
            "description": clip(recipe["description"] or "", MAX_NAME * 2),
            "step_count": recipe["step_count"],
        }
        for recipe in recipes[:MAX_RECIPES]
    ]
    return {"recipes": told, "total": len(recipes)}


def of_verdict(verdict: Validation) -> Briefing:
    """Whether a recipe is valid, with its first errors and warnings."""
    told: Briefing = {"valid": verdict["valid"]}
    if verdict["valid"]:
        told["recipe_name"] = clip(verdict["recipe_name"], MAX_NAME)
    return told | {"errors": _lines(verdict["errors"]), "warnings": _lines(verdict["warnings"])}


def of_event(event: events.RunEvent) -> str | None:
    """A line of progress, if the event is worth one. The first has the id, which a cancelled call never returns."""
    if isinstance(event, events.PointerLine):
        return f"run {event.pointer.run_id}: {event.pointer.status or 'started'}"
    if isinstance(event, events.StepChanged):
        return f"step {clip(event.source.step_path, MAX_NAME)}: {event.status}"
    return None


def _lines(lines: Sequence[str]) -> list[str]:
    told = [clip(line, MAX_LINE) for line in lines[:MAX_LINES]]
    if len(lines) > MAX_LINES:
        told.append(f"[{len(lines) - MAX_LINES} more left out]")
    return told


def _steps(steps: Sequence[Step]) -> list[dict[str, str]]:
    """The last steps get their share of the room first, since the answer or the failure is there."""
    told = []
    room = MAX_ALL_OUTPUT
    for step in reversed(steps):
        entry = {"step_id": clip(step.path, MAX_NAME), "status": step.status}
        for name, text in (("error", step.error), ("output", step.output or _last_printed(step))):
            if text:
                entry[name] = clip(text, min(room, MAX_OUTPUT))
                room = max(room - len(entry[name]), 0)
        told.append(entry)
    return told[::-1]


def _last_printed(step: Step) -> str:
    snippets = step.end.recent_output if step.end else ()
    return "".join(snippet.text for snippet in snippets if snippet.stream == "stdout")
