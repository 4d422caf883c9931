"""`cloche-runner`: takes the command line and the variables with which amplihack starts recipe-runner-rs."""

import argparse
import os
import re
from pathlib import Path
from typing import NamedTuple

from cloche_policy import layers
from cloche_policy.model import Policy
from cloche_recipe import catalog, loader, search
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.amplihack import drop_in, runner_line
from cloche_sandbox.amplihack.runner_line import Leaving, as_text
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.environment import whole_number
from cloche_sandbox.progress import event_log
from cloche_sandbox.run.request import Request, places_for

__all__ = ["Invocation", "Leaving", "as_text", "read_invocation"]

_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class Invocation(NamedTuple):
    """The run that was asked for."""

    request: Request
    policy: Policy
    caller: Caller
    output_format: str  # text or json


def read_invocation(argv: list[str], caller: Caller) -> Invocation:
    """Raises Leaving, with what to print, where there is nothing to run."""
    line = runner_line.parse(argv)
    request = _request(line, caller)
    caller = caller._replace(environ=_environ(line, caller))
    flags = []
    if (cap := whole_number(caller.environ, "AMPLIHACK_STEP_TIMEOUT", -1)) >= 0:
        flags.append(layers.flag("$AMPLIHACK_STEP_TIMEOUT", "timeouts.step", cap))
    policy = layers.settle(None, flags, caller.environ, caller.cwd).policy
    return Invocation(request, policy, caller, line.output_format)


def _request(line: argparse.Namespace, caller: Caller) -> Request:
    request = Request(
        recipe=caller.absolute(line.recipe) if os.path.isfile(caller.cwd / line.recipe) else line.recipe,
        working_dir=line.working_dir,
        dry_run=line.dry_run,
        options=runner_line.options(line),
        recipe_dirs=tuple(line.recipe_dir),
        want_context=True,
    )
    places = places_for(request, caller)
    if line.recipe == "list":
        raise runner_line.listing(catalog.listing(places).recipes)
    try:
        recipe = loader.load(search.find(request.recipe, places))
    except ClocheError as error:
        raise runner_line.load_error(error) from None
    runner_line.describe(line, recipe)
    pairs = runner_line.context(line, (caller.cwd / line.context_file).read_bytes() if line.context_file else None)
    drop_in.refuse_steering(pairs)
    run_id = caller.environ.get("AMPLIHACK_RECIPE_RUN_ID", "")
    return request._replace(
        context=drop_in.operators_own(pairs, recipe), run_id=run_id if re.fullmatch(_UUID, run_id) else ""
    )


def _environ(line: argparse.Namespace, caller: Caller) -> dict[str, str]:
    environ = dict(caller.environ)
    # amplihack has checked the depth, and counted this run in it.
    environ["AMPLIHACK_SESSION_DEPTH"] = str(max(whole_number(environ, "AMPLIHACK_SESSION_DEPTH", 0) - 1, 0))
    if line.agent_binary:
        environ["AMPLIHACK_AGENT_BINARY"] = line.agent_binary
    if line.audit_dir:
        environ[event_log.VARIABLE] = os.path.join(line.audit_dir, f"{Path(line.recipe).stem}.jsonl")
    return environ
