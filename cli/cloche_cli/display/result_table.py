"""A run's result as a table."""

from collections.abc import Iterator

from cloche_cli.display import output
from cloche_sandbox.api.records import Result, StepData

MAX_OUTPUT = 200
_MARKS = {"completed": "✓", "failed": "✗", "skipped": "⊘"}
_STATUS = {"SUCCESS": "✓ Success", "FAILURE": "✗ Failed"}


def lines(result: Result) -> Iterator[str]:
    yield f"Recipe: {output.one_line(result['recipe_name'])}"
    yield f"Run ID: {result['run_id']}"
    yield f"Status: {_STATUS.get(result['status'], '… ' + result['status'].lower().replace('_', ' ').capitalize())}"
    if pointer := result.get("log_pointer"):
        parts = {
            name: pointer.get(name)
            for name in ("status", "branch", "worktree", "child_pid", "exit_code", "runner_path")
        }
        parts["log_paths.jsonl"] = pointer.get("log_paths", {}).get("jsonl")
        yield output.one_line("Log pointer: " + " ".join(f"{k}={v}" for k, v in parts.items() if v is not None))
    if (
        "stage_name" not in result
        and "refusal" not in result.get("changes", {})  # the closing lines have that
        and (error := result.get("error"))
        and not any(error in step["error"] for step in result["step_results"])
    ):
        yield _field("", "Error", error)
    if "approval_prompt" in result:
        yield _field("", "Approval", result["approval_prompt"])
    if usage := result.get("usage"):
        amounts = [
            f"{usage[f'{side}_tokens']:.0f} {side} tokens" for side in ("input", "output") if f"{side}_tokens" in usage
        ]
        yield "Agents used: " + ", ".join([*amounts, *([f"${usage['cost_usd']:.4f}"] if "cost_usd" in usage else [])])
    if "tools_blocked" in result:
        yield f"Tool calls refused: {result['tools_blocked']}"
    if "artifacts" in result:
        yield f"Artifacts: {result['artifacts']}"
    yield ""
    yield "Steps:" if result["step_results"] else "No steps executed (0 steps)"
    yield from _steps(result["step_results"], "  ")


def _field(indent: str, name: str, text: str) -> str:
    """Further lines are indented, so that a step's output cannot pass for a row of the table."""
    return f"{indent}{name}: " + text.rstrip("\n").replace("\n", f"\n{indent}{' ' * (len(name) + 2)}")


def _steps(steps: list[StepData], indent: str) -> Iterator[str]:
    for step in steps:
        name = step["step_name"] if step.get("step_name", "").startswith(f"{step['step_id']}[") else step["step_id"]
        remark = " (tolerated)" if step.get("tolerated") else ""
        remark += f" ({step['attempts']} attempts)" if step.get("attempts", 1) > 1 else ""
        yield f"{indent}{_MARKS.get(step['status'], '…')} {output.one_line(name)}: {step['status']}{remark}"
        if text := step["output"]:
            yield _field(indent + "  ", "Output", output.shortened(text, MAX_OUTPUT, "... (truncated)"))
        if step.get("output_truncated"):
            yield f"{indent}  The output was cut; `cloche runs logs` has all of it."
        if step["error"]:
            yield _field(indent + "  ", "Error", step["error"])
        yield from _steps(step.get("sub_steps", []), indent + "    ")


def show(result: Result, output_format: str) -> None:
    output.emit(result, output_format, lambda: lines(result))
    for note in result["notes"]:
        output.warn(note)
