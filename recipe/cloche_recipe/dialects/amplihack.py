"""Reads a recipe in amplihack's dialect."""

from cloche_recipe.dialects import misread_keys
from cloche_recipe.dialects.fields import Fields
from cloche_recipe.model import REQUIRED_FIELD, Origin, Recipe, Recursion, Step
from cloche_recipe.yaml_nodes import Node
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.plan import StepKind

HOOKS = ("pre_step", "post_step", "on_error")
RECIPE_FIELDS = (
    "name", "steps", "description", "author", "version", "tags", "context", "context_validation", "extends",
    "recursion", "recursion.max_depth", "recursion.max_total_steps",
    "hooks", "hooks.pre_step", "hooks.post_step", "hooks.on_error",
)  # fmt: skip
STEP_FIELDS = (
    "id", "type", "command", "agent", "prompt", "model", "mode", "recipe", "context", "sub_context", "condition",
    "output", "parse_json", "parse_json_required", "working_dir", "timeout", "timeout_seconds", "continue_on_error",
    "nonfatal", "fatal", "parallel_group", "when_tags", "auto_stage", "recovery_on_failure", "idempotent",
)  # fmt: skip
# Published recipes carry these, to no effect.
CARRIED_BY_RECIPES = ("inputs", "output", "parameters", "default_step_timeout")
CARRIED_BY_STEPS = ("name", "description", "inputs", "outputs", "depends_on", "skill", "task", "max_env_value_bytes")


def read_recipe(root: Node, source: str) -> Recipe:
    """Builds a recipe from a file's root node, or raises ClocheError for the first mistake in it."""
    if not isinstance(root.value, dict):
        raise ClocheError(f"{source}:{root.line}: Recipe YAML must be a mapping at the top level")
    fields = Fields(root, source, "a recipe")
    name = fields.text("name") or ""
    if not name.strip():
        raise fields.error("name", "Recipe must have a 'name' field")
    rules = fields.section("context_validation")
    hooks = fields.section("hooks")
    recursion = fields.section("recursion")
    version = fields.text("version")
    limits = _read_recursion(recursion)
    sections = {"hooks.": hooks, "recursion.": recursion}  # by the prefix that warnings give their fields
    recipe = Recipe(
        name=name,
        steps=_read_steps(fields),
        description=fields.text("description") or "",
        author=fields.text("author") or "",
        version="1.0.0" if version is None else version,
        tags=fields.texts("tags"),
        context=fields.data("context"),
        context_validation={key: rule.strip().lower() for key, rule in rules.remaining_texts().items()},
        recursion=limits,
        hooks=_read_hooks(hooks),
        extends=fields.text("extends") or None,
        ignored=_ignored_fields(fields, sections),  # after every field has been taken
        origin=_origin_with_sections(fields, sections),
        weight=root.weight,
    )
    misread_keys.refuse_conditions(fields, "a recipe")
    return recipe


def _read_recursion(fields: Fields) -> Recursion:
    defaults = Recursion()
    max_depth = fields.whole("max_depth")
    max_total_steps = fields.whole("max_total_steps")
    return Recursion(
        max_depth=defaults.max_depth if max_depth is None else max_depth,
        max_total_steps=defaults.max_total_steps if max_total_steps is None else max_total_steps,
    )


def _read_hooks(fields: Fields) -> dict[str, str]:
    hooks = {}
    for hook in HOOKS:
        script = fields.text(hook)
        if script is not None:
            hooks[hook] = script
    return hooks


def _ignored_fields(recipe: Fields, sections: dict[str, Fields]) -> dict[str, object]:
    """Returns the fields that have no effect, less those that hold anchors for use elsewhere."""
    ignored = {key: value for key, value in recipe.ignored().items() if not recipe.unread[key].anchored}
    for prefix, section in sections.items():
        ignored |= section.ignored(prefix)
    return ignored


def _origin_with_sections(recipe: Fields, sections: dict[str, Fields]) -> Origin:
    lines = dict(recipe.origin.lines)
    for prefix, section in sections.items():
        lines |= {prefix + key: line for key, line in section.origin.lines.items()}
    return recipe.origin._replace(lines=lines)


def _read_steps(recipe: Fields) -> tuple[Step, ...]:
    steps: dict[str, Step] = {}
    for node in recipe.items("steps"):
        fields = Fields(node, recipe.source, "a step")
        step = _read_step(fields)
        misread_keys.refuse_in_step(fields)
        if first := steps.get(step.id):
            raise fields.error("id", f"Duplicate step id: '{step.id}' (first on line {first.origin.line})")
        steps[step.id] = step
    if not steps:
        raise recipe.error("steps", "Recipe must have a 'steps' field with at least one step")
    return tuple(steps.values())


def _read_step(fields: Fields) -> Step:
    step_id = fields.text("id") or ""
    if not step_id.strip():
        raise fields.error("id", "Every step must have a non-empty 'id' field")
    if "continue_on_error" in fields.unread and "nonfatal" in fields.unread:
        raise fields.error("nonfatal", "'nonfatal' is another name for 'continue_on_error'; keep one of the two")
    command = fields.text("command")
    agent = fields.text("agent")
    prompt = fields.text("prompt")
    recipe = fields.text("recipe")
    timeout = fields.whole("timeout")
    timeout_seconds = fields.whole("timeout_seconds")
    return Step(
        id=step_id,
        kind=_declared_kind(fields) or _implied_kind(command=command, agent=agent, prompt=prompt, recipe=recipe),
        name=_display_name(fields),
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
        ignored=fields.ignored(),  # after every field has been taken
        origin=fields.origin,
    )


def _display_name(fields: Fields) -> str | None:
    """Returns a step's `name` if it is a scalar. The field is not taken, since it may hold anything."""
    node = fields.unread.get("name")
    if node is None or node.value is None:
        return None
    return node.text


def _implied_kind(*, command: str | None, agent: str | None, prompt: str | None, recipe: str | None) -> StepKind:
    if recipe is not None:
        return "recipe"
    if agent is not None or (prompt is not None and command is None):
        return "agent"
    return "bash"


def _declared_kind(fields: Fields) -> StepKind | None:
    written = fields.text("type")
    if written is None:
        return None
    for kind in REQUIRED_FIELD:
        if written.strip().lower() == kind:
            return kind
    raise fields.error("type", f"'{written[:80]}' is not a valid StepType; use bash, agent or recipe")
