"""The amplihack dialect: from YAML nodes to the model."""

from cloche_recipe.dialects import misread_keys
from cloche_recipe.dialects.fields import Fields
from cloche_recipe.model import REQUIRED_FIELD, Recipe, Recursion, Step
from cloche_recipe.yaml_text import Node
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.plan import StepKind

HOOKS = ("pre_step", "post_step", "on_error")
RECIPE_FIELDS = (
    *("name", "steps", "description", "author", "version", "tags", "context", "context_validation", "extends"),
    *("recursion", *(f"recursion.{limit}" for limit in Recursion._fields)),
    *("hooks", *(f"hooks.{hook}" for hook in HOOKS)),
)
STEP_FIELDS = (
    *("id", "type", "command", "agent", "prompt", "model", "mode", "recipe", "context", "sub_context", "condition"),
    *("output", "parse_json", "parse_json_required", "working_dir", "timeout", "timeout_seconds", "continue_on_error"),
    *("nonfatal", "fatal", "parallel_group", "when_tags", "auto_stage", "recovery_on_failure", "idempotent"),
)
# Published recipes carry these, to no effect.
CARRIED_BY_RECIPES = ("inputs", "output", "parameters", "default_step_timeout")
CARRIED_BY_STEPS = ("name", "description", "inputs", "outputs", "depends_on", "skill", "task", "max_env_value_bytes")


def read_recipe(root: Node, source: str) -> Recipe:
    if not isinstance(root.value, dict):
        raise ClocheError(f"{source}:{root.line}: Recipe YAML must be a mapping at the top level")
    fields = Fields(root, source, "a recipe")
    if not (name := fields.text("name") or "").strip():
        raise fields.error("name", "Recipe must have a 'name' field")
    rules, hooks, recursion = map(fields.section, ("context_validation", "hooks", "recursion"))
    version = fields.text("version")
    limits = {limit: value for limit in Recursion._fields if (value := recursion.whole(limit)) is not None}
    recipe = Recipe(
        name=name,
        steps=_read_steps(fields),
        description=fields.text("description") or "",
        author=fields.text("author") or "",
        version="1.0.0" if version is None else version,
        tags=fields.texts("tags"),
        context=fields.data("context"),
        context_validation={key: (rules.text(key) or "").strip().lower() for key in list(rules.unread)},
        recursion=Recursion(**limits),
        hooks={hook: text for hook in HOOKS if (text := hooks.text(hook)) is not None},
        extends=fields.text("extends") or None,
        weight=root.weight,
    )
    misread_keys.refuse_conditions(fields, "a recipe")
    ignored = {key: value for key, value in fields.ignored().items() if not fields.unread[key].anchored}
    lines = dict(fields.origin.lines)
    for prefix, section in (("hooks.", hooks), ("recursion.", recursion)):
        ignored |= section.ignored(prefix)
        lines |= {prefix + key: line for key, line in section.origin.lines.items()}
    return recipe._replace(ignored=ignored, origin=fields.origin._replace(lines=lines))


def _read_steps(recipe: Fields) -> tuple[Step, ...]:
    steps: dict[str, Step] = {}
    for node in recipe.items("steps"):
        fields = Fields(node, recipe.source, "a step")
        step = _read_step(fields)
        misread_keys.refuse_in_step(fields)
        if first := steps.get(step.id):
            raise ClocheError(
                f"{step.origin.at('id')}: Duplicate step id: '{step.id}' (first on line {first.origin.line})"
            )
        steps[step.id] = step
    if not steps:
        raise recipe.error("steps", "Recipe must have a 'steps' field with at least one step")
    return tuple(steps.values())


def _read_step(fields: Fields) -> Step:
    if not (step_id := fields.text("id") or "").strip():
        raise fields.error("id", "Every step must have a non-empty 'id' field")
    if "continue_on_error" in fields.unread and "nonfatal" in fields.unread:
        raise fields.error("nonfatal", "'nonfatal' is another name for 'continue_on_error'; keep one of the two")
    command, agent, prompt, recipe = map(fields.text, ("command", "agent", "prompt", "recipe"))
    timeout, timeout_seconds = fields.whole("timeout"), fields.whole("timeout_seconds")
    label = fields.unread.get("name")
    inferred: StepKind = "bash"
    if recipe is not None:
        inferred = "recipe"
    elif agent is not None or (prompt is not None and command is None):
        inferred = "agent"
    return Step(
        id=step_id,
        kind=_declared_kind(fields) or inferred,
        name=label.text if label and label.value is not None else None,
        command=command,
        agent=agent,
        prompt=prompt,
        model=fields.text("model"),
        mode=fields.text("mode"),
        recipe=recipe,
        context=fields.data("sub_context") | fields.data("context"),
        condition=fields.text("condition"),
        output=fields.text("output"),
        parse_json=bool(fields.flag("parse_json")),
        parse_json_required=bool(fields.flag("parse_json_required")),
        working_dir=fields.text("working_dir"),
        timeout=timeout_seconds if timeout is None else timeout,
        continue_on_error=bool(fields.flag("continue_on_error") or fields.flag("nonfatal")),
        fatal=fields.flag("fatal") is not False,
        parallel_group=fields.text("parallel_group"),
        when_tags=fields.texts("when_tags"),
        auto_stage=fields.flag("auto_stage"),
        recovery_on_failure=bool(fields.flag("recovery_on_failure")),
        idempotent=fields.flag("idempotent"),
        ignored=fields.ignored(),  # last: it is what the lines above left
        origin=fields.origin,
    )


def _declared_kind(fields: Fields) -> StepKind | None:
    if (written := fields.text("type")) is None:
        return None
    for kind in REQUIRED_FIELD:
        if written.strip().lower() == kind:
            return kind
    raise fields.error("type", f"'{written[:80]}' is not a valid StepType; use bash, agent or recipe")
