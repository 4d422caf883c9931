"""Where the two dialects would run one file differently. It matters for a file that could be in either."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cloche_recipe.model import Recipe, Step
from cloche_recipe.shell.placeholders import compile_script
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER, lookup


def warnings(recipe: Recipe, given: Mapping[str, str]) -> Iterator[str]:
    """At most one, for the first difference."""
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


def _difference(step: Step, recipe: Recipe, values: dict[str, Any]) -> str | None:
    if step.kind == "recipe":
        return f"step '{step.id}' would pass on only its own context, and get back a map"
    command = step.command or ""
    outputs = {other.output for other in recipe.steps}
    unparsed = {other.output for other in recipe.steps if not other.parse_json}
    for name in PLACEHOLDER.findall(command):
        if "." in name and name.partition(".")[0] in unparsed:
            return f"{{{{{name}}}}} would also be found where other text surrounds the JSON"
    # `echo` joins its words again, so splitting them changes little.
    outside_echo = set(PLACEHOLDER.findall(re.sub(r"\becho [^;|&(`\n]*", "", command)))
    in_loop_heads = set(PLACEHOLDER.findall(" ".join(re.findall(r"\bfor \w+ in [^;\n]*", command))))
    for name in _bare_names(command):
        value = lookup(values, name)
        may_split = name.partition(".")[0] in outputs or (isinstance(value, str) and len(value.split()) != 1)
        if name in in_loop_heads or (may_split and name in outside_echo):
            return f"{{{{{name}}}}} would be split into words"
    return None


def _bare_names(command: str) -> list[str]:
    with suppress(ClocheError):
        return [slot["template"][2:-2] for slot in compile_script(command, splits=True)["slots"] if "splits" in slot]
    return []
