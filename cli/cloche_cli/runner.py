"""`cloche-runner`: the command line, exit codes and JSON of recipe-runner-rs, for amplihack to call."""

import argparse
import os
import re
import sys
from pathlib import Path
from typing import NoReturn

import click

from cloche_cli.commands.recipe_run import follow
from cloche_cli.display import output, progress
from cloche_cli.main import serve
from cloche_policy.layers import flag, settle
from cloche_recipe import catalog, loader, search
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.amplihack import drop_in, runner_line
from cloche_sandbox.amplihack.runner_line import Leaving
from cloche_sandbox.core.caller import Caller, Event
from cloche_sandbox.core.environment import whole_number
from cloche_sandbox.records.results import Result
from cloche_sandbox.run.lifecycle import run
from cloche_sandbox.run.request import Request, places_for


class _View(progress.Plain):
    def on_pointer(self, event: Event) -> None:
        """amplihack writes those itself."""


def _request(line: argparse.Namespace) -> Request:
    recipe = os.path.abspath(line.recipe) if os.path.isfile(line.recipe) else line.recipe
    request = Request(
        recipe, {}, line.working_dir, line.dry_run, runner_line.options(line), tuple(line.recipe_dir), True
    )
    places = places_for(request, os.environ)
    if line.recipe == "list":
        raise runner_line.listing(catalog.listing(places).recipes)
    try:
        loaded = loader.load(search.find(recipe, places))
    except ClocheError as error:
        missing = isinstance(error, search.RecipeNotFound)
        raise runner_line.error(runner_line.NOT_FOUND if missing else runner_line.PARSE_ERROR, error) from None
    runner_line.describe(line, loaded)
    pairs = runner_line.context(line, Path(line.context_file).read_bytes() if line.context_file else None)
    drop_in.refuse_steering(pairs)
    given_id = os.environ.get("AMPLIHACK_RECIPE_RUN_ID", "")
    run_id = given_id if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", given_id) else ""
    return request._replace(context=drop_in.operators_own(pairs, loaded), run_id=run_id)


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("argv", nargs=-1, type=click.UNPROCESSED)
def command(argv: tuple[str, ...]) -> None:
    try:
        request = _request(line := runner_line.parse(list(argv)))
    except Leaving as leaving:
        output.write(sys.stdout, [output.sanitise(leaving.stdout)])
        output.write(sys.stderr, [output.sanitise(leaving.stderr)])
        sys.exit(leaving.code)
    environ, view = dict(os.environ), _View(verbose=False)
    # amplihack has checked the depth, and counted this run in it.
    environ["AMPLIHACK_SESSION_DEPTH"] = str(max(whole_number(environ, "AMPLIHACK_SESSION_DEPTH", 0) - 1, 0))
    environ |= {"AMPLIHACK_AGENT_BINARY": line.agent_binary} if line.agent_binary else {}
    if line.audit_dir:
        environ["AMPLIHACK_RECIPE_LOG_JSONL"] = os.path.join(line.audit_dir, f"{Path(line.recipe).stem}.jsonl")
    cap = whole_number(environ, "AMPLIHACK_STEP_TIMEOUT", -1)
    policy = settle(None, [flag("$AMPLIHACK_STEP_TIMEOUT", "timeouts.step", cap)] * (cap >= 0), environ).policy

    def show(result: Result) -> None:
        result.pop("log_pointer", None)
        output.emit(result, line.output_format.replace("text", "table"), lambda: runner_line.as_text(result))
        for note in result["notes"]:
            output.warn(note)

    follow(lambda stop: run(request, policy, Caller(environ, view, view.confirm, stop)), show, view)


def main() -> NoReturn:
    serve(command, "cloche-runner")
