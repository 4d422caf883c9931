"""Runs a recipe that a step starts through `recipe-runner-rs`: in this sandbox, as part of that step.

`nested_client` is the other end. The host compiles the recipe, from files that are read here.
"""

from __future__ import annotations

import json
import os
import stat
from contextlib import suppress

from cloche_runner.shared.frames import MAX_BODY
from cloche_runner.shared.text import encode
from cloche_runner.shared.values import parse_json, to_json
from cloche_runner.steps.interpreter import run_top
from cloche_runner.steps.scope import NestedRun, Run, Scope, top_scope
from cloche_runner.system import channel, scheduler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.messages import Exit, FilesWanted, NestedPlan, Setup, Start
    from cloche_runner.steps.results import RunResult

MAX_FILE = 1_000_001
MAX_REQUEST = 16 << 20
MAX_DEPTH = 24
# A nested run is one level deeper in amplihack's own count, and may have been given folders of its own.
_OWN_FIXED_PREFIXES = ("AMPLIHACK_", "TMPDIR", "PATH", "HOME")


class _Request:
    """Holds the client's command line. Any step can send one, so nothing in it is taken on trust."""

    def __init__(self, line: bytearray) -> None:
        fields = json.loads(line)
        self.argv = [str(word) for word in fields["argv"]]
        self.directory = str(fields["directory"])
        self.variables = {str(name): str(value) for name, value in fields["variables"].items()}


async def serve(fd: int, setup: Setup, running_steps: dict[str, Scope]) -> None:
    """Answers one connection from the client. A request that makes no sense gets no answer."""
    with suppress(OSError, ValueError, RecursionError, LookupError, TypeError, AttributeError):
        os.set_blocking(fd, False)
        request = _Request(await _read_line(fd))
        reply = await _answer(fd, request, setup, running_steps)
        await scheduler.write(fd, json.dumps(reply).encode())
    os.close(fd)


async def _read_line(fd: int) -> bytearray:
    line = bytearray()
    while not line.endswith(b"\n") and len(line) < MAX_REQUEST:
        data = await scheduler.read(fd)
        if not data:
            break
        line += data
    return line


async def _answer(fd: int, request: _Request, setup: Setup, running_steps: dict[str, Scope]) -> Exit:
    compiled = await _compile(request)
    if "plan" not in compiled:
        return compiled
    key = request.variables.get("CLOCHE_STEP", "")
    outer = running_steps.get(key)
    if not outer or key.count(".") > MAX_DEPTH:
        return {"code": 1, "stderr": f"Error: only a running step can start a recipe, at most {MAX_DEPTH} deep\n"}
    siblings = outer.nested_runs.setdefault(key, [])
    run = _nested_run(outer.run, compiled)
    key_prefix = f"{key}.{len(siblings)}-"
    scope = top_scope(run, _nested_setup(setup, request), compiled["directory"], outer.deadline, key_prefix=key_prefix)
    nested = NestedRun(run.stopped, ended=scheduler.start(run_top(scope)))
    siblings.append(nested)
    result = await _wait_for(nested, client=fd)
    return await _report(scope, compiled["format"], success=result.success)


async def _compile(request: _Request) -> NestedPlan | Exit:
    """Asks the host for a plan, and again with each further file that it wants."""
    files: dict[str, str | None] = {}
    while True:
        asked = {"argv": request.argv, "directory": request.directory, "variables": request.variables, "files": files}
        body = json.dumps(asked).encode()
        if len(body) > MAX_REQUEST:
            return {"code": 2, "stderr": "Error: the nested recipes are too large\n"}
        answer: FilesWanted | NestedPlan | Exit = await channel.ask("compile", body)
        if "wanted" not in answer:
            return answer
        for path in answer["wanted"]:
            files[path] = _read_file(path)


def _read_file(path: str) -> str | None:
    """Reads a regular file as the step sees it, since it may have written it. Each character stands for one byte."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return None
            return file.read(MAX_FILE).decode("latin-1")
    except (OSError, ValueError):
        return None


def _nested_run(outer: Run, compiled: NestedPlan) -> Run:
    start: Start = {**outer.start, "replay": {}, "shell": False}
    return Run(
        parse_json(compiled["plan"]),
        start,
        outer.limits,
        stopped=scheduler.Future(),
        has_gateway=outer.has_gateway,
        running_steps=outer.running_steps,
    )


def _nested_setup(setup: Setup, request: _Request) -> Setup:
    own = {name: value for name, value in request.variables.items() if name.startswith(_OWN_FIXED_PREFIXES)}
    return {**setup, "environment": request.variables, "fixed": {**setup["fixed"], **own}}


async def _wait_for(nested: NestedRun, client: int) -> RunResult:
    """Waits for the run to end, and stops it if the client hangs up."""

    def on_hang_up() -> None:
        scheduler.watch(client, scheduler.READ, None)
        nested.stopped.set("its caller has gone")

    scheduler.watch(client, scheduler.READ, on_hang_up)
    result: RunResult = await nested.ended
    scheduler.watch(client, scheduler.READ, None)
    return result


async def _report(scope: Scope, output_format: str, *, success: bool) -> Exit:
    """Tells the host that the run is over, and returns what it has the client print."""
    final_context = b""
    if output_format == "json":
        final_context = encode(to_json(scope.context.values))
    if len(final_context) > MAX_BODY:
        return {"code": 1, "stderr": f"Error: the final context is over {MAX_BODY >> 20} MiB; keep less in it\n"}
    reply: Exit = await channel.ask(
        "nested_result",
        final_context,
        prefix=scope.key_prefix,
        name=scope.recipe["name"],
        format=output_format,
        success=success,
    )
    return reply
