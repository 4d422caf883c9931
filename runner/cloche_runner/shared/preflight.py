"""`context_validation`: the checks on a recipe's context before its first step."""

from __future__ import annotations

import os

from cloche_runner.shared.checkouts import git_top
from cloche_runner.shared.values import text_form

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from cloche_runner.shared.plan import PlanRecipe

STEP_ID = "preflight-validation"
ADVICE = "Give each value with -c NAME=VALUE. A path outside the workspace also needs --mount PATH."


def git_required(recipe: str, step: str, directory: str) -> str:
    return f"ERROR: step {recipe}/{step} requires a git repo at {directory}; either `git init` or rerun from a checkout"


def check(recipe: PlanRecipe, context: Mapping[str, Any], directory: str, report: Callable[[str], None]) -> str:
    """The error, or nothing if every rule passes."""
    lines, git_errors = [], []
    for name, rule in recipe["rules"].items():
        value = context.get(name)
        problem = ""
        if rule == "nonempty" and (value is None or (isinstance(value, str) and not value.strip())):
            problem = "is required but empty or missing"
        elif rule in ("path", "git_repo"):
            if not (value := text_form(value) if type(value) not in (bool, list, dict) else ""):
                problem = f"is required (must be a {'valid' if rule == 'path' else 'git repo'} path)"
            elif not os.path.exists(path := os.path.join(directory, value)):
                problem = f"path '{value}' does not exist"
            elif rule == "git_repo" and not (os.path.isdir(path) and git_top(os.path.realpath(path))):
                problem = f"path '{value}' is not a git repository"
                git_errors.append(git_required(recipe["name"], STEP_ID, os.path.normpath(path)))
        if problem:
            lines.append(f"  ✗ '{name}' {problem}")
    if not lines:
        return ""
    for error in git_errors:
        report(error)
    heading = f"=== PRE-FLIGHT VALIDATION FAILED for '{recipe['name']}' ==="
    return "\n".join([heading, *lines, *git_errors, ADVICE])
