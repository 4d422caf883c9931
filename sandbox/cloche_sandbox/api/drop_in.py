"""Reads the command line and the variables with which amplihack starts recipe-runner-rs, for `cloche-runner`."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from cloche_policy import layers
from cloche_policy.model import Policy
from cloche_recipe import catalog, loader, search
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.amplihack import drop_in, runner_line, runner_output
from cloche_sandbox.amplihack.runner_line import CommandLine
from cloche_sandbox.amplihack.runner_output import EarlyExit, as_text
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.environment import whole_number
from cloche_sandbox.progress import event_log
from cloche_sandbox.run.request import Request, places_for

__all__ = ["EarlyExit", "Invocation", "as_text", "read_invocation"]

_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class Invocation(NamedTuple):
    """Holds the run that was asked for."""

    request: Request
    policy: Policy
    caller: Caller
    output_format: str  # text or json


def read_invocation(argv: list[str], caller: Caller) -> Invocation:
    """Returns the run that the arguments ask for. Raises EarlyExit, with what to print, where there is none."""
    line = runner_line.parse(argv)
    request = _request(line, caller)
    caller = caller._replace(environ=_environ(line, caller))
    return Invocation(request, _policy(caller), caller, line.output_format)


def _policy(caller: Caller) -> Policy:
    flags = []
    step_timeout = whole_number(caller.environ, "AMPLIHACK_STEP_TIMEOUT", default=-1)
    if step_timeout >= 0:
        flags.append(layers.flag("$AMPLIHACK_STEP_TIMEOUT", "timeouts.step", step_timeout))
    return layers.policy_in_force(None, flags, caller.environ, caller.cwd).policy


def _request(line: CommandLine, caller: Caller) -> Request:
    is_path = os.path.isfile(caller.cwd / line.recipe)
    request = Request(
        recipe=caller.absolute(line.recipe) if is_path else line.recipe,
        working_dir=line.working_dir,
        dry_run=line.dry_run,
        options=line.options,
        recipe_dirs=line.recipe_dirs,
        want_context=True,
    )
    places = places_for(request, caller)
    if line.recipe == "list":
        raise EarlyExit(0, runner_output.listing(catalog.listing(places).recipes))
    try:
        recipe = loader.load(search.find(request.recipe, places))
    except ClocheError as error:
        raise runner_output.load_error(error) from None
    runner_line.exit_if_only_describing(line, recipe)
    context_file = (caller.cwd / line.context_file).read_bytes() if line.context_file else None
    pairs = runner_line.context(line, context_file)
    drop_in.refuse_steering(pairs)
    return request._replace(context=drop_in.without_defaults(pairs, recipe), run_id=_run_id(caller))


def _run_id(caller: Caller) -> str:
    """Returns amplihack's id for the run, so that both call it the same; or nothing, unless that is a UUID."""
    run_id = caller.environ.get("AMPLIHACK_RECIPE_RUN_ID", "")
    return run_id if re.fullmatch(_UUID, run_id) else ""


def _environ(line: CommandLine, caller: Caller) -> dict[str, str]:
    environ = dict(caller.environ)
    # amplihack has checked the depth, and counted this run in it.
    depth = whole_number(environ, "AMPLIHACK_SESSION_DEPTH", default=0)
    environ["AMPLIHACK_SESSION_DEPTH"] = str(max(depth - 1, 0))
    if line.agent_binary:
        environ["AMPLIHACK_AGENT_BINARY"] = line.agent_binary
    if line.audit_dir:
        environ[event_log.VARIABLE] = os.path.join(line.audit_dir, f"{Path(line.recipe).stem}.jsonl")
    return environ
