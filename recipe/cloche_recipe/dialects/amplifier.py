"""Reads a recipe in Amplifier's dialect: its header and its stages. `amplifier_steps` reads the steps."""

import re
from typing import NamedTuple

from cloche_recipe.dialects import misread_keys
from cloche_recipe.dialects.amplifier_fields import AmplifierFields
from cloche_recipe.dialects.amplifier_steps import MAX_AT_ONCE, StepReader
from cloche_recipe.dialects.fields import has_nested_header
from cloche_recipe.model import Approval, Recipe, Recursion, Stage, Step
from cloche_recipe.spelling import nearest
from cloche_recipe.yaml_nodes import Node
from cloche_runner.shared.errors import ClocheError

_RECIPE_FIELDS = ("context", "recursion", "rate_limiting", "steps", "stages", "author", "tags")
_DEFAULT_MAX_DEPTH = 5
_DEFAULT_MAX_TOTAL_STEPS = 100


class _Header(NamedTuple):
    """Holds the three fields that say which recipe this is."""

    name: str
    description: str
    version: str


def read_recipe(root: Node, source: str) -> Recipe:
    """Builds a recipe from a file's root node, or raises ClocheError for the first mistake in it."""
    fields = AmplifierFields(root, source, "a recipe")
    remarks: list[str] = []
    header = _read_header(fields, remarks)
    misread_keys.refuse_conditions(fields, "a recipe")
    remarks += _misspelt_fields(fields)
    recursion = fields.section("recursion")
    agents_at_once = fields.section("rate_limiting").whole("max_concurrent_llm") or MAX_AT_ONCE
    steps = _read_steps_or_stages(fields, StepReader(agents_at_once, remarks))
    _refuse_duplicate_ids(steps)
    return Recipe(
        name=header.name,
        steps=steps,
        description=header.description,
        author=fields.text("author") or "",
        version=header.version,
        tags=fields.texts("tags"),
        context=fields.data("context"),
        recursion=Recursion(
            max_depth=recursion.whole("max_depth") or _DEFAULT_MAX_DEPTH,
            max_total_steps=recursion.whole("max_total_steps") or _DEFAULT_MAX_TOTAL_STEPS,
        ),
        origin=fields.origin,
        weight=root.weight,
        dialect="amplifier",
        remarks=tuple(remarks),
    )


def _read_header(fields: AmplifierFields, remarks: list[str]) -> _Header:
    if has_nested_header(fields.unread):
        remarks.append(f"{fields.origin.at('recipe')}: Amplifier runs this file only with its name at the top level")
        nested = fields.section("recipe")
        return _Header(
            name=nested.required("name", "a recipe"),
            description=nested.text("description") or "",
            version=nested.text("version") or "",
        )
    header = _Header(
        name=fields.required("name", "a recipe"),
        description=fields.required("description", "a recipe"),
        version=fields.required("version", "a recipe"),
    )
    if not re.fullmatch(r"[\w-]+", header.name):
        raise fields.error("name", "in Amplifier's dialect a name has only letters, digits, - and _")
    if not re.fullmatch(r"\d+\.\d+\.\d+", header.version):
        raise fields.error("version", "in Amplifier's dialect a version is written like 1.0.0")
    return header


def _misspelt_fields(fields: AmplifierFields) -> list[str]:
    """Warns only of the unknown keys that are close to a field. Amplifier ignores the rest, and recipes carry many."""
    remarks = []
    for key in fields.unread:
        if key in _RECIPE_FIELDS:
            continue
        if meant := nearest(key, _RECIPE_FIELDS, cutoff=0.8):
            remarks.append(f"{fields.origin.at(key)}: unknown field '{key[:80]}' is ignored; did you mean '{meant}'?")
    return remarks


def _read_steps_or_stages(fields: AmplifierFields, reader: StepReader) -> tuple[Step, ...]:
    step_nodes = fields.items("steps")
    stage_nodes = fields.items("stages")
    if bool(step_nodes) == bool(stage_nodes):
        raise fields.error("steps", "Recipe must have either 'steps' or 'stages', with at least one step")
    steps = reader.read(step_nodes, fields.source)
    for position, node in enumerate(stage_nodes):
        steps += _read_stage(AmplifierFields(node, fields.source, "a stage"), position, reader)
    return steps


def _read_stage(fields: AmplifierFields, position: int, reader: StepReader) -> tuple[Step, ...]:
    """Returns a stage's steps, followed by one that waits for its approval if it requires one."""
    name = fields.required("name", "a stage")
    approval_fields = fields.section("approval")
    steps = reader.read(fields.items("steps"), fields.source)
    if not steps:
        raise fields.error("steps", f"stage '{name}' must have at least one step")
    for key in fields.unread:
        if key != "description":
            reader.remarks.append(f"{fields.origin.at(key)}: a stage's '{key[:80]}' has no effect, in Amplifier either")
    fields.unread.pop("condition", None)  # published recipes have one, so the remark above has to do
    misread_keys.refuse_conditions(fields, "a stage")
    if approval := _required_approval(approval_fields):
        steps += (Step(id=f"{name}:approval", kind="approval", approval=approval, origin=approval_fields.origin),)
    stage = Stage(name, position)
    return tuple(step._replace(stage=stage) for step in steps)


def _required_approval(fields: AmplifierFields) -> Approval | None:
    is_required = fields.flag("required")
    approval = Approval(
        prompt=fields.text("prompt") or "",
        timeout=fields.whole("timeout") or 0,
        approves=fields.choice("default", ("deny", "approve")) == "approve",
    )
    fields.refuse_unread("an approval")
    if not is_required:
        return None
    if not approval.prompt:
        raise fields.error("required", "an approval that is required needs a 'prompt'")
    return approval


def _refuse_duplicate_ids(steps: tuple[Step, ...]) -> None:
    seen: set[str] = set()
    for step in steps:
        if step.id in seen:
            raise ClocheError(f"{step.origin.at('id')}: Duplicate step id: '{step.id}'")
        seen.add(step.id)
