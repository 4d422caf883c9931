"""Lists the context names that a recipe defines and reads."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cloche_recipe.model import Origin, Recipe, Step, every_step
from cloche_runner.shared.values import BUILT_IN_NAMES, PLACEHOLDER, strings_in

_MAX_CONDITION = 8192
_STRING_LITERAL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_IDENTIFIER = r"(?<![\w.-])[A-Za-z_][\w-]*+(?!\()"  # neither a key after a dot nor a function's name
_KEYWORDS = ("and", "or", "not", "in", "true", "false")  # in any case
_NULLS = ("null", "None")


class Template(NamedTuple):
    """Holds a text in which placeholders are filled, and says where it was written."""

    origin: Origin
    field: str
    text: str

    @property
    def location(self) -> str:
        """Returns the `file:line` of its field."""
        return self.origin.at(self.field)


def root_name(name: str) -> str:
    """Returns the context name that a placeholder starts from, such as `a` for `a.b.c`."""
    return name.partition(".")[0]


def braced(name: str) -> str:
    """Writes a name as a placeholder."""
    return "{{" + name + "}}"


def templates(recipe: Recipe) -> Iterator[Template]:
    """Yields each of a recipe's texts in which placeholders are filled."""
    for hook, text in recipe.hooks.items():
        yield Template(recipe.origin, f"hooks.{hook}", text)
    for step in every_step(recipe.steps):
        for field, step_text in _templates_by_field(step, recipe.dialect):
            if step_text:
                yield Template(step.origin, field, step_text)


def defined(recipe: Recipe) -> Iterator[str]:
    """Yields the names that a recipe sets, or says that its caller will."""
    yield from recipe.context
    yield from recipe.context_validation
    if recipe.dialect == "amplifier":
        yield from BUILT_IN_NAMES
        yield from ("_loop_index", "_loop_iteration", "_approval_message")
    yield from set_by_steps(recipe)
    # These sections set nothing, but show that the author expects the caller to.
    yield from _names_in_section(recipe.ignored.get("inputs"))
    yield from _names_in_section(recipe.ignored.get("parameters"))


def set_by_steps(recipe: Recipe) -> Iterator[str]:
    """Yields the names that a recipe's steps set."""
    for step in every_step(recipe.steps):
        if step.output:
            yield step.output
        if step.exit_code_output:
            yield step.exit_code_output
        if step.loop:
            yield step.loop.variable
            yield step.loop.collect
            yield from step.loop.updates
        if step.kind == "recipe":
            yield from step.context


def read_by_conditions(recipe: Recipe) -> dict[str, Origin]:
    """Returns the names that a recipe's conditions read, each with the last step that does."""
    origins = {}
    for step in every_step(recipe.steps):
        names = _in_amplifier_conditions(step) if recipe.dialect == "amplifier" else _in_amplihack_condition(step)
        for name in names:
            if name not in _NULLS:
                origins[name] = step.origin
    return origins


def _templates_by_field(step: Step, dialect: str) -> Iterator[tuple[str, str | None]]:
    yield "working_dir", step.working_dir
    for text in step.env.values():
        yield "env", text
    if step.kind == "bash":
        yield "command", step.command
    elif step.kind == "agent":
        yield "prompt", step.prompt
    elif dialect == "amplifier":
        yield "recipe", step.recipe
        for text in strings_in(dict(step.context)):
            yield "context", text
    else:
        field = "context" if "context" in step.origin.lines else "sub_context"
        for value in step.context.values():
            if isinstance(value, str):
                yield field, value
    if step.loop:
        yield "foreach", braced(step.loop.items)
        yield "parallel", step.loop.width
        for text in step.loop.updates.values():
            yield "update_context", text
    if step.approval:
        yield "prompt", step.approval.prompt


def _names_in_section(section: object) -> Iterator[str]:
    """Yields the keys of a mapping, or the items of a list. An item that is a mapping has its name under `name`."""
    if isinstance(section, dict | list):
        for item in section:
            name = item.get("name") if isinstance(item, dict) else item
            yield str(name)


def _in_amplifier_conditions(step: Step) -> list[str]:
    text = step.condition or ""
    if step.loop:
        text += f" {step.loop.condition} {step.loop.break_when}"
    return [root_name(name) for name in PLACEHOLDER.findall(text)]


def _in_amplihack_condition(step: Step) -> list[str]:
    text = step.condition or ""
    unquoted = re.sub(_STRING_LITERAL, " ", text[:_MAX_CONDITION])
    return [word for word in re.findall(_IDENTIFIER, unquoted) if word.lower() not in _KEYWORDS]
