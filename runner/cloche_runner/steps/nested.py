"""Runs a recipe that a step starts through `recipe-runner-rs`: in this container, as part of that step."""

from __future__ import annotations

import json
import os
import stat
from contextlib import suppress

from cloche_runner.shared.frames import MAX_BODY
from cloche_runner.shared.text import encode
from cloche_runner.shared.values import parse_json, to_json
from cloche_runner.steps.interpreter import run_top
from cloche_runner.steps.state import Frame, Run, top_frame
from cloche_runner.system import channel, event_loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche_runner.shared.frames import Message
    from cloche_runner.shared.messages import Setup, Start

MAX_FILE = 1_000_001
MAX_REQUEST = 16 << 20
MAX_DEPTH = 24
# A nested run is one level deeper in amplihack's own count, and may have been given folders of its own.
_OWN = ("AMPLIHACK_", "TMPDIR", "PATH", "HOME")


def _read(path: str) -> str | None:
    """As the step sees it, since it may have written the file."""
    with suppress(OSError, ValueError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        return file.read(MAX_FILE).decode("latin-1") if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else None
    return None


async def serve(fd: int, setup: Setup, callers: dict[str, Frame]) -> None:
    with suppress(OSError, ValueError, RecursionError, LookupError, TypeError):
        os.set_blocking(fd, False)
        line = bytearray()
        while not line.endswith(b"\n") and len(line) < MAX_REQUEST and (data := await event_loop.read(fd)):
            line += data
        request = json.loads(line)
        argv, directory = [str(word) for word in request["argv"]], str(request["directory"])
        variables = {str(name): str(value) for name, value in request["variables"].items()}
        reply = await _answer(fd, argv, directory, variables, setup, callers)
        await event_loop.write(fd, json.dumps(reply).encode())
    os.close(fd)


async def _answer(
    fd: int, argv: list[str], directory: str, variables: dict[str, str], setup: Setup, callers: dict[str, Frame]
) -> Message:
    files: dict[str, str | None] = {}
    while True:
        asked = {"argv": argv, "directory": directory, "variables": variables, "files": files}
        if len(body := json.dumps(asked).encode()) > MAX_REQUEST:
            return {"code": 2, "stderr": "Error: the nested recipes are too large\n"}
        if not (answer := await channel.ask("compile", body)).get("wanted"):
            break
        files |= {path: _read(path) for path in answer["wanted"]}
    if "plan" not in answer:
        return answer
    key = variables.get("CLOCHE_STEP", "")
    if not (caller := callers.get(key)) or key.count(".") > MAX_DEPTH:
        return {"code": 1, "stderr": f"Error: only a running step can start a recipe, at most {MAX_DEPTH} deep\n"}
    plan, outer = parse_json(answer["plan"]), caller.run
    own = {name: value for name, value in variables.items() if name.startswith(_OWN)}
    inner: Any = {**setup, "environment": variables, "fixed": {**setup["fixed"], **own}}
    start: Start = {**outer.start, "replay": {}, "shell": False}
    run = Run(plan, start, outer.limits, event_loop.Future(), has_gateway=outer.has_gateway, callers=callers)
    prefix = f"{key}.{len(started := caller.nested.setdefault(key, []))}-"
    frame = top_frame(run, inner, answer["directory"], caller.deadline, prefix)
    started.append((run.stopped, done := event_loop.start(run_top(frame))))

    def hung_up() -> None:
        event_loop.watch(fd, event_loop.READ, None)
        run.stopped.set("its caller has gone")

    event_loop.watch(fd, event_loop.READ, hung_up)
    success, _ = await done
    event_loop.watch(fd, event_loop.READ, None)
    final = encode(to_json(frame.context.values))
    name, form = frame.recipe["name"], answer["format"]
    if len(final) > MAX_BODY and form == "json":
        return {"code": 1, "stderr": f"Error: the final context is over {MAX_BODY >> 20} MiB; keep less in it\n"}
    body = final if form == "json" else b""
    return await channel.ask("nested_result", body, prefix=prefix, name=name, format=form, success=success)
