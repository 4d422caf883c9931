"""What `list`, `show` and `validate` report, as plain data."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from cloche_recipe import loader, search
from cloche_recipe.lint import checks
from cloche_recipe.model import Recipe, Step, every_step
from cloche_recipe.search import Places
from cloche_recipe.tree import MAX_FILES, ExtendsError, load_tree
from cloche_runner.shared.errors import ClocheError

_INTERNAL = (
    "kind",
    "ignored",
    "origin",
    "on_error",
    "env",
    "exit_code_output",
    "preferences",
    "loop",
    "stage",
    "approval",
)


class Listing(NamedTuple):
    recipes: list[dict[str, Any]]
    passed_over: list[str]  # why each other file is not among them


class Verdict(NamedTuple):
    report: dict[str, Any]  # valid, errors, and recipe_name if it is valid
    warnings: list[str]
    recipe: Recipe | None


def listing(places: Places, directory: Path | None = None, tags: Sequence[str] = ()) -> Listing:
    """The recipes in one directory, or on the search path, that have every one of `tags`."""
    directory = places.absolute(directory) if directory else None
    roots = search.Roots(directory, places)
    by_name: dict[str, Recipe] = {}
    passed_over = []
    for folder in [directory] if directory else reversed(search.search_path(places)):
        if not roots.covers(folder):
            if directory or os.path.isdir(folder):
                passed_over.append(f"{folder}: not a directory, or a link that leaves the workspace")
            continue
        for path in sorted(folder.glob("*.yaml")):
            try:
                if not roots.admit(path):
                    raise ClocheError(f"{path}: a link must lead to a YAML file within the search roots")
                recipe = loader.load(path)
                by_name[recipe.name] = recipe
            except ClocheError as error:
                passed_over.append(str(error))
    chosen = [recipe for _, recipe in sorted(by_name.items()) if set(tags) <= set(recipe.tags)]
    return Listing([_summary(recipe) | {"step_count": len(recipe.steps)} for recipe in chosen], passed_over)


def description(
    argument: str, places: Places, *, steps: bool = True, context: bool = True, every_field: bool = False
) -> dict[str, Any]:
    recipe = loader.load(search.find(argument, places), places.dialect)
    data = _summary(recipe)
    if steps:
        data["steps"] = [_step(step, every_field=every_field) for step in every_step(recipe.steps)]
    if context:
        data["context"] = dict(sorted(recipe.context.items()))
    return data


def verdict(argument: str, places: Places, rules: Sequence[checks.Rule] = ()) -> Verdict:
    """A recipe is valid if its own file loads. Its parents and sub-recipes bear only on the warnings."""
    try:
        path = search.find(argument, places)
        try:
            tree = load_tree(path, places)
            recipe = tree.written[tree.key]
            warnings = checks.warnings(recipe, tree, rules, is_part=_is_part(tree.path, places))
        except ExtendsError as error:
            recipe = loader.load(path, places.dialect)
            warnings = [str(error), *checks.warnings(recipe, None, rules)]
    except ClocheError as error:
        return Verdict({"valid": False, "errors": [str(error)]}, [], None)
    return Verdict(
        {"valid": True, "errors": [], "recipe_name": recipe.name, "dialect": recipe.dialect}, warnings, recipe
    )


def _is_part(path: Path, places: Places) -> bool:
    """Whether a recipe beside this one calls or extends it. Judged from the text: loading them all is too slow."""
    name = os.fsencode(path.stem)
    mention = re.compile(rb"""(?:recipe|extends): *["']?(?:\./)?%b(?:\.ya?ml)?(?![\w./-])""" % re.escape(name))
    roots = search.Roots(path.parent, places)
    for other in islice(path.parent.glob("*.y*ml"), MAX_FILES):
        with suppress(ClocheError):
            if other != path and (not os.path.islink(other) or roots.admit(other)):
                data = loader.read(other)
                if name in data and mention.search(data):
                    return True
    return False


def _summary(recipe: Recipe) -> dict[str, Any]:
    texts = {field: getattr(recipe, field) for field in ("name", "description", "version", "author")}
    return {**texts, "tags": list(recipe.tags)}


def _step(step: Step, *, every_field: bool) -> dict[str, Any]:
    data = {"id": step.id, "type": step.kind, "command": step.command, "agent": step.agent, "prompt": step.prompt}
    if not every_field:
        return data
    rest = {field: value for field, value in step._asdict().items() if field not in _INTERNAL}
    return {**data, **rest, "context": dict(step.context), "when_tags": list(step.when_tags)}
