"""Runs a script, handing it each placeholder's value as data."""

from __future__ import annotations

import os
import re
from functools import cache

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.text import encode
from cloche_runner.shared.values import render, slot_name
from cloche_runner.steps.results import Details, StepResult, failed, join_lines
from cloche_runner.system import channel, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from cloche_runner.shared.plan import Script, Slot
    from cloche_runner.steps.scope import Deadline, Scope
    from cloche_runner.system.processes import Variables

# Beyond this, values and the script itself are read from a descriptor: arguments and variables have a size limit.
MAX_INLINE = 65_536
_SLOT_OVERHEAD = 32  # for a variable's name and its entry
_INTEGER_OR_NOTHING = r"(?:[+-]?(?:[0-9]+|0x[0-9a-fA-F]+))?"
_READ_VARIABLE = b"LC_ALL=C IFS= read -rd '' -u%d %s; "  # from a descriptor, up to a NUL


async def run_script(
    scope: Scope, script: Script, directory: str, deadline: Deadline, *, key: str | None, variables: Variables
) -> StepResult:
    """Runs a script once, with these variables over the context's. A hook has no `key`, and is not logged."""
    text, slot_variables, extra = invocation(script, scope.context.values)
    environment = scope.context.environment()
    for name in scope.context.too_large(script["text"]):
        channel.note(f"Warning: ${name} is not set, since its value does not fit in a variable; use a placeholder")
    environment.update(variables)
    environment.update(slot_variables)
    argv: list[str | bytes] = [find_bash(environment[b"PATH"]), "-c", text]
    process = processes.Subprocess(argv, environment, directory, key=key, extra=extra)
    end = await scope.run.wait_for(process, deadline)

    details = Details(pid=process.pid)
    if end.code == 0 and not end.cause:
        details.output_truncated = process.truncated
        output = process.text() if scope.is_amplifier else process.text().strip()
        return StepResult("completed", output, details=details)
    details.exit_code = end.code
    error = f"bash step failed: Command failed (exit {end.code}): {join_lines(end.cause, process.error_text())}"
    failure = failed(error, details, is_fatal=scope.run.limits.is_named_in(end.cause))
    failure.is_cut_short = bool(end.cause)
    if scope.is_amplifier:  # where a failed step's output is stored too
        failure.output = process.text()
        details.output_truncated = process.truncated
    return failure


def invocation(script: Script, values: Mapping[str, object]) -> tuple[bytes, Variables, bytes]:
    """Returns the text for `bash -c`, further variables, and what bash reads from `processes.EXTRA_FD`."""
    inline: Variables = {}
    large: Variables = {}
    room = MAX_INLINE
    for index, slot in enumerate(script["slots"]):
        name = slot_name(index).encode()
        data = _slot_value(slot, values)
        cost = len(data) + _SLOT_OVERHEAD
        if cost <= room:
            inline[name] = data
            room -= cost
        else:
            large[name] = data
    text = encode(script["text"]).replace(b"\0", b"")
    if len(text) > MAX_INLINE:
        large[b"CLOCHE_SCRIPT"] = text
        text = b'eval "$CLOCHE_SCRIPT"'
    if large:
        reads = b"".join(_READ_VARIABLE % (processes.EXTRA_FD, name) for name in large)
        close = b"exec %d<&-; " % processes.EXTRA_FD
        text = reads + close + text
    return text, inline, b"".join(data + b"\0" for data in large.values())


def _slot_value(slot: Slot, values: Mapping[str, object]) -> bytes:
    value = render(slot["template"], values)
    if slot["integer"] and not re.fullmatch(_INTEGER_OR_NOTHING, value):
        raise StepError(f"{slot['template']} is used as a number, but its value is not an integer")
    if "\0" in value:
        raise StepError(f"{slot['template']} holds a NUL byte, which bash would drop; pass the value in a file")
    return encode(value)


@cache
def find_bash(path: bytes) -> str:
    """Finds bash, and only once: on some engines each look at the root file system is a call to another process."""
    if os.path.exists("/bin/bash"):
        return os.path.realpath("/bin/bash")
    bash = processes.which("bash", {b"PATH": path})
    if not bash:
        raise StepError("the image has no bash; choose one that does with --image")
    return os.path.realpath(bash)
