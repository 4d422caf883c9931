"""Compiles the recipes that steps start, under the run's policy. Their text comes from the container."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from cloche_policy.compile import compile_plan
from cloche_policy.model import Policy
from cloche_recipe import context, search
from cloche_recipe.agents import definitions
from cloche_recipe.sent import SentFiles, Wanted
from cloche_recipe.tree import agent_references
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import FrameError, Message
from cloche_sandbox.amplihack import runner_line
from cloche_sandbox.amplihack.runner_line import Leaving
from cloche_sandbox.channel.report import Report
from cloche_sandbox.records.steps import every_step
from cloche_sandbox.run.request import require_text


def compile_request(body: bytes, policy: Policy, own: search.Places) -> dict[str, Any]:
    """`own` is the operator's: agent definitions are looked for where they were for the run itself."""
    try:
        asked = json.loads(body)
        files = SentFiles({path: text and text.encode("latin-1") for path, text in asked["files"].items()})
        return _compile(
            runner_line.parse(asked["argv"]), Path(asked["directory"]), asked["variables"], files, policy, own
        )
    except Wanted as wanted:
        return {"wanted": wanted.paths}
    except Leaving as leaving:
        return vars(leaving)
    except ClocheError as error:
        code = runner_line.NOT_FOUND if isinstance(error, search.RecipeNotFound) else runner_line.PARSE_ERROR
        return vars(runner_line.error(code, error))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OSError):
        return vars(runner_line.error(runner_line.BAD_ARGUMENTS, "the command line cannot be used"))


def _compile(
    line: Any, cwd: Path, variables: dict[str, str], files: SentFiles, policy: Policy, own: search.Places
) -> dict[str, Any]:
    directory = Path(os.path.normpath(cwd / line.working_dir))
    places = search.Places(cwd, directory, variables, tuple(cwd / path for path in line.recipe_dir))
    pairs = runner_line.context(line, files.read(cwd / line.context_file) if line.context_file else None)
    tree = files.tree(line.recipe, places)
    runner_line.describe(line, tree.top)
    tree = tree._replace(definitions=definitions(agent_references(tree.recipes.values())[:500], own))
    given = context.resolve(tree, pairs, {})
    require_text(given)
    plan = compile_plan(tree, given, policy, runner_line.options(line))
    if line.dry_run:
        steps = [
            {"step_id": step.id, "status": "completed", "output": "", "error": "", "duration": 0}
            for step in tree.top.steps
        ]
        return _printed(
            {"recipe_name": tree.top.name, "success": True, "step_results": steps, "duration": 0}, line.output_format
        )
    return {"plan": json.dumps(plan), "directory": str(directory), "format": line.output_format}


def result(message: Message, body: bytes, report: Report) -> dict[str, Any]:
    if not (prefix := message["prefix"]):
        raise FrameError("a nested result with no steps")
    steps = report.nested_steps(prefix)
    if message["format"] == "json" and (cut := [step for step in every_step(steps) if step.get("output_truncated")]):
        said = f"the output of step '{cut[0]['step_id']}' is too large for a result; have the step write it to a file"
        return {"code": 1, "stderr": f"Error: {said}\n"}
    data = {"recipe_name": message["name"], "success": message["success"], "step_results": steps}
    data["duration"] = sum(step["duration"] for step in steps)
    with suppress(ValueError, RecursionError):
        data["context"] = json.loads(body.decode(errors="replace"))
    return _printed(data, message["format"])


def _printed(data: dict[str, Any], form: str) -> dict[str, Any]:
    text = json.dumps(data, indent=2) if form == "json" else "\n".join(runner_line.as_text(data))
    return {"code": int(not data["success"]), "stdout": f"{text}\n"}
