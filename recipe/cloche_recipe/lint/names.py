"""The context names that recipes define and use, and warnings for those that do not match up."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from cloche_recipe.dialects.misread_keys import nearest
from cloche_recipe.model import Origin, Recipe, every_step
from cloche_runner.shared.values import BUILT_IN_NAMES, PLACEHOLDER, strings_in

# Cloche reads these itself, for the workspace and the log pointer.
_ALWAYS_USED = r"repo_path|task_description|issue|(github_|ado_)?(issue|pr|pull_request|work_item)(_number|_id|_url)?"
# Looking for the nearest name is slow, so it is bounded on both sides.
_MAX_CANDIDATES = 1000
_MAX_UNSET = 200


def templates(recipe: Recipe) -> Iterator[tuple[Origin, str, str]]:
    """Each text in which placeholders are filled, with its place and field."""
    for hook, text in recipe.hooks.items():
        yield recipe.origin, f"hooks.{hook}", text
    for step in every_step(recipe.steps):
        fields = [("working_dir", step.working_dir or ""), *(("env", text) for text in step.env.values())]
        if step.kind == "bash":
            fields.append(("command", step.command or ""))
        elif step.kind == "agent":
            fields.append(("prompt", step.prompt or ""))
        elif recipe.dialect == "amplifier":
            fields += [("recipe", step.recipe or ""), *(("context", text) for text in strings_in(dict(step.context)))]
        else:
            field = "context" if "context" in step.origin.lines else "sub_context"
            fields += [(field, value) for value in step.context.values() if isinstance(value, str)]
        if step.loop:
            fields += [("foreach", "{{" + step.loop.items + "}}"), ("parallel", step.loop.width)]
            fields += [("update_context", text) for text in step.loop.updates.values()]
        if step.approval:
            fields.append(("prompt", step.approval.prompt))
        yield from ((step.origin, field, text) for field, text in fields)


def defined(recipe: Recipe) -> Iterator[str]:
    """The names that a recipe sets, or says that its caller will."""
    yield from (*recipe.context, *recipe.context_validation)
    if recipe.dialect == "amplifier":
        yield from (*BUILT_IN_NAMES, "_loop_index", "_loop_iteration", "_approval_message")
    yield from made(recipe)
    # These sections set nothing, but show that the author expects the caller to.
    for section in (recipe.ignored.get("inputs"), recipe.ignored.get("parameters")):
        for item in section if isinstance(section, dict | list) else []:
            yield str(item.get("name") if isinstance(item, dict) else item)


def made(recipe: Recipe) -> Iterator[str]:
    """The names that its steps set."""
    for step in every_step(recipe.steps):
        yield from filter(None, (step.output, step.exit_code_output))
        if step.loop:
            yield from (step.loop.variable, step.loop.collect, *step.loop.updates)
        if step.kind == "recipe":
            yield from step.context


def _in_conditions(recipe: Recipe) -> Iterator[tuple[Origin, str]]:
    """The names that its conditions read."""
    for step in every_step(recipe.steps):
        text = step.condition or ""
        if recipe.dialect == "amplifier":
            text += f" {step.loop.condition} {step.loop.break_when}" if step.loop else ""
            found = [name.partition(".")[0] for name in PLACEHOLDER.findall(text)]
        else:
            unquoted = re.sub(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", " ", text[:8192])
            words = re.findall(r"(?<![\w.-])[A-Za-z_][\w-]*+(?!\()", unquoted)
            found = [word for word in words if word.lower() not in ("and", "or", "not", "in", "true", "false")]
        yield from ((step.origin, name) for name in found if name not in ("null", "None"))


def suggestion(name: str, known: Collection[str], cutoff: float = 0.75) -> str:
    """The end of a warning that offers the nearest name, if one is near."""
    close = nearest(name, sorted(known), cutoff) if len(known) < _MAX_CANDIDATES else None
    return f"; did you mean '{close}'?" if close else ""


def undefined(readers: Sequence[Recipe], family: Sequence[Recipe], given: Collection[str]) -> Iterator[str]:
    """Warnings for what `readers` read and nothing sets. `family` is every recipe of the run."""
    known = {*given, *(name for member in family for name in defined(member))}
    seen = set(known)
    for recipe in readers:
        outcome = "fails its step" if recipe.dialect == "amplifier" else "is empty"
        for origin, field, text in templates(recipe):
            for placeholder in PLACEHOLDER.findall(text):
                if (name := placeholder.partition(".")[0]) not in seen:
                    seen.add(name)
                    yield (
                        f"{origin.at(field)}: nothing defines {{{{{placeholder[:80]}}}}}, so it {outcome} "
                        f"unless -c or a calling recipe sets it{suggestion(name, known, 0.65)}"
                    )
    # A condition may well test a name that is not set, so only a likely misspelling is reported.
    unset = {name: origin for recipe in readers for origin, name in _in_conditions(recipe) if name not in seen}
    for name, origin in islice(unset.items(), _MAX_UNSET):
        if hint := suggestion(name, known, 0.85):
            yield f"{origin.at('condition')}: nothing defines '{name[:80]}', which the condition reads{hint}"


def missing_members(recipe: Recipe, family: Sequence[Recipe], given: Collection[str]) -> Iterator[str]:
    """Warnings for a placeholder that names a key which a map in the defaults lacks."""
    replaced = {*given, *(name for member in family for name in made(member))}
    for origin, field, text in templates(recipe):
        for placeholder in PLACEHOLDER.findall(text):
            name, *keys = placeholder.split(".")
            value = None if name in replaced else recipe.context.get(name)
            while keys and isinstance(value, dict) and keys[0] in value:
                value = value[keys.pop(0)]
            if keys and isinstance(value, dict) and value:
                hint = suggestion(keys[0], value, 0.65)
                yield f"{origin.at(field)}: the default of {{{{{placeholder[:80]}}}}} has no '{keys[0][:80]}'{hint}"


def unused(given: Collection[str], family: Sequence[Recipe]) -> Iterator[str]:
    """Warnings for the operator's keys that no recipe of the run declares or reads."""
    if not given:
        return
    texts = [text for recipe in family for _, _, text in templates(recipe)]
    known = {name for recipe in family for name in defined(recipe)}
    known |= {name.partition(".")[0] for text in texts for name in PLACEHOLDER.findall(text)}
    known |= {name for recipe in family for _, name in _in_conditions(recipe)}
    for key in given:
        if key in known or re.fullmatch(_ALWAYS_USED, key):
            continue
        variable = rf"\b(?:{re.escape(key.upper())}\b|RECIPE_VAR_{re.escape(key.replace('-', '_'))})"
        if not any(re.search(variable, text) for text in texts):
            yield f"the context key '{key[:80]}' is given, but no recipe names it{suggestion(key, known, 0.65)}"
