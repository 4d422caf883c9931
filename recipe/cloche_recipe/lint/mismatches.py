"""Warns of context names that do not match up: read but never set, or given but never read.

`recipes` is always every recipe of the run, and `given` the keys that the operator set.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from cloche_recipe.lint import names
from cloche_recipe.lint.names import braced, root_name
from cloche_recipe.model import Origin, Recipe
from cloche_recipe.spelling import suggestion
from cloche_runner.shared.values import PLACEHOLDER

# Cloche reads these itself, for the workspace and the log pointer.
_ALWAYS_USED = r"repo_path|task_description|issue|(github_|ado_)?(issue|pr|pull_request|work_item)(_number|_id|_url)?"
_MAX_UNSET = 200  # looking for the nearest name is slow


def undefined(readers: Sequence[Recipe], recipes: Sequence[Recipe], given: Collection[str]) -> Iterator[str]:
    """Yields a warning for each name that `readers` read and nothing sets."""
    known = set(given)
    for recipe in recipes:
        known.update(names.defined(recipe))
    known_or_reported = set(known)
    for recipe in readers:
        outcome = "fails its step" if recipe.dialect == "amplifier" else "is empty"
        for template in names.templates(recipe):
            for placeholder in PLACEHOLDER.findall(template.text):
                name = root_name(placeholder)
                if name in known_or_reported:
                    continue
                known_or_reported.add(name)
                yield (
                    f"{template.location}: nothing defines {braced(placeholder[:80])}, so it {outcome} "
                    f"unless -c or a calling recipe sets it{suggestion(name, known, cutoff=0.65)}"
                )
    yield from _misspelt_in_conditions(readers, known, known_or_reported)


def missing_members(reader: Recipe, recipes: Sequence[Recipe], given: Collection[str]) -> Iterator[str]:
    """Yields a warning for each placeholder that names a key which a map in the reader's defaults lacks."""
    replaced = set(given)
    for recipe in recipes:
        replaced.update(names.set_by_steps(recipe))
    for template in names.templates(reader):
        for placeholder in PLACEHOLDER.findall(template.text):
            name, *keys = placeholder.split(".")
            if name in replaced:
                continue
            if missing := _missing_key(reader.context.get(name), keys):
                yield f"{template.location}: the default of {braced(placeholder[:80])} has no {missing}"


def unused(given: Collection[str], recipes: Sequence[Recipe]) -> Iterator[str]:
    """Yields a warning for each of the operator's keys that no recipe of the run declares or reads."""
    if not given:
        return
    texts: list[str] = []
    known: set[str] = set()
    for recipe in recipes:
        texts += [template.text for template in names.templates(recipe)]
        known.update(names.defined(recipe))
        known.update(names.read_by_conditions(recipe))
    for text in texts:
        known.update(map(root_name, PLACEHOLDER.findall(text)))
    for key in given:
        if key in known or re.fullmatch(_ALWAYS_USED, key) or _is_read_as_variable(key, texts):
            continue
        yield f"the context key '{key[:80]}' is given, but no recipe names it{suggestion(key, known, cutoff=0.65)}"


def _misspelt_in_conditions(readers: Sequence[Recipe], known: set[str], known_or_reported: set[str]) -> Iterator[str]:
    """Yields a warning only for a likely misspelling, since a condition may well test a name that is not set."""
    origins: dict[str, Origin] = {}
    for recipe in readers:
        origins |= names.read_by_conditions(recipe)
    unset = (name for name in origins if name not in known_or_reported)
    for name in islice(unset, _MAX_UNSET):
        if hint := suggestion(name, known, cutoff=0.85):
            yield f"{origins[name].at('condition')}: nothing defines '{name[:80]}', which the condition reads{hint}"


def _missing_key(value: object, keys: list[str]) -> str | None:
    """Follows keys through nested maps, and quotes the first that is missing. An empty map may be filled later."""
    for key in keys:
        if not isinstance(value, dict) or not value:
            return None
        if key not in value:
            return f"'{key[:80]}'{suggestion(key, value, cutoff=0.65)}"
        value = value[key]
    return None


def _is_read_as_variable(key: str, texts: list[str]) -> bool:
    """Tells whether a text holds one of the key's two variables, `KEY` and `RECIPE_VAR_key`."""
    upper_case = re.escape(key.upper())
    prefixed = "RECIPE_VAR_" + re.escape(key.replace("-", "_"))
    return any(re.search(rf"\b(?:{upper_case}\b|{prefixed})", text) for text in texts)
