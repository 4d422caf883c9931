"""Tells from a file's content which dialect it is written in. The two share most of their fields."""

import re
from collections.abc import Iterator

from cloche_recipe.dialects.fields import has_nested_header
from cloche_recipe.search import is_path
from cloche_recipe.yaml_nodes import Node
from cloche_runner.shared.errors import ClocheError

_AMPLIHACK_KEYS = {
    "hooks", "extends", "context_validation", "working_dir", "continue_on_error", "nonfatal", "fatal", "when_tags",
    "parallel_group", "parse_json_required", "auto_stage", "recovery_on_failure", "sub_context", "timeout_seconds",
}  # fmt: skip
_AMPLIFIER_RECIPE_KEYS = {"rate_limiting", "orchestrator", "final_output"}
_AMPLIFIER_STEP_KEYS = {
    "provider", "provider_preferences", "model_role", "agent_config", "spawn_mode", "on_error", "retry", "cwd",
    "env", "output_exit_code", "foreach", "collect", "while_condition", "break_when", "update_context", "recursion",
}  # fmt: skip
_AMPLIFIERS_BUNDLES = {"foundation", "self", "recipes"}

_QUOTED_TEXT = r"'[^']*'|\"[^\"]*\""
_NAME_READ_AS_MAP = r"\{\{(\w+)\."  # `name` in `{{name.key}}`
_VARIABLE_READ = r"\$\{?(\w+)"
_VARIABLE_ASSIGNED = r"\b(\w+)="

Entries = dict[str, Node]  # of a YAML mapping


def guess(root: Node, called_from: str | None) -> str | None:
    """Returns a file's dialect, or None if it could be in either. `called_from` is its caller's, if that is known."""
    top = root.value if isinstance(root.value, dict) else {}
    steps = _steps(top)
    if "stages" in top and "steps" not in top:
        return "amplifier"
    if _cannot_be_amplifiers(top, steps):
        return "amplihack"
    if called_from == "amplifier" or _needs_amplifier(top, steps):
        return "amplifier"
    # The signs from here on are weaker. Some of amplihack's recipes borrow Amplifier's agents, so those come last.
    if _leans_to_amplihack(top, steps) or not _loads_as_amplifiers(root):
        return "amplihack"
    bundles = {_text(step, "agent").partition(":")[0] for step in steps if "agent" in step}
    if bundles & _AMPLIFIERS_BUNDLES or (bundles and called_from is None):
        return "amplifier"
    return called_from


def _steps(top: Entries) -> list[Entries]:
    node = top.get("steps")
    if node is None or not isinstance(node.value, list):
        return []
    return [item.value for item in node.value if isinstance(item.value, dict)]


def _text(entries: Entries, name: str) -> str:
    if name not in entries:
        return ""
    return entries[name].text or ""


def _texts_within(entries: Entries) -> Iterator[str]:
    """Yields the scalars of a mapping and of the mappings in it, but not those in lists."""
    for node in entries.values():
        if isinstance(node.value, dict):
            yield from _texts_within(node.value)
        elif node.text:
            yield node.text


def _own_names(top: Entries, steps: list[Entries]) -> set[str]:
    """Returns the context names that the recipe sets, as defaults or as outputs."""
    names = {_text(step, "output") for step in steps}
    context = top.get("context")
    if context and isinstance(context.value, dict):
        names.update(context.value)
    return names


def _cannot_be_amplifiers(top: Entries, steps: list[Entries]) -> bool:
    has_header = ("description" in top and "version" in top) or has_nested_header(top)
    if not has_header:
        return True
    # Amplifier takes a step with no type for an agent step.
    if any("type" not in step and ("command" in step or "recipe" in step) for step in steps):
        return True
    return any(_AMPLIHACK_KEYS & entries.keys() for entries in (top, *steps))


def _needs_amplifier(top: Entries, steps: list[Entries]) -> bool:
    """Tells whether the file has something that does nothing, or fails, in amplihack's dialect."""
    if _AMPLIFIER_RECIPE_KEYS & top.keys() or has_nested_header(top):
        return True
    return any(map(_step_needs_amplifier, steps)) or _reads_amplifiers_values(top, steps)


def _step_needs_amplifier(step: Entries) -> bool:
    if _AMPLIFIER_STEP_KEYS & step.keys():
        return True
    if "{{" in re.sub(_QUOTED_TEXT, "", _text(step, "condition")):
        return True
    reference = _text(step, "recipe")
    return reference.startswith("@") or "{{" in reference


def _reads_amplifiers_values(top: Entries, steps: list[Entries]) -> bool:
    """Tells whether steps read what only Amplifier gives: a built-in map, or a sub-recipe's result as a map."""
    text = "\n".join(text for step in steps for text in _texts_within(step))
    own_names = _own_names(top, steps)
    built_in_maps = {"recipe", "session"} - own_names
    results = {_text(step, "output") for step in steps if "recipe" in step and "parse_json" not in step}
    read_as_maps = set(re.findall(_NAME_READ_AS_MAP, text))
    if read_as_maps & (built_in_maps | results):
        return True
    if "{{step.id}}" in text and "step" not in own_names:
        return True
    return "AMPLIFIER_PYTHON" in text


def _leans_to_amplihack(top: Entries, steps: list[Entries]) -> bool:
    """Tells whether the file names amplihack, or uses conditions, names or variables as only amplihack does."""
    labels = [_text(top, "author"), _text(top, "description"), *(_text(step, "agent") for step in steps)]
    if "amplihack" in " ".join(labels).lower():
        return True
    return any(map(_step_leans_to_amplihack, steps)) or _reads_amplihacks_variables(top, steps)


def _step_leans_to_amplihack(step: Entries) -> bool:
    agent = _text(step, "agent")
    if agent not in ("", "self") and agent.count(":") != 1:  # Amplifier's are `bundle:name`
        return True
    if _text(step, "condition").lower() not in ("", "true", "false"):
        return True
    return "recipe" in step and not is_path(_text(step, "recipe"))


def _reads_amplihacks_variables(top: Entries, steps: list[Entries]) -> bool:
    commands = "\n".join(_text(step, "command") for step in steps)
    # A script that assigns a variable itself shows nothing by reading it.
    inherited = set(re.findall(_VARIABLE_READ, commands)) - set(re.findall(_VARIABLE_ASSIGNED, commands))
    exported = {name.upper() for name in _own_names(top, steps)}
    return any(name in exported or name.startswith(("RECIPE_VAR_", "AMPLIHACK_")) for name in inherited)


def _loads_as_amplifiers(root: Node) -> bool:
    from cloche_recipe.dialects import amplifier

    try:
        amplifier.read_recipe(root, "")
    except ClocheError:
        return False
    return True
