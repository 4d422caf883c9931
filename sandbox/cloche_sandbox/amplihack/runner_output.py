"""Writes what recipe-runner-rs would print, and names the codes with which it would exit."""

from collections.abc import Iterator, Sequence
from typing import NotRequired, TypedDict

from cloche_recipe.catalog import ListedRecipe
from cloche_recipe.model import Recipe, Step
from cloche_recipe.search import RecipeNotFound
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import to_json

FAILED = 1
PARSE_ERROR = 2
NOT_FOUND = 3
BAD_ARGUMENTS = 4


class BareStep(TypedDict):
    """Has the fields that recipe-runner-rs itself gives a step."""

    step_id: str
    status: str
    output: str
    error: str
    duration: float


class BareResult(TypedDict):
    """Has the fields that recipe-runner-rs itself gives a result."""

    recipe_name: str
    success: bool
    step_results: Sequence[BareStep]
    duration: float
    context: NotRequired[object]


class EarlyExit(Exception):
    """Says that there is nothing to run, and what to print and exit with instead."""

    def __init__(self, code: int, stdout: str = "", stderr: str = "") -> None:
        self.code = code
        self.stdout = stdout
        self.stderr = stderr


def error(code: int, reason: object) -> EarlyExit:
    """Returns the exit for an error."""
    return EarlyExit(code, stderr=f"Error: {reason}\n")


def load_error(reason: ClocheError) -> EarlyExit:
    """Returns the exit for a recipe that is missing, or that does not load."""
    return error(NOT_FOUND if isinstance(reason, RecipeNotFound) else PARSE_ERROR, reason)


def validity(recipe: Recipe) -> str:
    """Returns what `--validate-only` prints for a recipe that has loaded."""
    return f"✓ Recipe '{recipe.name}' is valid ({len(recipe.steps)} steps)\n"


def explanation(recipe: Recipe) -> str:
    """Returns what `--explain` prints."""
    return "".join(f"{line}\n" for line in _explanation_lines(recipe))


def listing(recipes: Sequence[ListedRecipe]) -> str:
    """Returns what `list` prints."""
    if not recipes:
        return "No recipes found.\n"
    lines = [f"{'NAME':<30} {'VERSION':<10} DESCRIPTION", "-" * 72]
    for recipe in recipes:
        description = " ".join(recipe["description"].split())
        lines.append(f"{recipe['name']:<30} {recipe['version']:<10} {description[:60]}")
    lines += ["", f"{len(recipes)} recipe(s) found."]
    return "\n".join(lines) + "\n"


def as_text(recipe_name: str, success: bool, duration: float, steps: Sequence[BareStep]) -> list[str]:
    """Returns a result's lines under `--output-format text`."""
    lines = [f"Recipe '{recipe_name}': {'SUCCESS' if success else 'FAILED'} ({duration:.1f}s)"]
    for step in steps:
        line = f"  [{step['status']}] {step['step_id']} ({step['duration']:.1f}s)"
        if step["error"]:
            line += f" -- error: {step['error']}"
        lines.append(line)
    return lines


def _explanation_lines(recipe: Recipe) -> Iterator[str]:
    yield f"Recipe: {recipe.name} (v{recipe.version})"
    about = {"Description": recipe.description, "Author": recipe.author, "Tags": ", ".join(recipe.tags)}
    for label, text in about.items():
        if text:
            yield f"{label}: {text}"
    yield f"Recursion: max_depth={recipe.recursion.max_depth}, max_total_steps={recipe.recursion.max_total_steps}"
    yield ""
    yield "Context defaults:"
    for key, value in recipe.context.items():
        yield f"  {key}: {to_json(value)}"
    yield ""
    yield f"Steps ({len(recipe.steps)}):"
    for number, step in enumerate(recipe.steps, 1):
        yield _step_line(number, step)


def _step_line(number: int, step: Step) -> str:
    line = f"  {number:>3}. [{step.kind:<6}] {step.id}"
    if step.condition:
        line += f" [if {step.condition}]"
    if step.output:
        line += f" → {step.output}"
    if step.parse_json:
        line += " (parse_json)"
    if step.continue_on_error:
        line += " (continue_on_error)"
    return line
