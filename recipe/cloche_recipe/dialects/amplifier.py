"""Amplifier's dialect: from YAML nodes to the same model as amplihack's."""

import re
from typing import Any

from cloche_recipe.dialects import misread_keys
from cloche_recipe.dialects.fields import AmplifierFields, Fields
from cloche_recipe.model import Approval, Loop, Recipe, Recursion, Step, every_step
from cloche_recipe.yaml_text import Node
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import BUILT_IN_NAMES, PLACEHOLDER, width_in

_RECIPE_FIELDS = ("context", "recursion", "rate_limiting", "steps", "stages", "author", "tags")
_OPTIONAL_IN_AMPLIHACK = ("description", "version", "agent")
# These steer Amplifier's own host, and have no counterpart here.
_NO_EFFECT = ("agent_config", "spawn_mode", "model_role", "checkpoint_iterations", "recursion", "retry")
_NOT_FOR = {
    "agent": ("recipe", "context", "command"),
    "bash": ("agent", "prompt", "mode", "recipe", "context"),
    "recipe": ("agent", "prompt", "mode", "command"),
}
MAX_AT_ONCE = 50


def has_nested_header(top: dict[str, Node]) -> bool:
    """Whether the name stands under a `recipe:` key. Amplifier loads such a file, and some are published."""
    return "name" not in top and "recipe" in top and isinstance(top["recipe"].value, dict)


def _header(fields: Fields, remarks: list[str]) -> tuple[str, str, str]:
    """The name, description and version."""
    if has_nested_header(fields.unread):
        remarks.append(f"{fields.origin.at('recipe')}: Amplifier runs this file only with its name at the top level")
        nested = fields.section("recipe")
        return _required(nested, "name", "a recipe"), nested.text("description") or "", nested.text("version") or ""
    name, description, version = (_required(fields, key, "a recipe") for key in ("name", "description", "version"))
    if not re.fullmatch(r"[\w-]+", name):
        raise fields.error("name", "in Amplifier's dialect a name has only letters, digits, - and _")
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise fields.error("version", "in Amplifier's dialect a version is written like 1.0.0")
    return name, description, version


def read_recipe(root: Node, source: str) -> Recipe:
    fields = AmplifierFields(root, source, "a recipe")
    remarks: list[str] = []
    name, description, version = _header(fields, remarks)
    misread_keys.refuse_conditions(fields, "a recipe")
    for key in fields.unread:  # Amplifier ignores any other key, and recipes carry many
        if key not in _RECIPE_FIELDS and (meant := misread_keys.nearest(key, _RECIPE_FIELDS, 0.8)):
            remarks.append(f"{fields.origin.at(key)}: unknown field '{key[:80]}' is ignored; did you mean '{meant}'?")
    recursion = fields.section("recursion")
    reader = _Steps(fields.section("rate_limiting").whole("max_concurrent_llm") or MAX_AT_ONCE, remarks)
    flat, stages = fields.items("steps"), fields.items("stages")
    if bool(flat) == bool(stages):
        raise fields.error("steps", "Recipe must have either 'steps' or 'stages', with at least one step")
    steps = reader.read(flat, source)
    for index, node in enumerate(stages):
        steps += _read_stage(AmplifierFields(node, source, "a stage"), index, reader)
    seen: set[str] = set()
    for step in steps:
        if step.id in seen:
            raise ClocheError(f"{step.origin.at('id')}: Duplicate step id: '{step.id}'")
        seen.add(step.id)
    return Recipe(
        name=name,
        steps=steps,
        description=description,
        author=fields.text("author") or "",
        version=version,
        tags=fields.texts("tags"),
        context=fields.data("context"),
        recursion=Recursion(recursion.whole("max_depth") or 5, recursion.whole("max_total_steps") or 100),
        origin=fields.origin,
        weight=root.weight,
        dialect="amplifier",
        remarks=tuple(remarks),
    )


