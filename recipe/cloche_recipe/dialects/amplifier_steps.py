"""Reads the steps of a recipe in Amplifier's dialect.

There, looping is a property of a step. Here it becomes a step of the kind `loop`, whose body is the nested steps or
else the step's own *action*: its command, prompt or sub-recipe.
"""

import re

from cloche_recipe.dialects.amplifier_fields import AmplifierFields
from cloche_recipe.model import Loop, Preference, Step, every_step
from cloche_recipe.yaml_nodes import Node
from cloche_runner.shared.plan import StepKind
from cloche_runner.shared.values import PLACEHOLDER, width_in

MAX_AT_ONCE = 50

_DEFAULT_MAX_ROUNDS = 100
_KINDS: tuple[StepKind, ...] = ("agent", "bash", "recipe")
_REQUIRED_BY_KIND = {"agent": ("agent", "prompt"), "bash": ("command",), "recipe": ("recipe",)}
_FORBIDDEN_BY_KIND = {
    "agent": ("recipe", "context", "command"),
    "bash": ("agent", "prompt", "mode", "recipe", "context"),
    "recipe": ("agent", "prompt", "mode", "command"),
}
_RESERVED_NAMES = ("recipe", "session", "step")  # `stage` is built in too, but a step may set it
# These steer Amplifier's own host, and have no counterpart here.
_IGNORED_WITH_A_REMARK = ("agent_config", "model_role", "retry")
_IGNORED_SILENTLY = ("spawn_mode", "checkpoint_iterations", "recursion")
_ONE_PLACEHOLDER = r"\s*\{\{[\w.]+\}\}\s*"


