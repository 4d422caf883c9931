"""Warns where the two dialects would run a file differently, if the file could be in either."""

import re
from collections.abc import Iterator, Mapping

from cloche_recipe.lint.names import braced, root_name
from cloche_recipe.model import Recipe, Step
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER, lookup

_ECHO_COMMAND = r"\becho [^;|&(`\n]*"
_FOR_LOOP_HEAD = r"\bfor \w+ in [^;\n]*"


def warnings(recipe: Recipe, given: Mapping[str, str]) -> Iterator[str]:
    """Yields one warning for the first difference, if there is any."""
    if not recipe.dialect_is_assumed:
        return
    values = {**recipe.context, **given}
    for step in recipe.steps:
        if difference := _difference(step, recipe, values):
            yield (
                f"{step.origin.at()}: this file could be in either dialect, and is read as amplihack's. "
                f"In Amplifier's, {difference}. Choose with --dialect amplihack or --dialect amplifier"
            )
            return


def _difference(step: Step, recipe: Recipe, values: Mapping[str, object]) -> str | None:
    """Says what Amplifier would do otherwise with a step."""
    if step.kind == "recipe":
        return f"step '{step.id}' would pass on only its own context, and get back a map"
    command = step.command or ""
    if name := _key_of_unparsed_output(command, recipe):
        return f"{braced(name)} would also be found where other text surrounds the JSON"
    if name := _name_that_would_split(command, recipe, values):
        return f"{braced(name)} would be split into words"
    return None


def _key_of_unparsed_output(command: str, recipe: Recipe) -> str | None:
    unparsed = {step.output for step in recipe.steps if not step.parse_json}
    names: list[str] = PLACEHOLDER.findall(command)
    for name in names:
        if "." in name and root_name(name) in unparsed:
            return name
    return None


def _name_that_would_split(command: str, recipe: Recipe, values: Mapping[str, object]) -> str | None:
    outputs = {step.output for step in recipe.steps}
    # `echo` joins its words again, so splitting them changes little.
    outside_echo = set(PLACEHOLDER.findall(re.sub(_ECHO_COMMAND, "", command)))
    in_loop_heads = set(PLACEHOLDER.findall(" ".join(re.findall(_FOR_LOOP_HEAD, command))))
    for name in _unquoted_names(command):
        value = lookup(values, name)
        is_not_one_word = isinstance(value, str) and len(value.split()) != 1
        may_split = root_name(name) in outputs or is_not_one_word
        if name in in_loop_heads or (may_split and name in outside_echo):
            return name
    return None


def _unquoted_names(command: str) -> list[str]:
    from cloche_recipe.shell.placeholders import compile_script

    try:
        slots = compile_script(command, splits=True)["slots"]
    except ClocheError:
        return []
    return [slot["template"].removeprefix("{{").removesuffix("}}") for slot in slots if "splits" in slot]
