"""Builds what `list`, `show` and `validate` report, as plain data that can be printed as JSON."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from cloche_recipe import loader, search
from cloche_recipe.lint import checks
from cloche_recipe.model import Recipe, Step, every_step
from cloche_recipe.places import Places
from cloche_recipe.roots import Roots
from cloche_recipe.tree import MAX_FILES, ExtendsError, load_tree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.plan import StepKind

# `recipe: NAME` or `extends: NAME`, where the name may be quoted, follow `./` or have its suffix. NAME goes at `%b`.
_MENTION = rb"""(?:recipe|extends): *["']?(?:\./)?%b(?:\.ya?ml)?(?![\w./-])"""


class Summary(TypedDict):
    """Holds what both `list` and `show` say of a recipe."""

    name: str
    description: str
    version: str
    author: str
    tags: list[str]


class ListedRecipe(Summary):
    """Holds what `list` says of a recipe."""

    step_count: int


class StepOutline(TypedDict):
    """Holds what `show` always says of a step."""

    id: str
    type: StepKind
    command: str | None
    agent: str | None
    prompt: str | None


class StepDetails(StepOutline):
    """Holds every field of a step that amplihack's dialect has."""

    name: str | None
    model: str | None
    mode: str | None
    recipe: str | None
    context: dict[str, object]
    condition: str | None
    output: str | None
    parse_json: bool
    parse_json_required: bool
    working_dir: str | None
    timeout: int | None
    continue_on_error: bool
    fatal: bool
    parallel_group: str | None
    when_tags: list[str]
    auto_stage: bool | None
    recovery_on_failure: bool
    idempotent: bool | None


class _Contents(TypedDict, total=False):
    """Holds the parts of a description that are only there if they are asked for."""

    steps: list[StepOutline]
    context: dict[str, object]


class Description(Summary, _Contents):
    """Holds what `show` says of a recipe."""


class ValidationReport(TypedDict):
    """Holds what `validate` prints. Only a valid recipe has a name and a dialect."""

    valid: bool
    errors: list[str]
    recipe_name: NotRequired[str]
    dialect: NotRequired[str]


class Listing(NamedTuple):
    """Holds the recipes that were found, and the reason why each other file is not among them."""

    recipes: list[ListedRecipe]
    passed_over: list[str]


class Verdict(NamedTuple):
    """Holds the outcome of validating a recipe. `recipe` is None if it is invalid."""

    report: ValidationReport
    warnings: list[str]
    recipe: Recipe | None


def listing(places: Places, directory: Path | None = None, tags: Sequence[str] = ()) -> Listing:
    """Lists the recipes in one directory, or on the search path, that have every one of `tags`."""
    if directory:
        directory = places.absolute(directory)
        folders = [directory]
    else:
        folders = list(reversed(search.search_path(places)))  # of two recipes with one name, the later is kept
    roots = search.search_roots(directory, places)
    by_name: dict[str, Recipe] = {}
    passed_over = []
    for folder in folders:
        if not roots.covers(folder):
            if directory or os.path.isdir(folder):
                passed_over.append(f"{folder}: not a directory, or a link that leaves the workspace")
            continue
        for path in sorted(folder.glob("*.yaml")):
            try:
                recipe = _load_within(roots, path)
                by_name[recipe.name] = recipe
            except ClocheError as error:
                passed_over.append(str(error))
    recipes = [by_name[name] for name in sorted(by_name)]
    return Listing([_listed(recipe) for recipe in recipes if set(tags) <= set(recipe.tags)], passed_over)


def description(
    argument: str, places: Places, *, steps: bool = True, context: bool = True, every_field: bool = False
) -> Description:
    """Describes the recipe that a command's RECIPE argument means."""
    recipe = loader.load(search.find(argument, places), places.dialect)
    contents: _Contents = {}
    if steps:
        describe_step = _step_details if every_field else _step_outline
        contents["steps"] = [describe_step(step) for step in every_step(recipe.steps)]
    if context:
        contents["context"] = {key: recipe.context[key] for key in sorted(recipe.context)}
    return {**_summary(recipe), **contents}


def verdict(argument: str, places: Places, rules: Sequence[checks.Rule] = ()) -> Verdict:
    """Validates the recipe that a command's RECIPE argument means.

    A recipe is valid if its own file loads. Its parents and sub-recipes bear only on the warnings.
    """
    try:
        recipe, warnings = _load_with_warnings(search.find(argument, places), places, rules)
    except ClocheError as error:
        return Verdict(ValidationReport(valid=False, errors=[str(error)]), warnings=[], recipe=None)
    report = ValidationReport(valid=True, errors=[], recipe_name=recipe.name, dialect=recipe.dialect)
    return Verdict(report, warnings, recipe)


def _load_within(roots: Roots, path: Path) -> Recipe:
    if not roots.admit(path):
        raise ClocheError(f"{path}: a link must lead to a YAML file within the search roots")
    return loader.load(path)


def _load_with_warnings(path: Path, places: Places, rules: Sequence[checks.Rule]) -> tuple[Recipe, list[str]]:
    try:
        tree = load_tree(path, places)
    except ExtendsError as error:
        recipe = loader.load(path, places.dialect)
        return recipe, [str(error), *checks.warnings(recipe, None, rules)]
    recipe = tree.written[tree.key]
    return recipe, checks.warnings(recipe, tree, rules, is_part=_is_part_of_another(tree.path, places))


def _is_part_of_another(path: Path, places: Places) -> bool:
    """Tells whether a recipe beside this one calls or extends it. It searches their text, since loading is too slow."""
    name = os.fsencode(path.stem)
    mention = re.compile(_MENTION % re.escape(name))
    roots = search.search_roots(path.parent, places)
    for other in islice(path.parent.glob("*.y*ml"), MAX_FILES):
        if other == path or (os.path.islink(other) and not roots.admit(other)):
            continue
        with suppress(ClocheError):
            data = loader.read(other)
            if name in data and mention.search(data):
                return True
    return False


def _summary(recipe: Recipe) -> Summary:
    return Summary(
        name=recipe.name,
        description=recipe.description,
        version=recipe.version,
        author=recipe.author,
        tags=list(recipe.tags),
    )


def _listed(recipe: Recipe) -> ListedRecipe:
    return {**_summary(recipe), "step_count": len(recipe.steps)}


def _step_outline(step: Step) -> StepOutline:
    return StepOutline(id=step.id, type=step.kind, command=step.command, agent=step.agent, prompt=step.prompt)


def _step_details(step: Step) -> StepDetails:
    return {
        **_step_outline(step),
        "name": step.name,
        "model": step.model,
        "mode": step.mode,
        "recipe": step.recipe,
        "context": dict(step.context),
        "condition": step.condition,
        "output": step.output,
        "parse_json": step.parse_json,
        "parse_json_required": step.parse_json_required,
        "working_dir": step.working_dir,
        "timeout": step.timeout,
        "continue_on_error": step.continue_on_error,
        "fatal": step.fatal,
        "parallel_group": step.parallel_group,
        "when_tags": list(step.when_tags),
        "auto_stage": step.auto_stage,
        "recovery_on_failure": step.recovery_on_failure,
        "idempotent": step.idempotent,
    }
