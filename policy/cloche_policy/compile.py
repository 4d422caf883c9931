"""Compiles a recipe, its context and the policy into a plan, which is all that the runner is told."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, cast

from cloche_policy import timeouts
from cloche_policy.model_choice import by_cli
from cloche_recipe.shell.placeholders import compile_script
from cloche_recipe.tree import call_of, is_chosen
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import packed

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cloche_policy.model import Policy
    from cloche_recipe.context import StartingContext
    from cloche_recipe.model import Approval, Loop, Recipe, Step
    from cloche_recipe.tree import RecipeTree
    from cloche_runner.shared.plan import Denylist, Gate, Plan, PlanLoop, PlanRecipe, PlanStep, Script

# Names that change how a shell, a loader or an interpreter behaves, or that describe the session.
RESERVED = (
    *("PATH", "HOME", "SHELL", "PWD", "OLDPWD", "USER", "LOGNAME", "HOSTNAME", "TERM", "TMPDIR", "TMP", "LANG"),
    *("MAIL", "EDITOR", "VISUAL", "DISPLAY", "IFS", "ENV", "BASH_ENV", "PS1", "PS2", "PS3", "PS4", "PROMPT_COMMAND"),
    *("SHELLOPTS", "BASHOPTS", "GLIBC_TUNABLES", "PYTHONPATH", "NODE_OPTIONS", "PERL5OPT", "RUBYOPT", "CLAUDECODE"),
    *("LD_*", "DYLD_*", "AMPLIHACK_*", "LC_*", "CLOCHE_*"),
)


class CompileOptions(NamedTuple):
    """Holds the choices for one run that are not the policy's."""

    include_tags: tuple[str, ...] = ()
    exclude_tags: tuple[str, ...] = ()
    auto_stage: bool = True  # False turns it off for every step


def compile_plan(tree: RecipeTree, given: StartingContext, policy: Policy, options: CompileOptions) -> Plan:
    """Compiles a tree of recipes. It raises ClocheError only for a hook, which has no step to fail."""
    return {
        "recipes": compile_recipes(tree, policy, options),
        "top": tree.key,
        "given": dict(given.text),
        "definitions": dict(tree.definitions),
        "max_depth": tree.top.recursion.max_depth,
        "max_total_steps": tree.top.recursion.max_total_steps,
        "denylist": denylist(policy.env.reserved),
    }


def compile_recipes(tree: RecipeTree, policy: Policy, options: CompileOptions) -> dict[str, PlanRecipe]:
    """Compiles every recipe of a tree, and returns them by their keys."""
    return {key: _recipe(recipe, tree, policy, options) for key, recipe in tree.recipes.items()}


def denylist(reserved: Sequence[str]) -> Denylist:
    """Lists the variables that context may not set: Cloche's own choice, and those that the policy reserves."""
    entries = sorted({entry.upper() for entry in (*RESERVED, *reserved)})
    return {
        "names": [entry for entry in entries if not entry.endswith("*")],
        "prefixes": [entry.removesuffix("*") for entry in entries if entry.endswith("*")],
    }


def _recipe(recipe: Recipe, tree: RecipeTree, policy: Policy, options: CompileOptions) -> PlanRecipe:
    planned: PlanRecipe = {
        "name": recipe.name,
        "defaults": packed(dict(recipe.context)),
        "rules": dict(recipe.context_validation),
        "hooks": {name: _hook(recipe, name) for name, text in recipe.hooks.items() if text.strip()},
        "steps": [_step(step, recipe.dialect, tree, policy, options) for step in recipe.steps],
    }
    if recipe.dialect == "amplifier":
        planned["about"] = {"version": recipe.version, "description": recipe.description}
    return planned


def _hook(recipe: Recipe, name: str) -> Script:
    try:
        return compile_script(recipe.hooks[name])
    except ClocheError as error:
        raise ClocheError(f"{recipe.origin.at(f'hooks.{name}')}: the {name} hook cannot run: {error}") from None