class StepReader:
    """Reads the steps of one recipe in order, and adds its warnings to `remarks`."""

    def __init__(self, agents_at_once: int, remarks: list[str]) -> None:
        self.remarks = remarks
        self._agents_at_once = agents_at_once
        self._earlier_ids: set[str] = set()

    def read(self, nodes: list[Node], source: str) -> tuple[Step, ...]:
        """Builds a step from each node, or raises ClocheError for the first mistake."""
        return tuple(self._step(AmplifierFields(node, source, "a step")) for node in nodes)

    def _step(self, fields: AmplifierFields) -> Step:
        step_id = fields.required("id", "a step")
        nested = fields.items("steps") or fields.items("while_steps")
        self._check_dependencies(fields)
        self._earlier_ids.add(step_id)
        _refuse_reserved_outputs(fields)
        self._drop_ignored_fields(fields, step_id)
        condition = fields.text("condition")
        output = fields.text("output")
        on_error = fields.choice("on_error", ("fail", "continue", "skip_remaining"))
        action = self._action(fields, step_id, on_error, has_nested_steps=bool(nested))
        body = self.read(nested, fields.source) if nested else (action,)
        loop = self._loop(fields, body)
        fields.refuse_unread("a step")
        if loop:
            return Step(
                id=step_id,
                kind="loop",
                condition=condition,
                output=output,
                on_error=on_error,
                loop=loop,
                origin=fields.origin,
            )
        if nested:
            raise fields.error("steps", "nested steps need 'foreach' or 'while_condition'")
        return action._replace(condition=condition, output=output)

    def _check_dependencies(self, fields: AmplifierFields) -> None:
        """Checks `depends_on`. Steps run in order, so it has no other effect."""
        node = fields.unread.get("depends_on")
        is_one_name = node is not None and isinstance(node.value, str)
        names = [fields.text("depends_on") or ""] if is_one_name else fields.texts("depends_on")
        for name in names:
            if name not in self._earlier_ids:
                raise fields.error("depends_on", f"'depends_on' names '{name}', which is not an earlier step")

    def _drop_ignored_fields(self, fields: AmplifierFields, step_id: str) -> None:
        for key in _IGNORED_SILENTLY:
            fields.unread.pop(key, None)
        for key in _IGNORED_WITH_A_REMARK:
            if key not in fields.unread:
                continue
            del fields.unread[key]
            remark = f"{fields.origin.at(key)}: '{key}' on step '{step_id}' is ignored"
            if key == "retry":
                remark += ": an agent step is never run again, and a bash step only when that is safe"
            self.remarks.append(remark)

    def _action(self, fields: AmplifierFields, step_id: str, on_error: str, *, has_nested_steps: bool) -> Step:
        kind = fields.choice("type", _KINDS)
        if not has_nested_steps:
            _check_fields_of_kind(fields, kind)
        return Step(
            id=step_id,
            kind=kind,
            command=fields.text("command"),
            agent=fields.text("agent"),
            prompt=fields.text("prompt"),
            mode=fields.text("mode"),
            recipe=fields.text("recipe"),
            context=fields.data("context"),
            parse_json=bool(fields.flag("parse_json")),
            working_dir=fields.text("cwd"),
            timeout=fields.whole("timeout"),
            auto_stage=False,
            idempotent=fields.flag("idempotent"),
            on_error=on_error,
            env=fields.section("env").remaining_texts(),
            exit_code_output=fields.text("output_exit_code"),
            preferences=self._preferences(fields),
            origin=fields.origin,
        )

    def _preferences(self, fields: AmplifierFields) -> tuple[Preference, ...]:
        provider = fields.text("provider")
        model = fields.text("model")
        preferences = []
        if provider:
            preferences.append(Preference(provider.lower(), model or ""))
        elif model:
            self.remarks.append(f"{fields.origin.at('model')}: 'model' without 'provider' is ignored, in Amplifier too")
        for node in fields.items("provider_preferences"):
            entry = AmplifierFields(node, fields.source, "a preference")
            preferences.append(Preference((entry.text("provider") or "").lower(), entry.text("model") or ""))
            entry.refuse_unread("a provider preference")
        return tuple(preferences)

    def _loop(self, fields: AmplifierFields, body: tuple[Step, ...]) -> Loop | None:
        """Returns the step's loop, if it has one. A step with none still has its loop fields taken and checked."""
        foreach = fields.text("foreach")
        while_condition = fields.text("while_condition")
        parallel = fields.text("parallel") or "false"
        _check_loop_head(fields, foreach, while_condition)
        if foreach is not None and "break_when" in fields.unread:
            where = fields.origin.at("break_when")
            self.remarks.append(f"{where}: 'break_when' is ignored on a foreach, in Amplifier too")
        is_template = bool(PLACEHOLDER.search(parallel))
        at_once = width_in("true" if is_template else parallel, self._most_at_once(body))
        if at_once is None:
            raise fields.error("parallel", "'parallel' must be true, false, a whole number or a placeholder")
        max_foreach_rounds = fields.whole("max_iterations")
        max_while_rounds = fields.whole("max_while_iterations")
        max_rounds = max_while_rounds if foreach is None else max_foreach_rounds
        loop = Loop(
            body=body,
            items=(foreach or "").strip().removeprefix("{{").removesuffix("}}"),
            variable=fields.text("as") or "item",
            collect=fields.text("collect") or "",
            at_once=at_once,
            width=parallel if is_template else "",
            most=max_rounds or _DEFAULT_MAX_ROUNDS,
            condition=while_condition or "",
            break_when=fields.text("break_when") or "",
            updates=fields.section("update_context").remaining_texts(),
        )
        if foreach is None and while_condition is None:
            return None
        return loop

    def _most_at_once(self, body: tuple[Step, ...]) -> int:
        if all(step.kind == "bash" for step in every_step(body)):
            return MAX_AT_ONCE
        return min(self._agents_at_once, MAX_AT_ONCE)


def _refuse_reserved_outputs(fields: AmplifierFields) -> None:
    for key in ("output", "collect", "output_exit_code"):
        node = fields.unread.get(key)
        if node and node.text in _RESERVED_NAMES:
            raise fields.error(key, f"'{node.text}' is a built-in name, and cannot be set")


def _check_fields_of_kind(fields: AmplifierFields, kind: StepKind) -> None:
    for key in _FORBIDDEN_BY_KIND[kind]:
        if key in fields.unread:
            raise fields.error(key, f"a step of type {kind} cannot have '{key}'; in Amplifier's dialect, set 'type'")
    for key in _REQUIRED_BY_KIND[kind]:
        if key not in fields.unread:
            raise fields.missing(key, f"a step of type {kind}")


def _check_loop_head(fields: AmplifierFields, foreach: str | None, while_condition: str | None) -> None:
    if foreach is not None and (while_condition is not None or not re.fullmatch(_ONE_PLACEHOLDER, foreach)):
        raise fields.error(
            "foreach", "'foreach' takes one placeholder, such as \"{{files}}\", and no 'while_condition'"
        )
    if while_condition is not None and "{{" not in while_condition and while_condition.lower() != "true":
        raise fields.error("while_condition", "'while_condition' must have a {{placeholder}}, or be true")