def _required(fields: Fields, key: str, owner: str) -> str:
    if not (text := fields.text(key) or "").strip():
        advice = "add it, or use --dialect amplihack" if key in _OPTIONAL_IN_AMPLIHACK else "add it"
        raise fields.error(key, f"in Amplifier's dialect {owner} must have '{key}'; {advice}")
    return text


def _choice(fields: Fields, key: str, *choices: str) -> str:
    if (text := (fields.text(key) or choices[0]).strip().lower()) not in choices:
        raise fields.error(key, f"'{key}' must be one of {', '.join(choices)}")
    return text


def _no_more(fields: Fields, what: str) -> None:
    misread_keys.refuse_conditions(fields, what)
    for key in fields.unread:
        raise fields.error(key, f"'{key[:80]}' is not a field of {what} in Amplifier's dialect")


def _texts(fields: Fields, key: str) -> dict[str, str]:
    section = fields.section(key)
    return {name: section.text(name) or "" for name in list(section.unread)}


def _read_stage(fields: Fields, index: int, reader: "_Steps") -> tuple[Step, ...]:
    name, gate = _required(fields, "name", "a stage"), fields.section("approval")
    if not (steps := reader.read(fields.items("steps"), fields.source)):
        raise fields.error("steps", f"stage '{name}' must have at least one step")
    for key in fields.unread:
        if key != "description":
            reader.remarks.append(f"{fields.origin.at(key)}: a stage's '{key[:80]}' has no effect, in Amplifier either")
    fields.unread.pop("condition", None)  # published recipes have one
    misread_keys.refuse_conditions(fields, "a stage")
    required, prompt = gate.flag("required"), gate.text("prompt")
    approval = Approval(
        prompt or "", gate.whole("timeout") or 0, _choice(gate, "default", "deny", "approve") == "approve"
    )
    _no_more(gate, "an approval")
    if required and not prompt:
        raise gate.error("required", "an approval that is required needs a 'prompt'")
    steps += (Step(f"{name}:approval", "approval", approval=approval, origin=gate.origin),) if required else ()
    return tuple(step._replace(stage=(name, index)) for step in steps)


