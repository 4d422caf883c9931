"""Likely mistakes in a recipe that loads. Each warning is `file:line: message`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from cloche_recipe import amplihack
from cloche_recipe.model import Origin, Recipe, Step, every_step
from cloche_recipe.tree import RecipeTree, call_of
from cloche_runner.errors import ClocheError
from cloche_runner.values import BUILT_IN_NAMES, PLACEHOLDER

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
    return _first([*found, _sub_recipes(recipe, tree), () if is_part else _placeholders(recipe, tree)])


def run_warnings(tree: RecipeTree) -> list[str]:
    """Unknown fields and incomplete steps, in every file of a run."""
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
            yield f"{owner.origin.at(name)}: unknown field '{name[:80]}' is ignored{_guess(name, [*known, *carried])}"


def _guess(name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    by_case = {other.lower(): other for other in known}
    close = get_close_matches(name[:80].lower(), by_case, n=1, cutoff=0.75)
    return f"; did you mean '{by_case[close[0]]}'?" if close else ""


def _conditions(recipe: Recipe) -> Iterator[str]:
    for step in every_step(recipe.steps):
        if step.condition is not None:
            from cloche_runner.amplifier_conditions import AmplifierParser
            from cloche_runner.conditions import Parser

            try:
                (AmplifierParser if recipe.dialect == "amplifier" else Parser).parse(step.condition)
            except ClocheError as error:
                yield f"{step.origin.at('condition')}: the condition of step '{step.id}' will fail: {error}"


def _near_misses(recipe: Recipe) -> Iterator[str]:
    for name, rule in recipe.context_validation.items():
        if rule not in _RULES:
            where = recipe.origin.at("context_validation")
            yield f"{where}: the rule '{rule[:80]}' for '{name[:80]}' checks nothing{_guess(rule, _RULES)}"
    defined = set(_defined(recipe))
    for origin, field, text in _templates(recipe):
        for name in re.findall(r"\{\{ +([\w.-]{1,80}) +\}\}", text):
            if name.partition(".")[0] in defined:
                yield f"{origin.at(field)}: with spaces, {{{{ {name} }}}} is plain text; write {{{{{name}}}}}"
                break


def _sub_recipes(recipe: Recipe, tree: RecipeTree | None) -> Iterator[str]:
    for step in every_step(recipe.steps):
        if tree and step.kind == "recipe" and (defect := tree.defects.get(call_of(step))):
            yield f"{step.origin.at('recipe')}: step '{step.id}' will fail: {defect}"


def _templates(recipe: Recipe) -> Iterator[tuple[Origin, str, str]]:
    for hook, text in recipe.hooks.items():
        yield recipe.origin, f"hooks.{hook}", text
    for step in every_step(recipe.steps):
        yield step.origin, "working_dir", step.working_dir or ""
        if step.kind == "bash":
            yield step.origin, "command", step.command or ""
        elif step.kind == "agent":
            yield step.origin, "prompt", step.prompt or ""
        else:
            field = "context" if "context" in step.origin.lines else "sub_context"
            yield from ((step.origin, field, value) for value in step.context.values() if isinstance(value, str))


def _defined(recipe: Recipe) -> Iterator[str]:
    yield from (*recipe.context, *recipe.context_validation)
    if recipe.dialect == "amplifier":
        yield from (*BUILT_IN_NAMES, "_loop_index", "_loop_iteration", "_approval_message")
    for step in every_step(recipe.steps):
        yield from filter(None, (step.output, step.exit_code_output))
        yield from (step.loop.variable, step.loop.collect, *step.loop.updates) if step.loop else ()
        yield from step.context if step.kind == "recipe" else []
    # These sections set nothing, but show that the author expects the caller to.
    for section in (recipe.ignored.get("inputs"), recipe.ignored.get("parameters")):
        for item in section if isinstance(section, dict | list) else []:
            yield str(item.get("name") if isinstance(item, dict) else item)


def _placeholders(recipe: Recipe, tree: RecipeTree | None) -> Iterator[str]:
    # A parent or sub-recipe that was not read could define anything.
    calls = [call_of(step) for step in every_step(recipe.steps) if step.kind == "recipe" and not step.lack]
    if (recipe.extends and not tree) or any(not tree or call not in tree.children for call in calls):
        return
    defined = {name for member in (tree.recipes.values() if tree else [recipe]) for name in _defined(member)}
    seen = set(defined)
    for origin, field, text in _templates(recipe):
        for placeholder in PLACEHOLDER.findall(text):
            if (name := placeholder.partition(".")[0]) not in seen:
                seen.add(name)
                guess = _guess(name, sorted(defined)) if len(defined) < 1000 else ""
                outcome = "is empty unless -c or a calling recipe sets it" if name else "is always empty"
                outcome = outcome.replace("is empty", "fails its step") if recipe.dialect == "amplifier" else outcome
                yield f"{origin.at(field)}: nothing defines {{{{{placeholder[:80]}}}}}, so it {outcome}{guess}"
