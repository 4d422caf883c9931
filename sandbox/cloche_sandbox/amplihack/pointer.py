"""The two pointer lines, which tie a run's output to its logs."""

import sys
from collections.abc import Mapping
from typing import Literal

from cloche_runner.shared.values import text_form
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.core.repository import current_branch
from cloche_sandbox.records.state import LogPointer
from cloche_sandbox.workspace.areas import Workspace

MAX_FIELD_BYTES = 1024

# In amplihack's words. The last two mean that the runner did not start, and that it gave no usable result.
PointerStatus = Literal["success", "failure", "spawn_failure", "parse_failure"]


def early(run_id: str, recipe_name: str, workspace: Workspace, context: Mapping[str, object]) -> LogPointer:
    """The line before a run. `context` must have been masked."""
    repository = workspace.main.repository
    branch = current_branch(repository) if repository else None
    return LogPointer(
        schema_version=1,
        event="early",
        run_id=run_id,
        recipe_name=recipe_name,
        runner_path=sys.argv[0],
        timestamp=timestamp(seconds_only=True),
        cwd=workspace.directory,
        worktree=repository.top if repository else workspace.directory,
        branch=branch or "",
        task_description=_first_of(context, "task_description"),
        issue_number=_first_of(context, "issue_number", "issue", "issue_id", "github_issue_number"),
        issue_url=_first_of(context, "issue_url", "github_issue_url"),
        pr_number=_first_of(context, "pr_number", "pull_request_number", "github_pr_number"),
        pr_url=_first_of(context, "pr_url", "pull_request_url", "github_pr_url"),
        work_item_id=_first_of(context, "work_item_id", "work_item", "ado_work_item_id"),
        work_item_url=_first_of(context, "work_item_url", "ado_work_item_url"),
    )


def final(first: LogPointer, status: PointerStatus, pid: int, jsonl_path: str | None) -> LogPointer:
    """The line after a run."""
    return first._replace(
        event="final",
        timestamp=timestamp(seconds_only=True),
        status=status,
        child_pid=pid or None,
        exit_code={"success": 0, "failure": 1}.get(status),
        log_paths={"jsonl": jsonl_path} if jsonl_path else None,
    )


def for_result(last: LogPointer) -> LogPointer:
    """The part of the final line that a result repeats."""
    return LogPointer(
        run_id=last.run_id,
        recipe_name=last.recipe_name,
        runner_path=last.runner_path,
        worktree=last.worktree,
        branch=last.branch,
        status=last.status,
        child_pid=last.child_pid,
        exit_code=last.exit_code,
        log_paths=last.log_paths,
    )


def _first_of(context: Mapping[str, object], *keys: str) -> str:
    """The first of these values that is not blank, cut to the size of a field."""
    texts = [text_form(context.get(key)).strip() for key in keys]
    text = next((text for text in texts if text), "")
    data = text.encode(errors="replace")
    if len(data) > MAX_FIELD_BYTES:
        return data[: MAX_FIELD_BYTES - 3].decode(errors="ignore") + "..."
    return text
