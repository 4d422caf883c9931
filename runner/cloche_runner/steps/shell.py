"""Opens the shell of `runs shell`, in place of the step at which a run stopped."""

from __future__ import annotations

import fcntl
import os
import struct
import termios

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.text import encode
from cloche_runner.steps.bash import find_bash
from cloche_runner.system import channel, scheduler
from cloche_runner.system.processes import Pty, Subprocess

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.messages import ResizeMessage, ShellScript, Terminal
    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.scope import Scope

KEY = "shell"  # in place of a step's, for what it prints


async def open_shell(scope: Scope, step: PlanStep | None) -> None:
    """Runs bash in the step's directory and environment. The run ends with it."""
    if scope.run.stopped.done:
        return
    directory = _directory(scope, step)
    environment = scope.context.environment()
    answer: Terminal | ShellScript = await channel.ask("shell", step=step["id"] if step else "")
    argv = [find_bash(environment[b"PATH"]), "--norc"]
    if "script" in answer:
        process = Subprocess(argv, environment, directory, key=KEY, stdin=encode(answer["script"]))
    else:
        environment[b"TERM"] = encode(answer["term"])
        environment[b"PS1"] = rb"cloche:\w\$ "
        pty = Pty()
        process = Subprocess([*argv, "-i"], environment, directory, key=KEY, terminal=pty)
        _TerminalInput(process, pty).listen(answer)
    code = await process.wait(until=None, stopped=scope.run.stopped)
    channel.send("exited", code=1 if code is None else code)
    scope.run.stopped.set("the shell was closed")


def _directory(scope: Scope, step: PlanStep | None) -> str:
    if step is None:
        return scope.directory
    try:
        return scope.directory_for(step)
    except StepError as error:
        channel.note(f"Warning: {error}")
        return scope.directory


class _TerminalInput:
    """Passes the user's keys and window size on to the shell's terminal."""

    def __init__(self, shell: Subprocess, pty: Pty) -> None:
        self._shell = shell
        self._fd = pty.master
        self._unwritten = bytearray()

    def listen(self, terminal: Terminal) -> None:
        self._resize(terminal["rows"], terminal["columns"])
        channel.on("keys", self._on_keys)
        channel.on("resize", self._on_resize)
        channel.send("typing")

    def _on_keys(self, _message: object, keys: bytes) -> None:
        self._unwritten += keys
        self._write()

    def _on_resize(self, message: ResizeMessage, _body: bytes) -> None:
        self._resize(message["rows"], message["columns"])

    def _is_open(self) -> bool:
        return self._fd in self._shell.streams

    def _resize(self, rows: int, columns: int) -> None:
        if self._is_open():
            fcntl.ioctl(self._fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def _write(self) -> None:
        if not self._is_open():
            self._unwritten.clear()
        else:
            try:
                written = os.write(self._fd, self._unwritten)
                del self._unwritten[:written]
            except BlockingIOError:
                pass  # they go when the terminal has room
            except OSError:
                self._unwritten.clear()
        scheduler.watch(self._fd, scheduler.WRITE, self._write if self._unwritten else None)
