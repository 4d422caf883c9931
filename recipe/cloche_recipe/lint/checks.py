"""Likely mistakes in a recipe that loads. Each warning is `file:line: message`."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from cloche_recipe.dialects import amplihack
from cloche_recipe.lint import doubts, names
from cloche_recipe.model import Recipe, Step, every_step
from cloche_recipe.tree import Call, RecipeTree, call_of
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER

Rule = Callable[[Recipe], Iterable[str]]

MAX_WARNINGS = 200
_RULES = ("nonempty", "path", "git_repo", "optional", "")


def warnings(
    recipe: Recipe, tree: RecipeTree | None = None, rules: Sequence[Rule] = (), *, is_part: bool = False
) -> list[str]:
    """All that `validate` says of one file. `tree` is the one that it tops; `rules` come from the packages above.

    A recipe that is part of another gets that one's context, so its placeholders are not judged.
    """
    found = [check(recipe) for check in (_fields, _conditions, _near_misses, *rules)]
    found.append(_sub_recipes(recipe, tree))
    if not is_part:
        found += [doubts.warnings(recipe, {}), _undefined(recipe, tree)]
    return _first(found)


def run_warnings(tree: RecipeTree, given: Mapping[str, str]) -> list[str]:
    """What `run` says before it starts, of every file and of the context that the operator has `given`."""
    shared = {name for recipe in tree.recipes.values() for name in names.defined(recipe)} | set(given)
    slips = (_near_misses(recipe, shared) for recipe in tree.written.values())
    return _first([doubts.warnings(tree.top, given), _mismatched_names(tree, given), field_warnings(tree), *slips])


def field_warnings(tree: RecipeTree) -> list[str]:
    """Unknown fields and incomplete steps, in every file."""
    return _first(map(_fields, tree.written.values()))


def _first(groups: Iterable[Iterable[str]]) -> list[str]:
    found: dict[str, None] = {}  # merge keys and aliases repeat a line
    for warning in (warning for group in groups for warning in group):
        if len(found) == MAX_WARNINGS:
            return [*found, f"{warning} (no more warnings are shown)"]
        found[warning] = None
    return list(found)


def _fields(recipe: Recipe) -> Iterator[str]:
    yield from recipe.remarks
    yield from _unknown(recipe, amplihack.RECIPE_FIELDS, amplihack.CARRIED_BY_RECIPES)
    for step in every_step(recipe.steps):
        yield from _unknown(step, amplihack.STEP_FIELDS, amplihack.CARRIED_BY_STEPS)
        if step.lack:
            yield f"{step.origin.at()}: {step.lack}, and will fail when it is reached"


def _unknown(owner: Recipe | Step, known: Sequence[str], carried: Sequence[str]) -> Iterator[str]:
    for name in owner.ignored:
        if name not in carried:
            hint = names.suggestion(name, [*known, *carried])
            yield f"{owner.origin.at(name)}: unknown field '{name[:80]}' is ignored{hint}"


def _conditions(recipe: Recipe) -> Iterator[str]:
    for step in every_step(recipe.steps):
        if step.condition is not None:
            from cloche_runner.shared.conditions.amplifier import AmplifierParser
            from cloche_runner.shared.conditions.amplihack import Parser

            try:
                (AmplifierParser if recipe.dialect == "amplifier" else Parser).parse(step.condition)
            except ClocheError as error:
                yield f"{step.origin.at('condition')}: the condition of step '{step.id}' will fail: {error}"


def _near_misses(recipe: Recipe, shared: Collection[str] = ()) -> Iterator[str]:
    """What looks like a rule or a placeholder, and is not. `shared` has the names that other files define."""
    for name, rule in recipe.context_validation.items():
        if rule not in _RULES:
            where = recipe.origin.at("context_validation")
            yield f"{where}: the rule '{rule[:80]}' for '{name[:80]}' checks nothing{names.suggestion(rule, _RULES)}"
    for step in recipe.steps:
        if recipe.dialect == "amplihack" and (found := PLACEHOLDER.search(step.condition or "")):
            advice = f"write {found[1][:80]}, with no braces or quotes, or see --dialect"
            yield f"{step.origin.at('condition')}: a placeholder is not filled in a condition; {advice}"
    defined = {*shared, *names.defined(recipe)}
    for origin, field, text in names.templates(recipe):
        for name in re.findall(r"\{\{ +([\w.-]{1,80}) +\}\}", text):
            if name.partition(".")[0] in defined:
                yield f"{origin.at(field)}: with spaces, {{{{ {name} }}}} is plain text; write {{{{{name}}}}}"
                break


def _sub_recipes(recipe: Recipe, tree: RecipeTree | None) -> Iterator[str]:
    for step in every_step(recipe.steps):
        if tree and step.kind == "recipe" and (defect := tree.defects.get(call_of(step))):
            yield f"{step.origin.at('recipe')}: step '{step.id}' will fail: {defect}"


def _calls(recipes: Iterable[Recipe]) -> list[Call]:
    steps = (step for recipe in recipes for step in every_step(recipe.steps))
    return [call_of(step) for step in steps if step.kind == "recipe" and not step.lack]


def _undefined(recipe: Recipe, tree: RecipeTree | None) -> Iterator[str]:
    # A parent or sub-recipe that was not read could define anything.
    if (recipe.extends and not tree) or any(not tree or call not in tree.children for call in _calls([recipe])):
        return
    family = list(tree.recipes.values()) if tree else [recipe]
    yield from names.undefined([recipe], family, ())
    yield from names.missing_members(recipe, family, ())


def _mismatched_names(tree: RecipeTree, given: Collection[str]) -> Iterator[str]:
    family = list(tree.recipes.values())
    # A dry run opens no sub-recipe, and in amplihack's dialect one may set or read any name.
    unopened = set(_calls([tree.top])) - {*tree.children, *tree.defects}
    if unopened and tree.top.dialect == "amplihack":
        return
    yield from names.unused(given, family)
    yield from names.missing_members(tree.top, family, given)
    yield from names.undefined(family, family, given)
