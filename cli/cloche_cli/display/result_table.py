"""Shows a run's result, as a table or as data."""

from collections.abc import Iterator, Mapping

from cloche_cli.display import output
from cloche_sandbox.api.results import Result, StepData

MAX_OUTPUT = 200
_MARKS = {"completed": "✓", "failed": "✗", "skipped": "⊘"}
_STATUS = {"SUCCESS": "✓ Success", "FAILURE": "✗ Failed"}
_POINTER_FIELDS = ("status", "branch", "worktree", "child_pid", "exit_code", "runner_path")


def show(result: Result, output_format: str) -> None:
    """Prints the result on standard output, and its notes on standard error."""
    output.emit(result, output_format, lambda: lines(result))
    for note in result["notes"]:
        output.warn(note)


def lines(result: Result) -> Iterator[str]:
    """Yields the lines of the table."""
    yield f"Recipe: {output.one_line(result['recipe_name'])}"
    yield f"Run ID: {result['run_id']}"
    yield f"Status: {_status(result['status'])}"
    if result.get("log_pointer"):
        yield _pointer_line(result)
    if error := _error_not_shown_elsewhere(result):
        yield _field("", "Error", error)
    if "approval_prompt" in result:
        yield _field("", "Approval", result["approval_prompt"])
    if usage := result.get("usage"):
        yield _usage_line(usage)
    if "tools_blocked" in result:
        yield f"Tool calls refused: {result['tools_blocked']}"
    if "artifacts" in result:
        yield f"Artifacts: {result['artifacts']}"
    yield ""
    yield "Steps:" if result["step_results"] else "No steps executed (0 steps)"
    yield from _step_lines(result["step_results"], "  ")


def _status(status: str) -> str:
    if status in _STATUS:
        return _STATUS[status]
    return "… " + status.replace("_", " ").capitalize()


def _pointer_line(result: Result) -> str:
    pointer = result["log_pointer"]
    fields = {name: pointer.get(name) for name in _POINTER_FIELDS}
    fields["log_paths.jsonl"] = pointer.get("log_paths", {}).get("jsonl")
    pairs = [f"{name}={value}" for name, value in fields.items() if value is not None]
    return output.one_line("Log pointer: " + " ".join(pairs))


def _error_not_shown_elsewhere(result: Result) -> str:
    error = result.get("error", "")
    if not error or "stage_name" in result:  # a run that waits at a gate has not failed
        return ""
    if "refusal" in result.get("changes", {}):  # the closing lines have that
        return ""
    if any(error in step["error"] for step in result["step_results"]):
        return ""
    return error


def _usage_line(usage: Mapping[str, float]) -> str:
    amounts = []
    if "input_tokens" in usage:
        amounts.append(f"{usage['input_tokens']:.0f} input tokens")
    if "output_tokens" in usage:
        amounts.append(f"{usage['output_tokens']:.0f} output tokens")
    if "cost_usd" in usage:
        amounts.append(f"${usage['cost_usd']:.4f}")
    return "Agents used: " + ", ".join(amounts)


def _field(indent: str, name: str, text: str) -> str:
    """Indents a text's further lines, so that a step's output cannot pass for a row of the table."""
    label = f"{indent}{name}: "
    return label + text.rstrip("\n").replace("\n", "\n" + " " * len(label))


def _step_lines(steps: list[StepData], indent: str) -> Iterator[str]:
    for step in steps:
        yield indent + _heading(step)
        if step["output"]:
            yield _field(indent + "  ", "Output", output.shortened(step["output"], MAX_OUTPUT, "... (truncated)"))
        if step.get("output_truncated"):
            yield f"{indent}  The output was cut; `cloche runs logs` has all of it."
        if step["error"]:
            yield _field(indent + "  ", "Error", step["error"])
        yield from _step_lines(step.get("sub_steps", []), indent + "    ")


def _heading(step: StepData) -> str:
    name = step["step_id"]
    if step.get("step_name", "").startswith(f"{name}["):  # a round of a loop, whose name tells which
        name = step["step_name"]
    heading = f"{_MARKS.get(step['status'], '…')} {output.one_line(name)}: {step['status']}"
    if step.get("tolerated"):
        heading += " (tolerated)"
    if step.get("attempts", 1) > 1:
        heading += f" ({step['attempts']} attempts)"
    return heading
