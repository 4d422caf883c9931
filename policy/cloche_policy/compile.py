"""Recipe + context + policy -> plan."""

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
    from typing import Any

    from cloche_policy.model import Policy
    from cloche_recipe.context import StartingContext
    from cloche_recipe.model import Recipe, Step
    from cloche_recipe.tree import RecipeTree
    from cloche_runner.shared.plan import Denylist, Plan, PlanRecipe, PlanStep, Script

# Names that change how a shell, a loader or an interpreter behaves, or that describe the session.
RESERVED = (
    *("PATH", "HOME", "SHELL", "PWD", "OLDPWD", "USER", "LOGNAME", "HOSTNAME", "TERM", "TMPDIR", "TMP", "LANG"),
    *("MAIL", "EDITOR", "VISUAL", "DISPLAY", "IFS", "ENV", "BASH_ENV", "PS1", "PS2", "PS3", "PS4", "PROMPT_COMMAND"),
    *("SHELLOPTS", "BASHOPTS", "GLIBC_TUNABLES", "PYTHONPATH", "NODE_OPTIONS", "PERL5OPT", "RUBYOPT", "CLAUDECODE"),
    *("LD_*", "DYLD_*", "AMPLIHACK_*", "LC_*", "CLOCHE_*"),
)


class CompileOptions(NamedTuple):
    include_tags: tuple[str, ...] = ()
    exclude_tags: tuple[str, ...] = ()
    auto_stage: bool = True  # False turns it off for every step


def compile_plan(tree: RecipeTree, given: StartingContext, policy: Policy, options: CompileOptions) -> Plan:
    """Raises ClocheError only for a hook that cannot be compiled: it has no step to fail."""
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
    """Every recipe of a tree, by its key."""
    return {key: _recipe(recipe, tree, policy, options) for key, recipe in tree.recipes.items()}


def denylist(reserved: Sequence[str]) -> Denylist:
    entries = sorted({entry.upper() for entry in (*RESERVED, *reserved)})
    return {
        "names": [entry for entry in entries if not entry.endswith("*")],
        "prefixes": [entry[:-1] for entry in entries if entry.endswith("*")],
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
    fields = {
        "id": step.id,
        "kind": step.kind,
        "name": step.name,
        "filtered": _filtered(step.when_tags, options),
        **_action(step, dialect, tree),
        "output": step.output,
        "parse_json": step.parse_json,
        "parse_json_required": step.parse_json and step.parse_json_required,
        "working_dir": step.working_dir,
        "timeout": timeouts.seconds_for(step, policy.timeouts.step, policy.timeouts.network_floor),
        "tolerated": step.tolerated,
        "env": dict(step.env),
        "exit_code_output": step.exit_code_output,
        "skips_rest": step.on_error == "skip_remaining",
        "stage": step.stage,
        "gate": step.approval and step.approval._asdict(),
        "group": step.parallel_group,
        "auto_stage": options.auto_stage and (step.kind == "agent" if step.auto_stage is None else step.auto_stage),
    }
    if step.loop:
        body = [_step(member, dialect, tree, policy, options) for member in step.loop.body]
        fields["loop"] = {**step.loop._asdict(), "body": body, "updates": dict(step.loop.updates)}
    planned = cast("PlanStep", {name: value for name, value in fields.items() if value})
    if step.condition is not None:  # an empty one is an error, which the runner reports
        planned["condition"] = step.condition
    if step.idempotent is not None:
        planned["idempotent"] = step.idempotent
    return planned


def _filtered(tags: Sequence[str], options: CompileOptions) -> bool:
    if any(tag in options.exclude_tags for tag in tags):
        return True
    return bool(tags and options.include_tags) and not any(tag in options.include_tags for tag in tags)


def _action(step: Step, dialect: str, tree: RecipeTree) -> dict[str, Any]:
    """The fields that belong to the step's kind."""
    lack = step.lack and f"{step.lack} ({step.origin.at()}); add one, or check the spelling of its fields"
    if step.kind in ("loop", "approval"):
        return {}
    if step.kind == "agent":
        return {
            "models": by_cli(step.preferences),
            "agent": step.agent,
            "prompt": step.prompt,
            "model": step.model,
            "mode": step.mode,
            "defect": lack,
        }
    if step.kind == "recipe":
        return {
            "recipe": step.recipe,
            "child": tree.children.get(call_of(step)),
            "chosen_from": step.origin.source if is_chosen(step, dialect) else None,
            "context": packed(dict(step.context)),
            "recover": step.recovery_on_failure,
            "defect": lack or tree.defects.get(call_of(step)),
        }
    try:
        return (
            {"defect": lack} if lack else {"script": compile_script(step.command or "", splits=dialect == "amplifier")}
        )
    except ClocheError as error:
        return {"defect": f"{error} ({step.origin.at('command')})"}
