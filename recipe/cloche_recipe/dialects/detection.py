"""Tells from a file's content which dialect it is written in. The two share most of their fields."""

import re
from collections.abc import Iterator

from cloche_recipe.dialects import amplifier
from cloche_recipe.search import is_path
from cloche_recipe.yaml_text import Node
from cloche_runner.shared.errors import ClocheError

Keys = dict[str, Node]

_AMPLIHACK_KEYS = {
    *("hooks", "extends", "context_validation", "working_dir", "continue_on_error", "nonfatal", "fatal", "when_tags"),
    *("parallel_group", "parse_json_required", "auto_stage", "recovery_on_failure", "sub_context", "timeout_seconds"),
}
_AMPLIFIER_RECIPE_KEYS = {"rate_limiting", "orchestrator", "final_output"}
_AMPLIFIER_STEP_KEYS = {
    *("provider", "provider_preferences", "model_role", "agent_config", "spawn_mode", "on_error", "retry", "cwd"),
    *("env", "output_exit_code", "foreach", "collect", "while_condition", "break_when", "update_context", "recursion"),
}
_AMPLIFIERS_BUNDLES = {"foundation", "self", "recipes"}


def guess(root: Node, called_from: str | None) -> str | None:
    """The dialect, or None for a file that could be in either. `called_from` is its caller's, where that is known."""
    top = root.value if isinstance(root.value, dict) else {}
    steps = _mappings(top.get("steps"))
    if "stages" in top and "steps" not in top:
        return "amplifier"
    if _cannot_be_amplifiers(top, steps):
        return "amplihack"
    if called_from == "amplifier" or _has_amplifiers_mark(top, steps):
        return "amplifier"
    # The signs from here on are weaker. Some of amplihack's recipes borrow Amplifier's agents, so those come last.
    if _leans_to_amplihack(top, steps) or not _loads_as_amplifiers(root):
        return "amplihack"
    bundles = {_text(step, "agent").partition(":")[0] for step in steps if "agent" in step}
    if bundles & _AMPLIFIERS_BUNDLES or (bundles and called_from is None):
        return "amplifier"
    return called_from


def _mappings(node: Node | None) -> list[Keys]:
    items = node.value if node and isinstance(node.value, list) else []
    return [item.value for item in items if isinstance(item.value, dict)]


def _text(keys: Keys, name: str) -> str:
    return (keys[name].text or "") if name in keys else ""


def _all_text(steps: list[Keys]) -> str:
    def texts(node: Node) -> Iterator[str]:
        yield node.text or ""
        if isinstance(node.value, dict):
            yield from (text for member in node.value.values() for text in texts(member))

    return "\n".join(text for step in steps for node in step.values() for text in texts(node))


def _defaults(top: Keys) -> set[str]:
    return set(top["context"].value) if "context" in top and isinstance(top["context"].value, dict) else set()


def _cannot_be_amplifiers(top: Keys, steps: list[Keys]) -> bool:
    has_header = {"description", "version"} <= top.keys() or amplifier.has_nested_header(top)
    untyped = any("type" not in step and ("command" in step or "recipe" in step) for step in steps)
    return untyped or not has_header or any(_AMPLIHACK_KEYS & keys.keys() for keys in (top, *steps))


def _has_amplifiers_mark(top: Keys, steps: list[Keys]) -> bool:
    """Whether it has something that does nothing, or fails, in amplihack's dialect."""
    if _AMPLIFIER_RECIPE_KEYS & top.keys() or amplifier.has_nested_header(top):
        return True
    for step in steps:
        unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "", _text(step, "condition"))
        if _AMPLIFIER_STEP_KEYS & step.keys() or "{{" in unquoted or re.search(r"^@|\{\{", _text(step, "recipe")):
            return True
    # Only in Amplifier's dialect are there built-in maps, and is a sub-recipe's result a map.
    own_names = _defaults(top) | {_text(step, "output") for step in steps}
    maps = {"recipe", "session"} - own_names
    maps |= {_text(step, "output") for step in steps if "recipe" in step and "parse_json" not in step}
    text = _all_text(steps)
    read_as_maps = set(re.findall(r"\{\{(\w+)\.", text))
    reads_its_id = "{{step.id}}" in text and "step" not in own_names
    return bool(maps & read_as_maps) or reads_its_id or "AMPLIFIER_PYTHON" in text


def _leans_to_amplihack(top: Keys, steps: list[Keys]) -> bool:
    """Whether it names amplihack, or uses conditions, names or variables as only that does."""
    about = [_text(top, "author"), _text(top, "description"), *(_text(step, "agent") for step in steps)]
    if "amplihack" in " ".join(about).lower():
        return True
    for step in steps:
        agent = _text(step, "agent")
        if agent not in ("", "self") and agent.count(":") != 1:
            return True
        if _text(step, "condition").lower() not in ("", "true", "false"):
            return True
        if "recipe" in step and not is_path(_text(step, "recipe")):
            return True
    commands = "\n".join(_text(step, "command") for step in steps)
    # A script that assigns a variable itself shows nothing by reading it.
    inherited = set(re.findall(r"\$\{?(\w+)", commands)) - set(re.findall(r"\b(\w+)=", commands))
    exported = {name.upper() for name in _defaults(top) | {_text(step, "output") for step in steps}}
    return any(name in exported or name.startswith(("RECIPE_VAR_", "AMPLIHACK_")) for name in inherited)


def _loads_as_amplifiers(root: Node) -> bool:
    try:
        amplifier.read_recipe(root, "")
    except ClocheError:
        return False
    return True
