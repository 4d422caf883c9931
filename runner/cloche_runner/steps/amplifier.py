"""Treats a step's values as Amplifier's dialect does, where that differs from amplihack's."""

from __future__ import annotations

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import PLACEHOLDER, from_output, strings_in
from cloche_runner.steps.extraction import extract

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.results import StepResult
    from cloche_runner.steps.scope import Scope


def set_built_in_names(scope: Scope, step: PlanStep, index: int) -> None:
    """Sets the names that every step can use. In a loop they stay those of the loop's step, unless `as` took one."""
    if "is_round" in scope.recipe:
        return
    values = scope.context.values
    run_id = scope.context.exports.fixed[b"AMPLIHACK_RECIPE_RUN_ID"].decode()
    values["recipe"] = {"name": scope.recipe["name"], **scope.recipe.get("about", {})}
    values["session"] = {"id": run_id, "started": scope.run.start["began"], "project": scope.directory}
    values["step"] = {"id": step["id"], "index": index}
    if "stage" in step:
        stage_name, stage_index = step["stage"]
        values["stage"] = {"name": stage_name, "index": stage_index}


def templates(step: PlanStep) -> list[str]:
    """Returns all the text of a step that is filled before it runs."""
    found = []
    if "script" in step:
        found += [slot["template"] for slot in step["script"]["slots"]]
    found += strings_in(step.get("context", {}))
    found += step.get("env", {}).values()
    found += [step.get("prompt", ""), step.get("working_dir", ""), step.get("recipe", "")]
    if "loop" in step:
        found.append(step["loop"]["width"])
    return found


def require_defined(templates: list[str], values: Mapping[str, object]) -> None:
    """Raises StepError for the first placeholder that names nothing. A null counts as defined."""
    for template in templates:
        for name in PLACEHOLDER.findall(template):
            if not _is_defined(name, values):
                placeholder = "{{" + name + "}}"
                raise StepError(f"{placeholder} is undefined; give it with -c, or in the recipe's context")


def _is_defined(name: str, values: Mapping[str, object]) -> bool:
    value: object = values
    for part in name.split("."):
        if not isinstance(value, dict) or part not in value:
            return False
        value = value[part]
    return True


def conclude(scope: Scope, step: PlanStep, result: StepResult) -> None:
    """Decides whether a failure is passed over, and what is stored."""
    details = result.details
    if result.status == "failed" and not details.replayed and not _is_tolerable(scope, step, result):
        details.tolerated = False
    if result.status == "skipped" or result.ends_recipe():
        return
    if step["kind"] == "approval":
        result.stored["_approval_message"] = result.output
    if result.value is None and (result.status == "completed" or _has_exit_code(step, result)):
        result.value = _value_of(step, result.output)
    if "output" in step:
        result.stored[step["output"]] = result.value
    if "exit_code_output" in step:
        result.stored[step["exit_code_output"]] = str(details.exit_code or 0)


def _has_exit_code(step: PlanStep, result: StepResult) -> bool:
    """Tells whether a bash step failed after its script had started."""
    return step["kind"] == "bash" and result.details.exit_code is not None


def _is_tolerable(scope: Scope, step: PlanStep, failure: StepResult) -> bool:
    """Tells whether `on_error` applies to a failure of this sort."""
    if failure.is_condition_error:
        return False
    if step["kind"] in ("agent", "loop") or scope.is_foreach_round:
        return True
    return _has_exit_code(step, failure) and not failure.is_cut_short


def _value_of(step: PlanStep, output: str) -> object:
    """A bash step's output also stands for JSON that is only a part of it."""
    value = from_output(output)
    is_plain_text = value is output
    if step["kind"] != "bash" or not is_plain_text:
        return value
    try:
        return extract(output)
    except ValueError:
        return output
