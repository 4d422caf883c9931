"""Finds, describes and checks recipes. Nothing here runs one."""

import os
from collections.abc import Sequence
from pathlib import Path

from cloche_policy import timeouts
from cloche_recipe import catalog, search
from cloche_recipe.catalog import Description, ListedRecipe, Listing, Verdict
from cloche_recipe.places import Places
from cloche_sandbox.api.arguments import PathArgument, caller_or_here, several
from cloche_sandbox.core.caller import Caller

__all__ = [
    "Description",
    "ListedRecipe",
    "Listing",
    "Validation",
    "Verdict",
    "describe",
    "list_recipes",
    "listing",
    "recipe_names",
    "validate",
    "verdict",
]


class Validation(catalog.ValidationReport):
    """What `validate -f json` prints, and the warnings that it puts on stderr."""

    warnings: list[str]


def list_recipes(
    tags: Sequence[str] = (), *, working_dir: PathArgument = ".", caller: Caller | None = None
) -> list[ListedRecipe]:
    """The recipes on the search path that have every one of `tags`."""
    return catalog.listing(_places(caller_or_here(caller), working_dir), None, several(tags)).recipes


def validate(recipe: PathArgument, *, working_dir: PathArgument = ".", caller: Caller | None = None) -> Validation:
    """`valid`, `errors`, `warnings`, and `recipe_name` if it is valid."""
    found = verdict(os.fspath(recipe), caller_or_here(caller), working_dir=working_dir)
    return {**found.report, "warnings": found.warnings}


def listing(directory: Path | None, tags: Sequence[str], caller: Caller) -> Listing:
    """As `list_recipes`, or for one directory, and with the reason for each file that was passed over."""
    return catalog.listing(_places(caller), directory, tags)


def verdict(recipe: str, caller: Caller, *, working_dir: PathArgument = ".", dialect: str | None = None) -> Verdict:
    """As `validate`, and with the recipe itself."""
    return catalog.verdict(recipe, _places(caller, working_dir, dialect), [timeouts.warnings])


def describe(
    recipe: str, caller: Caller, *, dialect: str | None, steps: bool, context: bool, every_field: bool
) -> Description:
    """A recipe's own fields, with its steps and context if they are asked for."""
    places = _places(caller, dialect=dialect)
    return catalog.description(recipe, places, steps=steps, context=context, every_field=every_field)


def recipe_names(caller: Caller) -> set[str]:
    """The names of the files on the search path, without loading any. They may be a stranger's."""
    folders = [*search.search_path(_places(caller)), search.PACKAGED]
    return {path.stem for folder in folders for path in folder.glob("*.y*ml")}


def _places(caller: Caller, working_dir: PathArgument = ".", dialect: str | None = None) -> Places:
    return Places(caller.cwd, caller.directory(working_dir), caller.environ, dialect=dialect)
