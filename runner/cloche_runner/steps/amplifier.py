"""Where Amplifier's dialect treats a step's values differently from amplihack's."""

from __future__ import annotations

from contextlib import suppress

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import PLACEHOLDER, from_output, strings_in
from cloche_runner.steps.extraction import extract

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.state import Frame, Outcome


def introduce(frame: Frame, step: PlanStep, index: int) -> None:
    """The names that every step can use. In a loop they stay those of the loop's step, unless `as` has taken one."""
    if "is_round" in frame.recipe:
        return
    values, run_id = frame.context.values, frame.context.exports.fixed[b"AMPLIHACK_RECIPE_RUN_ID"].decode()
    values["recipe"] = {"name": frame.recipe["name"], **frame.recipe.get("about", {})}
    values["session"] = {"id": run_id, "started": frame.run.start["began"], "project": frame.directory}
    values["step"] = {"id": step["id"], "index": index}
    if "stage" in step:
        values["stage"] = {"name": step["stage"][0], "index": step["stage"][1]}


def require_defined(templates: list[str], values: dict[str, Any]) -> None:
    for name in (name for template in templates for name in PLACEHOLDER.findall(template)):
        value: Any = values
        for part in name.split("."):
            if not isinstance(value, dict) or part not in value:
                raise StepError(f"{{{{{name}}}}} is undefined; give it with -c, or in the recipe's context")
            value = value[part]


def templates(step: PlanStep) -> list[str]:
    slots = [slot["template"] for slot in step["script"]["slots"]] if "script" in step else []
    texts = [step.get("prompt", ""), step.get("working_dir", ""), step.get("recipe", "")]
    width = step["loop"]["width"] if "loop" in step else ""
    return [*slots, *strings_in(step.get("context", {})), *step.get("env", {}).values(), *texts, width]


def conclude(frame: Frame, step: PlanStep, outcome: Outcome) -> None:
    """Settle whether a failure is passed over, and what is stored."""
    has_exited = step["kind"] == "bash" and "exit_code" in outcome.details
    if outcome.status == "failed" and not outcome.details.get("replayed"):
        ordinary = (has_exited and not outcome.cut_short) or step["kind"] in ("agent", "loop") or frame.in_foreach
        outcome.details["tolerated"] &= ordinary and not outcome.error.startswith("Condition error")
    if outcome.status == "skipped" or outcome.ends_recipe():
        return
    if step["kind"] == "approval":
        outcome.stored["_approval_message"] = outcome.output
    # A loop or a sub-recipe hands on its value itself, since JSON text cannot hold every spelling of a number.
    if outcome.value is None and (outcome.status == "completed" or has_exited):
        outcome.value = from_output(outcome.output)
        if step["kind"] == "bash" and outcome.value is outcome.output:
            with suppress(ValueError):
                outcome.value = extract(outcome.output)
    if "output" in step:
        outcome.stored[step["output"]] = outcome.value
    if "exit_code_output" in step:
        outcome.stored[step["exit_code_output"]] = str(outcome.details.get("exit_code", 0))
