"""Compiles the recipes that steps start, under the run's policy. Their text comes from the sandbox."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloche_policy.compile import compile_plan
from cloche_policy.model import Policy
from cloche_recipe import context
from cloche_recipe.agents import definitions
from cloche_recipe.model import Recipe
from cloche_recipe.places import Places
from cloche_recipe.sent import FilesNeeded, SentFiles
from cloche_recipe.tree import agent_references
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import FrameError
from cloche_runner.shared.messages import Exit, FilesWanted, NestedPlan
from cloche_sandbox.amplihack import runner_line, runner_output
from cloche_sandbox.amplihack.context_text import require_text
from cloche_sandbox.amplihack.runner_output import BAD_ARGUMENTS, FAILED, BareResult, BareStep, EarlyExit
from cloche_sandbox.channel.messages import NestedEnds
from cloche_sandbox.core.codec import from_data
from cloche_sandbox.progress.reporter import Reporter
from cloche_sandbox.records.results import step_data
from cloche_sandbox.records.steps import every_step

MAX_AGENTS = 500  # whose definitions are looked for


class _Invocation(NamedTuple):
    """Says how a step started `recipe-runner-rs`."""

    argv: Sequence[str]
    directory: str
    variables: Mapping[str, str]
    files: Mapping[str, str | None]  # those asked for so far, as Latin-1; None for one that is not there


def compile_request(body: bytes, policy: Policy, runs_places: Places) -> NestedPlan | FilesWanted | Exit:
    """Answers the runner's `compile` with a plan, with the files that it must send first, or with what to print.

    Agent definitions are looked for in `runs_places`, as they were for the run itself.
    """
    try:
        return _compile(from_data(_Invocation, json.loads(body)), policy, runs_places)
    except FilesNeeded as wanted:
        return {"wanted": wanted.paths}
    except EarlyExit as early:
        return _as_message(early)
    except ClocheError as error:
        return _as_message(runner_output.load_error(error))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OSError):
        return _as_message(runner_output.error(BAD_ARGUMENTS, "the command line cannot be used"))


def result(ended: NestedEnds, reporter: Reporter) -> Exit:
    """Answers the runner's `nested_result`, with what recipe-runner-rs would print."""
    if not ended.prefix:
        raise FrameError("a nested result with no steps")
    steps = reporter.nested_run(ended.prefix)
    if ended.format == "json":  # a program will read it, and must not take part of an output for the whole
        for step in every_step(steps):
            if step.end and step.end.message.output_truncated:
                reason = f"the output of step '{step.id}' is too large for a result; have the step write it to a file"
                return _as_message(runner_output.error(FAILED, reason))
    data: BareResult = {
        "recipe_name": ended.name,
        "success": ended.success,
        "step_results": [step_data(step) for step in steps],
        "duration": sum(step.duration for step in steps),
    }
    with suppress(ValueError, RecursionError):
        data["context"] = json.loads(ended.body.decode(errors="replace"))
    return _printed(data, ended.format)


def _compile(invocation: _Invocation, policy: Policy, runs_places: Places) -> NestedPlan | Exit:
    line = runner_line.parse(invocation.argv)
    files = _sent_files(invocation)  # every read goes through this, so no file of this machine's is opened
    cwd = Path(invocation.directory)
    directory = Path(os.path.normpath(cwd / line.working_dir))
    places = Places(cwd, directory, invocation.variables, tuple(cwd / path for path in line.recipe_dirs))
    context_file = files.read(cwd / line.context_file) if line.context_file else None
    pairs = runner_line.context(line, context_file)
    tree = files.tree(line.recipe, places)
    runner_line.exit_if_only_describing(line, tree.top)
    agents = agent_references(tree.recipes.values())[:MAX_AGENTS]
    tree = tree._replace(definitions=definitions(agents, runs_places))
    given = context.resolve(tree, pairs, {})
    require_text(given)
    plan = compile_plan(tree, given, policy, line.options)
    if line.dry_run:
        return _printed(_dry_result(tree.top), line.output_format)
    return {"plan": json.dumps(plan), "directory": str(directory), "format": line.output_format}


def _sent_files(invocation: _Invocation) -> SentFiles:
    contents: dict[str, bytes | None] = {}
    for path, text in invocation.files.items():
        contents[path] = None if text is None else text.encode("latin-1")
    return SentFiles(contents)


def _dry_result(recipe: Recipe) -> BareResult:
    steps: list[BareStep] = [
        {"step_id": step.id, "status": "completed", "output": "", "error": "", "duration": 0} for step in recipe.steps
    ]
    return {"recipe_name": recipe.name, "success": True, "step_results": steps, "duration": 0}


def _printed(data: BareResult, output_format: str) -> Exit:
    if output_format == "json":
        text = json.dumps(data, indent=2)
    else:
        lines = runner_output.as_text(data["recipe_name"], data["success"], data["duration"], data["step_results"])
        text = "\n".join(lines)
    return {"code": 0 if data["success"] else FAILED, "stdout": f"{text}\n"}


def _as_message(early: EarlyExit) -> Exit:
    return {"code": early.code, "stdout": early.stdout, "stderr": early.stderr}
