"""Runs a script, handing it each placeholder's value as data."""

from __future__ import annotations

import os
import re
from functools import cache

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.text import encode
from cloche_runner.shared.values import render, slot_name
from cloche_runner.steps.state import Outcome, failed
from cloche_runner.system import channel, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from cloche_runner.shared.plan import Script
    from cloche_runner.steps.state import Deadline, Frame
    from cloche_runner.system.environment import Variables

# Beyond this, values and the script itself are read from a descriptor: arguments and variables have a size limit.
MAX_INLINE = 65_536


def invocation(script: Script, values: Mapping[str, Any]) -> tuple[bytes, Variables, bytes]:
    """The text for `bash -c`, further variables, and what bash reads from `processes.EXTRA_FD`."""
    variables: Variables = {}
    large: Variables = {}
    room = MAX_INLINE
    for index, slot in enumerate(script["slots"]):
        value = render(slot["template"], values)
        if slot["integer"] and not re.fullmatch(r"(?:[+-]?(?:[0-9]+|0x[0-9a-fA-F]+))?", value):
            raise StepError(f"{slot['template']} is used as a number, but its value is not an integer")
        if "\0" in value:
            raise StepError(f"{slot['template']} holds a NUL byte, which bash would drop; pass the value in a file")
        data = encode(value)
        fits = len(data) + 32 <= room
        (variables if fits else large)[slot_name(index).encode()] = data
        room -= (len(data) + 32) * fits
    text = encode(script["text"]).replace(b"\0", b"")
    if len(text) > MAX_INLINE:
        large[b"CLOCHE_SCRIPT"], text = text, b'eval "$CLOCHE_SCRIPT"'
    if large:
        reads = b"".join(b"LC_ALL=C IFS= read -rd '' -u%d %s; " % (processes.EXTRA_FD, name) for name in large)
        text = b"%sexec %d<&-; %s" % (reads, processes.EXTRA_FD, text)
    return text, variables, b"".join(data + b"\0" for data in large.values())


@cache
def find_bash(path: bytes) -> str:
    """Once: on some engines each look at the root file system is a round trip to another process."""
    if bash := "/bin/bash" if os.path.exists("/bin/bash") else processes.which("bash", {b"PATH": path}):
        return os.path.realpath(bash)
    raise StepError("the image has no bash; choose one that does with --image")


async def run_script(
    frame: Frame, script: Script, directory: str, deadline: Deadline, key: str | None, own: Variables
) -> Outcome:
    text, variables, extra = invocation(script, frame.context.values)
    environment = frame.context.environment()
    for name in frame.context.too_large(script["text"]):
        channel.note(f"Warning: ${name} is not set, since its value does not fit in a variable; use a placeholder")
    environment.update(own | variables)
    process = processes.Process(
        [find_bash(environment[b"PATH"]), "-c", text], environment, directory, key=key, extra=extra
    )
    code, cause = await finish(frame, process, deadline)
    output = process.text() if frame.is_amplifier else process.text().strip()
    if code == 0 and not cause:
        return Outcome("completed", output, pid=process.pid, output_truncated=process.truncated)
    detail = "\n".join(filter(None, (cause, process.error_text())))
    outcome = failed(f"bash step failed: Command failed (exit {code}): {detail}", pid=process.pid, exit_code=code)
    outcome.details["output_truncated"] = process.truncated and frame.is_amplifier
    outcome.fatal = frame.run.limits.is_named_in(cause)
    outcome.output, outcome.cut_short = output if frame.is_amplifier else "", bool(cause)
    return outcome


async def finish(frame: Frame, process: processes.Process, deadline: Deadline) -> tuple[int, str]:
    """The exit code, and what cut the process short if anything did.

    A limit fails every step that is running. One that is reached between steps, or in a hook, fails the next.
    """
    run, limits = frame.run, frame.run.limits
    reported = limits.reported
    code = await process.wait(deadline[0], run.stopped)
    cause = limits.hit_since(reported)
    if process.key is not None:
        limits.reported = len(limits.hits)
    if code is None and run.stopped.done:
        return -1, run.stopped.value
    if code is None:
        return 124, "\n".join(filter(None, (deadline[1], cause)))
    return code, cause or (limits.explain_failure() if code else "")
