"""`runs shell`: a shell in place of the step at which a run stopped."""

from __future__ import annotations

import fcntl
import os
import struct
import termios

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.text import encode
from cloche_runner.steps.bash import find_bash
from cloche_runner.system import channel, event_loop, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.frames import Message
    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.state import Frame

KEY = "shell"


async def open_shell(frame: Frame, step: PlanStep | None) -> None:
    """The run ends with it."""
    if frame.run.stopped.done:
        return
    try:
        directory = frame.directory_for(step) if step else frame.directory
    except StepError as error:
        channel.note(f"Warning: {error}")
        directory = frame.directory
    environment = frame.context.environment()
    terminal = await channel.ask("shell", step=step["id"] if step else "")
    argv, typed = [find_bash(environment[b"PATH"]), "--norc"], bytearray()
    if "script" in terminal:
        process = processes.Process(argv, environment, directory, key=KEY, stdin=encode(terminal["script"]))
    else:
        master, slave = os.openpty()

        def resize(message: Message, _body: bytes = b"") -> None:
            if master in process.pipes:
                fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", message["rows"], message["columns"], 0, 0))

        def type_in(_message: object = None, keys: bytes = b"") -> None:
            typed.extend(keys)
            try:
                del typed[: os.write(master, typed) if master in process.pipes else None]
            except OSError as error:
                del typed[: 0 if isinstance(error, BlockingIOError) else None]
            event_loop.watch(master, event_loop.WRITE, type_in if typed else None)

        environment |= {b"TERM": encode(terminal["term"]), b"PS1": rb"cloche:\w\$ "}
        process = processes.Process([*argv, "-i"], environment, directory, key=KEY, terminal=(master, slave))
        resize(terminal)
        channel.handlers.update(keys=type_in, resize=resize)
        channel.send("typing")
    code = await process.wait(None, frame.run.stopped)
    channel.send("exited", code=1 if code is None else code)
    frame.run.stopped.set("the shell was closed")
