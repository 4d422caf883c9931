"""Has the host rule on each tool that an agent is about to use. `shared.hook` is the other end."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from cloche_runner.shared import hook
from cloche_runner.shared.text import encode
from cloche_runner.system import channel, scheduler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.messages import ToolRuling

MAX_REQUEST = 64 << 20
MAX_NAME = 200
MAX_INPUT = 100_000


async def serve(fd: int) -> None:
    """Answers one connection from the hook. A request that makes no sense gets no answer, which refuses the tool."""
    with suppress(OSError, ValueError, RecursionError, LookupError, TypeError):
        os.set_blocking(fd, False)
        ruling = await _ask_host(await _read_request(fd))
        os.write(fd, encode(ruling["reason"] or hook.ALLOW))
    os.close(fd)


async def _read_request(fd: int) -> bytearray:
    request = bytearray()
    while len(request) < MAX_REQUEST:
        data = await scheduler.read(fd)
        if not data:
            break
        request += data
    return request


async def _ask_host(request: bytearray) -> ToolRuling:
    """The request is the agent step's token on a line, and then the CLI's JSON."""
    token, _, text = request.partition(b"\n")
    call = json.loads(text)
    ruling: ToolRuling = await channel.ask(
        "tool",
        token=token.decode()[:MAX_NAME],
        tool=str(call["tool_name"])[:MAX_NAME],
        call=str(call.get("tool_use_id", ""))[:MAX_NAME],
        input=json.dumps(call.get("tool_input"), ensure_ascii=False)[:MAX_INPUT],
    )
    return ruling
