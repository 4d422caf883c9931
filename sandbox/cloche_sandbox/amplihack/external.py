"""Has the real recipe-runner-rs run a recipe in the sandbox, for `--runner external`."""

import os
import shlex
from collections.abc import Iterable, Mapping

from cloche_policy import folders
from cloche_policy.compile import CompileOptions
from cloche_recipe.tree import RecipeTree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.plan import Plan, PlanRecipe, PlanStep
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.workspace.areas import PROGRAMS

NAME = "recipe-runner-rs"
COPIES = f"{PROGRAMS}/.recipes"  # in the sandbox, each recipe is below this, at the path that it has on this machine
_EXIT_FILE = '"$TMPDIR/.exit"'  # the first step leaves the program's exit code here, for the second


def find(caller: Caller) -> str:
    """Returns the path of recipe-runner-rs on this machine. Raises ClocheError if there is none."""
    home = folders.home(caller.environ)
    candidates = [NAME, str(home / ".cargo/bin" / NAME), str(home / ".local/bin" / NAME)]
    if named := caller.environ.get("RECIPE_RUNNER_RS_PATH"):
        candidates.insert(0, named)
    for candidate in candidates:
        found = caller.find_program(candidate)
        if found and not _is_cloche_runner(found):
            return os.path.abspath(found)
    raise ClocheError(
        f"{NAME} binary not found. Install it with `cargo install --git "
        "https://github.com/rysweet/amplihack-recipe-runner`, or set RECIPE_RUNNER_RS_PATH."
    )


def wrap(plan: Plan, tree: RecipeTree, options: CompileOptions, program: str) -> tuple[Plan, dict[str, str]]:
    """Returns a plan whose step is the program, and the recipe files to put in the sandbox for it, by path."""
    for recipe in tree.recipes.values():
        if recipe.dialect != "amplihack":
            raise ClocheError(
                f"{NAME} cannot run '{recipe.name}', which is in Amplifier's dialect; leave out --runner."
            )
    files = {}
    for key, data in zip(tree.written, tree.loaded, strict=True):
        files[COPIES + key] = data.decode("utf-8-sig", "replace")
    command = [os.path.realpath(program), COPIES + tree.key, *_flags(files, plan["given"], options)]
    steps = [_running_step(command), _verdict_step()]
    name = plan["recipes"][plan["top"]]["name"]
    top: PlanRecipe = {"name": name, "defaults": {}, "rules": {}, "hooks": {}, "steps": steps}
    wrapped: Plan = {
        **plan,
        "recipes": {plan["top"]: top},
        "given": {},
        "definitions": {},
        "max_total_steps": len(steps),
    }
    return wrapped, files


def _is_cloche_runner(program: str) -> bool:
    """Spots Cloche's own stand-in, at which amplihack is pointed by the same variable and name."""
    return os.path.basename(os.path.realpath(program)) == "cloche-runner"


def _flags(recipe_paths: Iterable[str], given: Mapping[str, str], options: CompileOptions) -> list[str]:
    flags = ["--output-format", "json"]
    for folder in dict.fromkeys(os.path.dirname(path) for path in recipe_paths):
        flags += ["-R", folder]
    for key, text in given.items():
        flags += ["--set", f"{key}={text}"]
    flags += [f"--include-tags={tag}" for tag in options.include_tags]
    flags += [f"--exclude-tags={tag}" for tag in options.exclude_tags]
    return flags


def _running_step(command: list[str]) -> PlanStep:
    """Returns the step that runs the program and keeps its result, even if the recipe failed."""
    lines = [
        f'RECIPE_RUNNER_NO_UPDATE_CHECK=1 {shlex.join(command)} -C "$PWD"',
        f"echo $? > {_EXIT_FILE}",
        f'[ "$(< {_EXIT_FILE})" -le 1 ]',  # past that there is no result, and the program's error is the step's
    ]
    return {
        "id": NAME,
        "kind": "bash",
        "script": {"text": "; ".join(lines), "slots": []},
        "idempotent": False,
        "output": "result",
    }


def _verdict_step() -> PlanStep:
    """Returns the step that fails unless the program exited with 0 and its result says that it succeeded."""
    text = f'[ "$(< {_EXIT_FILE})$RECIPE_VAR_result__success" = 0true ]'
    return {"id": "verdict", "kind": "bash", "script": {"text": text, "slots": []}}
