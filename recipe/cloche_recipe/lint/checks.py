"""Gathers the warnings about a recipe that loads. Each is `file:line: message`."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from cloche_recipe.dialects import amplihack
from cloche_recipe.lint import dialect_differences, mismatches, names
from cloche_recipe.model import Recipe, Step, every_step
from cloche_recipe.spelling import suggestion
from cloche_recipe.tree import Call, RecipeTree, call_of
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER

Rule = Callable[[Recipe], Iterable[str]]  # a check that another package adds

MAX_WARNINGS = 200
_VALIDATION_RULES = ("nonempty", "path", "git_repo", "optional", "")  # what `context_validation` can ask of a key
_SPACED_PLACEHOLDER = r"\{\{ +([\w.-]{1,80}) +\}\}"


def warnings(
    recipe: Recipe, tree: RecipeTree | None = None, rules: Sequence[Rule] = (), *, is_part: bool = False
) -> list[str]:
    """Returns all that `validate` says of one file. `tree` is the one that it tops.

    A recipe that is part of another gets that one's context, so its placeholders are not judged.
    """
    groups: list[Iterable[str]] = [_field_mistakes(recipe), _bad_conditions(recipe), _near_misses(recipe)]
    groups += [rule(recipe) for rule in rules]
    if tree:
        groups.append(_broken_calls(recipe, tree))
    if not is_part:
        groups.append(dialect_differences.warnings(recipe, {}))
        groups.append(_undefined_names(recipe, tree))
    return _capped(groups)


def run_warnings(tree: RecipeTree, given: Mapping[str, str]) -> list[str]:
    """Returns what `run` says before it starts, of every file and of the context that the operator has `given`."""
    defined = set(given)
    for recipe in tree.recipes.values():
        defined.update(names.defined(recipe))
    groups: list[Iterable[str]] = [
        dialect_differences.warnings(tree.top, given),
        _mismatched_names(tree, given),
        field_warnings(tree),
    ]
    groups += [_near_misses(recipe, defined) for recipe in tree.written.values()]
    return _capped(groups)


def field_warnings(tree: RecipeTree) -> list[str]:
    """Returns the warnings about unknown fields and incomplete steps, in every file."""
    return _capped(map(_field_mistakes, tree.written.values()))


def _capped(groups: Iterable[Iterable[str]]) -> list[str]:
    """Takes the first MAX_WARNINGS distinct warnings. The checks are generators, so they stop there too."""
    distinct: dict[str, None] = {}  # merge keys and aliases repeat a line
    for warning in chain.from_iterable(groups):
        if len(distinct) == MAX_WARNINGS:
            return [*distinct, f"{warning} (no more warnings are shown)"]
        distinct[warning] = None
    return list(distinct)


def _field_mistakes(recipe: Recipe) -> Iterator[str]:
    yield from recipe.remarks
    yield from _unknown_fields(recipe, amplihack.RECIPE_FIELDS, amplihack.CARRIED_BY_RECIPES)
    for step in every_step(recipe.steps):
        yield from _unknown_fields(step, amplihack.STEP_FIELDS, amplihack.CARRIED_BY_STEPS)
        if step.lack:
            yield f"{step.origin.at()}: {step.lack}, and will fail when it is reached"


def _unknown_fields(owner: Recipe | Step, known: Sequence[str], carried: Sequence[str]) -> Iterator[str]:
    for name in owner.ignored:
        if name not in carried:
            hint = suggestion(name, [*known, *carried])
            yield f"{owner.origin.at(name)}: unknown field '{name[:80]}' is ignored{hint}"


def _bad_conditions(recipe: Recipe) -> Iterator[str]:
    for step in every_step(recipe.steps):
        if step.condition is None:
            continue
        try:
            _parse_condition(step.condition, recipe.dialect)
        except ClocheError as error:
            yield f"{step.origin.at('condition')}: the condition of step '{step.id}' will fail: {error}"


def _parse_condition(condition: str, dialect: str) -> None:
    # Only a recipe with a condition pays for loading the parsers.
    from cloche_runner.shared.conditions.amplifier import AmplifierParser
    from cloche_runner.shared.conditions.amplihack import Parser

    parser = AmplifierParser if dialect == "amplifier" else Parser
    parser.parse(condition)


def _near_misses(recipe: Recipe, defined_elsewhere: Collection[str] = ()) -> Iterator[str]:
    """Yields warnings for what looks like a validation rule or a placeholder, and is not one."""
    yield from _unknown_validation_rules(recipe)
    if recipe.dialect == "amplihack":
        yield from _placeholders_in_conditions(recipe)
    yield from _spaced_placeholders(recipe, defined_elsewhere)


def _unknown_validation_rules(recipe: Recipe) -> Iterator[str]:
    for name, rule in recipe.context_validation.items():
        if rule not in _VALIDATION_RULES:
            where = recipe.origin.at("context_validation")
            hint = suggestion(rule, _VALIDATION_RULES)
            yield f"{where}: the rule '{rule[:80]}' for '{name[:80]}' checks nothing{hint}"


def _placeholders_in_conditions(recipe: Recipe) -> Iterator[str]:
    for step in recipe.steps:
        if placeholder := PLACEHOLDER.search(step.condition or ""):
            name = placeholder[1]
            advice = f"write {name[:80]}, with no braces or quotes, or see --dialect"
            yield f"{step.origin.at('condition')}: a placeholder is not filled in a condition; {advice}"


def _spaced_placeholders(recipe: Recipe, defined_elsewhere: Collection[str]) -> Iterator[str]:
    defined = {*defined_elsewhere, *names.defined(recipe)}
    for template in names.templates(recipe):
        for name in re.findall(_SPACED_PLACEHOLDER, template.text):
            if names.root_name(name) in defined:
                written = names.braced(f" {name} ")
                yield f"{template.location}: with spaces, {written} is plain text; write {names.braced(name)}"
                break


def _broken_calls(recipe: Recipe, tree: RecipeTree) -> Iterator[str]:
    for step in every_step(recipe.steps):
        if step.kind != "recipe":
            continue
        if defect := tree.defects.get(call_of(step)):
            yield f"{step.origin.at('recipe')}: step '{step.id}' will fail: {defect}"


def _calls(recipe: Recipe) -> set[Call]:
    return {call_of(step) for step in every_step(recipe.steps) if step.kind == "recipe" and not step.lack}


def _undefined_names(recipe: Recipe, tree: RecipeTree | None) -> Iterator[str]:
    if tree:
        recipes = list(tree.recipes.values())
        has_unread_files = any(call not in tree.children for call in _calls(recipe))
    else:
        recipes = [recipe]
        has_unread_files = bool(recipe.extends or _calls(recipe))
    if has_unread_files:  # a parent or sub-recipe that was not read could define anything
        return
    yield from mismatches.undefined([recipe], recipes, given=())
    yield from mismatches.missing_members(recipe, recipes, given=())


def _mismatched_names(tree: RecipeTree, given: Collection[str]) -> Iterator[str]:
    # A dry run opens no sub-recipe, and in amplihack's dialect one may set or read any name.
    unopened = _calls(tree.top) - {*tree.children, *tree.defects}
    if unopened and tree.top.dialect == "amplihack":
        return
    recipes = list(tree.recipes.values())
    yield from mismatches.unused(given, recipes)
    yield from mismatches.missing_members(tree.top, recipes, given)
    yield from mismatches.undefined(recipes, recipes, given)
