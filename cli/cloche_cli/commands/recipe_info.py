"""Defines `cloche recipe list`, `show` and `validate`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from cloche_cli.commands.common import caller, recipe_argument
from cloche_cli.display.output import dialect_option, emit, format_option, shortened, warn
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
    listing = api.listing(directory or named, tags, caller())
    recipes = listing.recipes
    if verbose or not recipes:
        for reason in listing.passed_over:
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


def _list_lines(recipes: Sequence[api.ListedRecipe], verbose: bool) -> Iterator[str]:
    if not recipes:
        yield "No recipes found (0 recipes)"
        return
    yield f"Available Recipes ({len(recipes)}):"
    yield ""
    for recipe in recipes:
        yield from _listed_recipe_lines(recipe, verbose)
        yield ""


def _listed_recipe_lines(recipe: api.ListedRecipe, verbose: bool) -> Iterator[str]:
    yield f"• {recipe['name']}"
    if recipe["description"]:
        yield f"  {recipe['description']}"
    if verbose:
        if recipe["version"]:
            yield f"  Version: {recipe['version']}"
        if recipe["author"]:
            yield f"  Author: {recipe['author']}"
        yield f"  Steps: {recipe['step_count']}"
    if recipe["tags"]:
        yield f"  Tags: {', '.join(recipe['tags'])}"


def _show_lines(recipe: api.Description) -> Iterator[str]:
    yield f"Recipe: {recipe['name']}"
    yield f"Description: {recipe['description'] or '(none)'}"
    yield f"Version: {recipe['version']}"
    yield f"Author: {recipe['author'] or '(not specified)'}"
    if recipe["tags"]:
        yield f"Tags: {', '.join(recipe['tags'])}"
    yield from _step_lines(recipe)
    if context := recipe.get("context"):
        yield ""
        yield "Context Variables:"
        for key, value in context.items():
            yield f"  {key}: {text_form(value)}"


def _step_lines(recipe: api.Description) -> Iterator[str]:
    steps = recipe.get("steps")
    if not steps:
        return
    yield ""
    yield f"Steps ({len(steps)}):"
    for number, step in enumerate(steps, 1):
        yield f"  {number}. {step['id']} ({step['type']})"
        if step["command"]:
            yield f"     Command: {step['command']}"
        if step["agent"]:
            yield f"     Agent: {step['agent']}"
        if step["prompt"]:
            yield f"     Prompt: {shortened(step['prompt'], PROMPT_PREVIEW)}"


def _verdict_lines(verdict: api.Verdict, verbose: bool) -> Iterator[str]:
    recipe = verdict.recipe
    if recipe is None:
        yield "✗ Recipe is invalid"
        for error in verdict.report["errors"]:
            yield f"  Error: {error}"
        return
    yield "✓ Recipe is valid"
    yield f"  Name: {recipe.name}"
    yield f"  Dialect: {recipe.dialect}"
    if verbose:
        yield f"  Description: {recipe.description or '(none)'}"
        yield f"  Steps: {len(recipe.steps)}"
