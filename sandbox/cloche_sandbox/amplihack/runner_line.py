"""The command line of recipe-runner-rs, which both `cloche-runner` and a step's `recipe-runner-rs` take."""

import argparse
from collections.abc import Iterator, Sequence
from typing import NoReturn, NotRequired, TypedDict

from cloche_policy.compile import CompileOptions
from cloche_recipe.catalog import ListedRecipe
from cloche_recipe.model import Recipe
from cloche_recipe.search import RecipeNotFound
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import parse_json, text_form, to_json

# amplihack reads the version to decide whether its runner is new enough.
VERSION = "recipe-runner 0.3.6 (Cloche)"
FAILED, PARSE_ERROR, NOT_FOUND, BAD_ARGUMENTS = 1, 2, 3, 4


class BareStep(TypedDict):
    step_id: str
    status: str
    output: str
    error: str
    duration: float


class BareResult(TypedDict):
    """The fields that recipe-runner-rs itself has in a result."""

    recipe_name: str
    success: bool
    step_results: Sequence[BareStep]
    duration: float
    context: NotRequired[object]


class Leaving(Exception):
    def __init__(self, code: int, stdout: str = "", stderr: str = "") -> None:
        self.code, self.stdout, self.stderr = code, stdout, stderr


def error(code: int, reason: object) -> Leaving:
    return Leaving(code, stderr=f"Error: {reason}\n")


def load_error(reason: ClocheError) -> Leaving:
    """For a recipe that is missing, or that does not load."""
    return error(NOT_FOUND if isinstance(reason, RecipeNotFound) else PARSE_ERROR, reason)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise error(PARSE_ERROR, f"{message}; see --help")


def parse(argv: list[str]) -> argparse.Namespace:
    """Raises Leaving where there is nothing to run."""
    parser = _Parser(
        "cloche-runner", description="Run a recipe in Cloche's sandbox.", add_help=False, allow_abbrev=False
    )
    parser.add_argument("recipe", nargs="?", help="a path or a name; or `list`")
    parser.add_argument("-C", "--working-dir", default=".")
    parser.add_argument("-s", "--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("-R", "--recipe-dir", action="append", default=[], metavar="DIR")
    parser.add_argument("--output-format", default="text", type=str.lower, choices=("text", "json"))
    for name in ("--include-tags", "--exclude-tags"):
        parser.add_argument(name, action="extend", default=[], type=lambda text: text.split(","), metavar="A,B")
    for name in ("--context-file", "--audit-dir", "--agent-binary"):
        parser.add_argument(name)
    for names in (
        "--dry-run",
        "--no-auto-stage",
        "--validate-only",
        "--explain",
        "--progress",
        "-h --help",
        "-V --version",
    ):
        parser.add_argument(*names.split(), action="store_true")
    line = parser.parse_args(argv)
    if line.help or line.version:
        raise Leaving(0, parser.format_help() if line.help else f"{VERSION}\n")
    if line.recipe is None:
        raise error(BAD_ARGUMENTS, "Recipe path is required. Give a path or a name, or `list`.")
    if line.recipe == "update":
        raise error(FAILED, "this runner is part of Cloche; upgrade that with the tool that installed it.")
    return line


def options(line: argparse.Namespace) -> CompileOptions:
    return CompileOptions(tuple(line.include_tags), tuple(line.exclude_tags), not line.no_auto_stage)


def context(line: argparse.Namespace, file: bytes | None) -> dict[str, str]:
    """`file` is what --context-file holds. A pair with no `=` is dropped, as recipe-runner-rs drops it."""
    try:
        given = parse_json(file.decode("utf-8-sig")) if file else {}
        pairs = {key: text_form(value) for key, value in given.items()}
    except (ValueError, AttributeError, RecursionError):
        raise ClocheError(f"{line.context_file} is not a JSON object") from None
    return pairs | dict(pair.split("=", 1) for pair in line.set if "=" in pair)


def describe(line: argparse.Namespace, recipe: Recipe) -> None:
    """Raises Leaving for --explain and --validate-only."""
    if line.explain:
        raise Leaving(0, "".join(f"{text}\n" for text in _explanation(recipe)))
    if line.validate_only:
        raise Leaving(0, f"✓ Recipe '{recipe.name}' is valid ({len(recipe.steps)} steps)\n")


def _explanation(recipe: Recipe) -> Iterator[str]:
    yield f"Recipe: {recipe.name} (v{recipe.version})"
    about = {"Description": recipe.description, "Author": recipe.author, "Tags": ", ".join(recipe.tags)}
    yield from (f"{label}: {text}" for label, text in about.items() if text)
    yield f"Recursion: max_depth={recipe.recursion.max_depth}, max_total_steps={recipe.recursion.max_total_steps}"
    yield from ("", "Context defaults:", *(f"  {key}: {to_json(value)}" for key, value in recipe.context.items()))
    yield from ("", f"Steps ({len(recipe.steps)}):")
    for number, step in enumerate(recipe.steps, 1):
        marks = [step.condition and f"[if {step.condition}]", step.output and f"→ {step.output}"]
        marks += ["(parse_json)" * step.parse_json, "(continue_on_error)" * step.continue_on_error]
        yield " ".join([f"  {number:>3}. [{step.kind:<6}] {step.id}", *filter(None, marks)])


def listing(recipes: list[ListedRecipe]) -> Leaving:
    rows = [
        f"{each['name']:<30} {each['version']:<10} {' '.join(each['description'].split())[:60]}" for each in recipes
    ]
    table = [f"{'NAME':<30} {'VERSION':<10} DESCRIPTION", "-" * 72, *rows, "", f"{len(rows)} recipe(s) found."]
    return Leaving(0, "\n".join(table if rows else ["No recipes found."]) + "\n")


def as_text(recipe_name: str, success: bool, duration: float, steps: Sequence[BareStep]) -> list[str]:
    """A result's lines under `--output-format text`."""
    lines = [f"Recipe '{recipe_name}': {'SUCCESS' if success else 'FAILED'} ({duration:.1f}s)"]
    for step in steps:
        failure = f" -- error: {step['error']}" if step["error"] else ""
        lines.append(f"  [{step['status']}] {step['step_id']} ({step['duration']:.1f}s){failure}")
    return lines
