"""`--runner external`: the real recipe-runner-rs runs the recipe, as the one step of a plan of ours."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from cloche_policy import folders
from cloche_policy.compile import CompileOptions
from cloche_recipe.tree import RecipeTree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.plan import Plan, PlanStep
from cloche_sandbox.core.environment import find_program
from cloche_sandbox.workspace.areas import PROGRAMS

NAME = "recipe-runner-rs"
COPIES = f"{PROGRAMS}/.recipes"


def find(environ: Mapping[str, str]) -> str:
    home = folders.home(environ)
    candidates = [
        environ.get("RECIPE_RUNNER_RS_PATH"),
        NAME,
        str(home / ".cargo/bin" / NAME),
        str(home / ".local/bin" / NAME),
    ]
    for candidate in filter(None, candidates):
        found = find_program(candidate, environ)
        if found and os.path.basename(os.path.realpath(found)) != "cloche-runner":  # which amplihack is pointed at
            return os.path.abspath(found)
    raise ClocheError(
        f"{NAME} binary not found. Install it with `cargo install --git "
        "https://github.com/rysweet/amplihack-recipe-runner`, or set RECIPE_RUNNER_RS_PATH."
    )


def wrap(plan: Plan, tree: RecipeTree, options: CompileOptions, program: str) -> tuple[Plan, dict[str, str]]:
    """The plan that runs it, and the recipe files to put in the container for it."""
    if other := [recipe.name for recipe in tree.recipes.values() if recipe.dialect != "amplihack"]:
        raise ClocheError(f"{NAME} cannot run '{other[0]}', which is in Amplifier's dialect; leave out --runner.")
    files = {
        COPIES + key: data.decode("utf-8-sig", "replace") for key, data in zip(tree.written, tree.loaded, strict=True)
    }
    words = [os.path.realpath(program), COPIES + tree.key, "--output-format", "json"]
    words += [word for folder in dict.fromkeys(map(os.path.dirname, files)) for word in ("-R", folder)]
    words += [word for key, text in plan["given"].items() for word in ("--set", f"{key}={text}")]
    words += [f"--include-tags={tag}" for tag in options.include_tags] + [
        f"--exclude-tags={tag}" for tag in options.exclude_tags
    ]
    command = f'RECIPE_RUNNER_NO_UPDATE_CHECK=1 {shlex.join(words)} -C "$PWD"; echo $? > "$TMPDIR/.exit"'
    command += '; [ "$(< "$TMPDIR/.exit")" -le 1 ]'  # past that there is no result, and its error is the step's
    steps: list[PlanStep] = [
        {"id": NAME, "kind": "bash", "script": {"text": command, "slots": []}, "idempotent": False, "output": "result"},
        {
            "id": "verdict",
            "kind": "bash",
            "script": {"text": '[ "$(< "$TMPDIR/.exit")$RECIPE_VAR_result__success" = 0true ]', "slots": []},
        },
    ]
    top = {"name": plan["recipes"][plan["top"]]["name"], "defaults": {}, "rules": {}, "hooks": {}, "steps": steps}
    wrapped: Any = {**plan, "recipes": {plan["top"]: top}, "given": {}, "definitions": {}, "max_total_steps": 2}
    return wrapped, files
