"""The two pointer lines, which tie a run's output to its logs."""

import sys
from collections.abc import Mapping
from typing import Any

from cloche_runner.shared.values import text_form
from cloche_sandbox.core import git
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.workspace.areas import Workspace

MAX_FIELD_BYTES = 1024
_FROM_CONTEXT = (
    ("task_description",),
    ("issue_number", "issue", "issue_id", "github_issue_number"),
    ("issue_url", "github_issue_url"),
    ("pr_number", "pull_request_number", "github_pr_number"),
    ("pr_url", "pull_request_url", "github_pr_url"),
    ("work_item_id", "work_item", "ado_work_item_id"),
    ("work_item_url", "ado_work_item_url"),
)
_IN_RESULT = (
    "run_id",
    "recipe_name",
    "status",
    "worktree",
    "branch",
    "child_pid",
    "exit_code",
    "runner_path",
    "log_paths",
)


def early(run_id: str, recipe: str, workspace: Workspace, context: Mapping[str, Any]) -> dict[str, Any]:
    repository = workspace.main.repository
    pointer = {
        "schema_version": 1,
        "event": "early",
        "run_id": run_id,
        "recipe_name": recipe,
        "runner_path": sys.argv[0],
        "timestamp": timestamp(seconds_only=True),
        "cwd": workspace.directory,
        "worktree": repository.top if repository else workspace.directory,
        "branch": repository and git.branch(repository),
    }
    for names in _FROM_CONTEXT:
        text = next(filter(None, (text_form(context.get(name)).strip() for name in names)), "")
        if len(data := text.encode(errors="replace")) > MAX_FIELD_BYTES:
            text = data[: MAX_FIELD_BYTES - 3].decode(errors="ignore") + "..."
        pointer[names[0]] = text
    return {name: value for name, value in pointer.items() if value}


def final(first: Mapping[str, Any], status: str, pid: int | None, jsonl: str | None) -> dict[str, Any]:
    ending = {
        "event": "final",
        "timestamp": timestamp(seconds_only=True),
        "status": status,
        "child_pid": pid or None,
        "exit_code": {"success": 0, "failure": 1}.get(status),
        "log_paths": jsonl and {"jsonl": jsonl},
    }
    return {**first, **{name: value for name, value in ending.items() if value is not None}}


def summary(pointer: Mapping[str, Any]) -> dict[str, Any]:
    return {name: pointer[name] for name in _IN_RESULT if name in pointer}