class _Steps:
    def __init__(self, agents_at_once: int, remarks: list[str]) -> None:
        self.agents_at_once, self.remarks = agents_at_once, remarks
        self.earlier: set[str] = set()

    def read(self, nodes: list[Node], source: str) -> tuple[Step, ...]:
        return tuple(self._step(AmplifierFields(node, source, "a step")) for node in nodes)

    def _step(self, fields: Fields) -> Step:
        step_id, nested = _required(fields, "id", "a step"), fields.items("steps") or fields.items("while_steps")
        is_single = "depends_on" in fields.unread and isinstance(fields.unread["depends_on"].value, str)
        needed = [fields.text("depends_on") or ""] if is_single else fields.texts("depends_on")
        for name in set(needed) - self.earlier:
            raise fields.error("depends_on", f"'depends_on' names '{name}', which is not an earlier step")
        self.earlier.add(step_id)
        for key in ("output", "collect", "output_exit_code"):
            if key in fields.unread and fields.unread[key].text in BUILT_IN_NAMES[:3]:
                raise fields.error(key, f"'{fields.unread[key].text}' is a built-in name, and cannot be set")
        for key in _NO_EFFECT:
            if fields.unread.pop(key, None) and key in ("retry", "model_role", "agent_config"):
                why = ": an agent step is never run again, and a bash step only when that is safe" * (key == "retry")
                self.remarks.append(f"{fields.origin.at(key)}: '{key}' on step '{step_id}' is ignored{why}")
        shared: dict[str, Any] = {"condition": fields.text("condition"), "output": fields.text("output")}
        on_error = _choice(fields, "on_error", "fail", "continue", "skip_remaining")
        action = self._action(fields, step_id, has_body=bool(nested))._replace(on_error=on_error)
        loop = self._loop(fields, self.read(nested, fields.source) or (action,))
        _no_more(fields, "a step")
        if loop is None and nested:
            raise fields.error("steps", "nested steps need 'foreach' or 'while_condition'")
        return (Step(step_id, "loop", loop=loop, on_error=on_error, origin=fields.origin) if loop else action)._replace(
            **shared
        )

    def _action(self, fields: Fields, step_id: str, *, has_body: bool) -> Step:
        kind: Any = _choice(fields, "type", "agent", "bash", "recipe")
        for key in _NOT_FOR[kind]:
            if key in fields.unread and not has_body:
                raise fields.error(
                    key, f"a step of type {kind} cannot have '{key}'; in Amplifier's dialect, set 'type'"
                )
        for key in {"agent": ("agent", "prompt"), "bash": ("command",), "recipe": ("recipe",)}[kind] * (not has_body):
            if key not in fields.unread:
                _required(fields, key, f"a step of type {kind}")
        return Step(
            id=step_id,
            kind=kind,
            **{key: fields.text(key) for key in ("command", "agent", "prompt", "mode", "recipe")},  # type: ignore[arg-type]
            context=fields.data("context"),
            parse_json=bool(fields.flag("parse_json")),
            working_dir=fields.text("cwd"),
            timeout=fields.whole("timeout"),
            auto_stage=False,
            idempotent=fields.flag("idempotent"),
            env=_texts(fields, "env"),
            exit_code_output=fields.text("output_exit_code"),
            preferences=self._preferences(fields),
            origin=fields.origin,
        )

    def _preferences(self, fields: Fields) -> tuple[tuple[str, str], ...]:
        provider, model = fields.text("provider"), fields.text("model")
        if model and not provider:
            self.remarks.append(f"{fields.origin.at('model')}: 'model' without 'provider' is ignored, in Amplifier too")
        found = [(provider.lower(), model or "")] if provider else []
        for node in fields.items("provider_preferences"):
            entry = AmplifierFields(node, fields.source, "a preference")
            found.append(((entry.text("provider") or "").lower(), entry.text("model") or ""))
            _no_more(entry, "a provider preference")
        return tuple(found)

    def _loop(self, fields: Fields, body: tuple[Step, ...]) -> Loop | None:
        items, condition = fields.text("foreach"), fields.text("while_condition")
        parallel = fields.text("parallel") or "false"
        is_template = bool(PLACEHOLDER.search(parallel))
        if items is not None and (condition is not None or not re.fullmatch(r"\s*\{\{[\w.]+\}\}\s*", items)):
            raise fields.error(
                "foreach", "'foreach' takes one placeholder, such as \"{{files}}\", and no 'while_condition'"
            )
        if condition is not None and "{{" not in condition and condition.lower() != "true":
            raise fields.error("while_condition", "'while_condition' must have a {{placeholder}}, or be true")
        if items is not None and "break_when" in fields.unread:
            self.remarks.append(
                f"{fields.origin.at('break_when')}: 'break_when' is ignored on a foreach, in Amplifier too"
            )
        most = self.agents_at_once if any(step.kind != "bash" for step in every_step(body)) else MAX_AT_ONCE
        if (at_once := width_in("true" if is_template else parallel, min(most, MAX_AT_ONCE))) is None:
            raise fields.error("parallel", "'parallel' must be true, false, a whole number or a placeholder")
        bounds = [fields.whole(key) for key in ("max_iterations", "max_while_iterations")]
        loop = Loop(
            body=body,
            items=(items or "").strip()[2:-2],
            variable=fields.text("as") or "item",
            collect=fields.text("collect") or "",
            at_once=at_once,
            width=parallel if is_template else "",
            most=bounds[items is None] or 100,
            condition=condition or "",
            break_when=fields.text("break_when") or "",
            updates=_texts(fields, "update_context"),
        )
        return None if items is None and condition is None else loop
