"""JSON Schemas for editors, made from the types that the code itself uses.

They describe the plain forms. A number in quotes or a choice in capitals also loads, but an editor marks it.
"""

from typing import Any, get_type_hints, is_typeddict

from pydantic import TypeAdapter, create_model

from cloche_policy.model import Policy
from cloche_recipe.dialects import amplihack
from cloche_recipe.model import REQUIRED_FIELD, Recipe, Recursion, Step
from cloche_sandbox.records.result_format import Result, StepData

Schema = dict[str, Any]

_ALIASES = {"sub_context": "context", "timeout_seconds": "timeout", "nonfatal": "continue_on_error"}


def _of(kind: Any) -> Schema:
    """A plain scalar in a text field is its source text, so `version: 1.0` and `command: true` load."""
    if kind in (str, str | None):
        return {"type": ["string", "number", "boolean", "null"]}
    return TypeAdapter(kind | None).json_schema()


def _section(kinds: dict[str, Any]) -> Schema:
    return {
        "type": ["object", "null"],
        "properties": {name: _of(kind) for name, kind in kinds.items()},
        "additionalProperties": False,
    }


def recipe() -> Schema:
    """amplihack's dialect. An unknown step field loads with a warning, and is an error here so that editors mark it."""
    own, top = get_type_hints(Step), get_type_hints(Recipe)
    fields = {name: _of(own[_ALIASES.get(name, name)]) for name in amplihack.STEP_FIELDS if name != "type"}
    fields |= {"type": {"enum": list(REQUIRED_FIELD)}, **{name: {} for name in amplihack.CARRIED_BY_STEPS}}
    step = {"type": "object", "required": ["id"], "properties": fields, "additionalProperties": False}
    properties = {
        name: _of(top[name]) for name in amplihack.RECIPE_FIELDS if name in top.keys() - {"steps", "recursion"}
    }
    properties["steps"] = {"type": "array", "minItems": 1, "items": step}
    properties["recursion"] = _section(get_type_hints(Recursion))
    properties["hooks"] = _section(dict.fromkeys(amplihack.HOOKS, str))
    return {"title": "Recipe", "type": "object", "required": ["name", "steps"], "properties": properties}


def policy() -> Schema:
    schema = TypeAdapter(Policy).json_schema()
    for section in schema["$defs"].values():
        section["type"] = ["object", "null"]  # as it is when its every line is commented out
    return schema


def _outline(kind: Any) -> Any:
    if is_typeddict(kind) or kind is object:
        return dict
    return list[dict] if kind == list[StepData] else kind  # type: ignore[type-arg]


def result() -> Schema:
    """Only the outline: the parts may gain fields, and an external runner's steps have others."""
    fields: dict[str, Any] = {
        name: (_outline(kind), None if name in Result.__optional_keys__ else ...)
        for name, kind in get_type_hints(Result).items()
    }
    schema: Schema = create_model("Result", **fields).model_json_schema()
    texts = ("step_id", "status", "output", "error")
    schema["properties"]["step_results"]["items"] |= {
        "required": texts,
        "properties": {name: {"type": "string"} for name in texts},
    }
    return schema


def by_name(name: str) -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **{"recipe": recipe, "policy": policy, "result": result}[name](),
    }
