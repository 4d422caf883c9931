"""Checks a recipe's context against its `context_validation`, before the first step."""

from __future__ import annotations

import os

from cloche_runner.shared.checkouts import git_top
from cloche_runner.shared.values import text_form

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from cloche_runner.shared.plan import PlanRecipe

STEP_ID = "preflight-validation"
ADVICE = "Give each value with -c NAME=VALUE. A path outside the workspace also needs --mount PATH."


def git_required(recipe: str, step: str, directory: str) -> str:
    """Returns the advice for a step that needs a git repository, and has none."""
    return f"ERROR: step {recipe}/{step} requires a git repo at {directory}; either `git init` or rerun from a checkout"


def check(recipe: PlanRecipe, context: Mapping[str, object], directory: str, report: Callable[[str], None]) -> str:
    """Returns the error, or nothing if every rule passes. `report` is also told of each missing repository."""
    problems = []
    git_errors = []
    for name, rule in recipe["rules"].items():
        value = context.get(name)
        if rule == "nonempty" and _is_blank(value):
            problems.append(f"'{name}' is required but empty or missing")
        if rule not in ("path", "git_repo"):
            continue
        given = _as_path(value)
        path = os.path.join(directory, given)
        if not given:
            wanted = "valid" if rule == "path" else "git repo"
            problems.append(f"'{name}' is required (must be a {wanted} path)")
        elif not os.path.exists(path):
            problems.append(f"'{name}' path '{given}' does not exist")
        elif rule == "git_repo" and not _is_in_checkout(path):
            problems.append(f"'{name}' path '{given}' is not a git repository")
            git_errors.append(git_required(recipe["name"], STEP_ID, os.path.normpath(path)))
    if not problems:
        return ""
    for error in git_errors:
        report(error)
    heading = f"=== PRE-FLIGHT VALIDATION FAILED for '{recipe['name']}' ==="
    lines = [f"  ✗ {problem}" for problem in problems]
    return "\n".join([heading, *lines, *git_errors, ADVICE])


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _as_path(value: object) -> str:
    """Returns nothing for a value that cannot be meant as a path."""
    if type(value) in (bool, list, dict):
        return ""
    return text_form(value)


def _is_in_checkout(path: str) -> bool:
    return os.path.isdir(path) and git_top(os.path.realpath(path)) is not None
