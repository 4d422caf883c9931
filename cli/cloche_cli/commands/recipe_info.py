"""`cloche recipe list`, `show` and `validate`."""

from collections.abc import Iterator
from pathlib import Path

import click

from cloche_cli.commands.common import caller, recipe_argument
from cloche_cli.display.output import dialect_option, emit, format_option, warn
from cloche_sandbox.api import recipes as api
from cloche_sandbox.api.values import as_shown, text_form

PROMPT_PREVIEW = 100


@click.command("list")
@click.argument("directory", required=False, type=click.Path(path_type=Path))
@click.option("--dir", "named", type=click.Path(path_type=Path), help="List this directory, not the search path.")
@click.option("--tag", "--tags", "-t", "tags", multiple=True, metavar="TAG", help="Only with this tag. Repeatable.")
@format_option
@click.option("-v", "--verbose", is_flag=True, help="Add version, author and steps, and name files that do not load.")
def list_command(
    directory: Path | None, named: Path | None, tags: tuple[str, ...], output_format: str, verbose: bool
) -> None:
    """List the recipes on the search path, or in DIRECTORY."""
    if directory and named:
        raise click.UsageError("Give the directory once: as an argument or with --dir.")
    recipes, passed_over = api.listing(directory or named, tags, caller())
    for reason in passed_over if verbose or not recipes else ():
        warn(f"Warning: passed over {reason}")
    if not recipes and not (directory or named or tags):
        warn("Cloche comes with hello, check, investigate and review; try `cloche recipe run hello`.")
    brief = [{"name": recipe["name"], "description": recipe["description"]} for recipe in recipes]
    emit(recipes if verbose else brief, output_format, lambda: _list_lines(recipes, verbose))


@click.command("show")
@recipe_argument
@format_option
@click.option("--no-steps", is_flag=True, help="Leave out the steps.")
@click.option("--no-context", is_flag=True, help="Leave out the context defaults.")
@dialect_option
def show_command(recipe: str, dialect: str | None, output_format: str, no_steps: bool, no_context: bool) -> None:
    """Show the steps and defaults of RECIPE, a name or a path."""
    every_field = output_format == "yaml"
    data = api.describe(
        recipe, caller(), dialect=dialect, steps=not no_steps, context=not no_context, every_field=every_field
    )
    emit(as_shown(data), output_format, lambda: _show_lines(data))


@click.command("validate")
@recipe_argument
@format_option
@click.option("-v", "--verbose", is_flag=True, help="Add the description and the number of steps.")
@dialect_option
def validate_command(recipe: str, dialect: str | None, output_format: str, verbose: bool) -> None:
    """Check that RECIPE loads, and warn of likely mistakes."""
    verdict = api.verdict(recipe, caller(), dialect=dialect)
    for warning in verdict.warnings:
        warn(f"Warning: {warning}")
    emit(verdict.report, output_format, lambda: _verdict_lines(verdict, verbose))
    if verdict.recipe is None:
        raise SystemExit(1)


def _list_lines(recipes: list[api.ListedRecipe], verbose: bool) -> Iterator[str]:
    yield from (f"Available Recipes ({len(recipes)}):", "") if recipes else ("No recipes found (0 recipes)",)
    for recipe in recipes:
        yield f"• {recipe['name']}"
        if recipe["description"]:
            yield f"  {recipe['description']}"
        if verbose:
            yield from (f"  {field.title()}: {recipe[field]}" for field in ("version", "author") if recipe[field])
            yield f"  Steps: {recipe['step_count']}"
        if recipe["tags"]:
            yield f"  Tags: {', '.join(recipe['tags'])}"
        yield ""


def _show_lines(recipe: api.Description) -> Iterator[str]:
    yield f"Recipe: {recipe['name']}"
    yield f"Description: {recipe['description'] or '(none)'}"
    yield f"Version: {recipe['version']}"
    yield f"Author: {recipe['author'] or '(not specified)'}"
    if recipe["tags"]:
        yield f"Tags: {', '.join(recipe['tags'])}"
    if steps := recipe.get("steps"):
        yield from ("", f"Steps ({len(steps)}):")
        for number, step in enumerate(steps, 1):
            yield f"  {number}. {step['id']} ({step['type']})"
            yield from (f"     {field.title()}: {step[field]}" for field in ("command", "agent") if step[field])
            if prompt := step["prompt"]:
                yield f"     Prompt: {prompt[:PROMPT_PREVIEW]}{'...' if len(prompt) > PROMPT_PREVIEW else ''}"
    if context := recipe.get("context"):
        yield from ("", "Context Variables:")
        yield from (f"  {key}: {text_form(value)}" for key, value in context.items())


def _verdict_lines(verdict: api.Verdict, verbose: bool) -> Iterator[str]:
    if verdict.recipe is None:
        yield "✗ Recipe is invalid"
        yield from (f"  Error: {error}" for error in verdict.report["errors"])
        return
    yield from ("✓ Recipe is valid", f"  Name: {verdict.recipe.name}", f"  Dialect: {verdict.recipe.dialect}")
    if verbose:
        yield f"  Description: {verdict.recipe.description or '(none)'}"
        yield f"  Steps: {len(verdict.recipe.steps)}"