def _step(step: Step, dialect: str, tree: RecipeTree, policy: Policy, options: CompileOptions) -> PlanStep:
    planned = _common_fields(step, policy, options)
    if step.kind == "bash":
        _add_bash_fields(planned, step, dialect)
    elif step.kind == "agent":
        _add_agent_fields(planned, step)
    elif step.kind == "recipe":
        _add_recipe_fields(planned, step, dialect, tree)
    if step.stage:
        planned["stage"] = step.stage
    if step.approval:
        planned["gate"] = _gate(step.approval)
    if step.loop:
        body = [_step(member, dialect, tree, policy, options) for member in step.loop.body]
        planned["loop"] = _loop(step.loop, body)
    planned = _without_empty_fields(planned)
    # These two mean something when they are empty or false.
    if step.condition is not None:  # an empty one is an error, which the runner reports
        planned["condition"] = step.condition
    if step.idempotent is not None:
        planned["idempotent"] = step.idempotent
    return planned


def _common_fields(step: Step, policy: Policy, options: CompileOptions) -> PlanStep:
    return {
        "id": step.id,
        "kind": step.kind,
        "name": step.name or "",
        "filtered": _is_filtered_out(step.when_tags, options),
        "output": step.output or "",
        "parse_json": step.parse_json,
        "parse_json_required": step.parse_json and step.parse_json_required,
        "working_dir": step.working_dir or "",
        "timeout": timeouts.seconds_for(step, policy.timeouts.step, policy.timeouts.network_floor) or 0,
        "tolerated": step.tolerated,
        "env": dict(step.env),
        "exit_code_output": step.exit_code_output or "",
        "skips_rest": step.on_error == "skip_remaining",
        "group": step.parallel_group or "",
        "auto_stage": _is_auto_staged(step, options),
    }


def _add_bash_fields(planned: PlanStep, step: Step, dialect: str) -> None:
    if step.lack:
        planned["defect"] = _missing_field(step)
        return
    try:
        planned["script"] = compile_script(step.command or "", splits=dialect == "amplifier")
    except ClocheError as error:
        planned["defect"] = f"{error} ({step.origin.at('command')})"


def _add_agent_fields(planned: PlanStep, step: Step) -> None:
    planned["models"] = by_cli(step.preferences)
    planned["agent"] = step.agent or ""
    planned["prompt"] = step.prompt or ""
    planned["model"] = step.model or ""
    planned["mode"] = step.mode or ""
    planned["defect"] = _missing_field(step)


def _add_recipe_fields(planned: PlanStep, step: Step, dialect: str, tree: RecipeTree) -> None:
    call = call_of(step)
    planned["recipe"] = step.recipe or ""
    planned["child"] = tree.children.get(call, "")
    if is_chosen(step, dialect):
        planned["chosen_from"] = step.origin.source
    planned["context"] = packed(dict(step.context))
    planned["recover"] = step.recovery_on_failure
    planned["defect"] = _missing_field(step) or tree.defects.get(call, "")


def _missing_field(step: Step) -> str:
    """Says which required field the step is without. It is empty for a complete step."""
    if not step.lack:
        return ""
    return f"{step.lack} ({step.origin.at()}); add one, or check the spelling of its fields"


def _gate(approval: Approval) -> Gate:
    return {"prompt": approval.prompt, "timeout": approval.timeout, "approves": approval.approves}


def _loop(loop: Loop, body: list[PlanStep]) -> PlanLoop:
    return {
        "body": body,
        "items": loop.items,
        "variable": loop.variable,
        "collect": loop.collect,
        "at_once": loop.at_once,
        "width": loop.width,
        "most": loop.most,
        "condition": loop.condition,
        "break_when": loop.break_when,
        "updates": dict(loop.updates),
    }


def _without_empty_fields(planned: PlanStep) -> PlanStep:
    return cast("PlanStep", {name: value for name, value in planned.items() if value})


def _is_filtered_out(tags: Sequence[str], options: CompileOptions) -> bool:
    if any(tag in options.exclude_tags for tag in tags):
        return True
    if not tags or not options.include_tags:
        return False
    return not any(tag in options.include_tags for tag in tags)


def _is_auto_staged(step: Step, options: CompileOptions) -> bool:
    if not options.auto_stage:
        return False
    if step.auto_stage is None:
        return step.kind == "agent"
    return step.auto_stage
