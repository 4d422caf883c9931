"""An interactive shell where a run stopped. What is done in it is not kept."""

import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from cloche_policy.model import Policy
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import Message
from cloche_sandbox.channel.wire import Wire
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.records.store import Record, Store
from cloche_sandbox.run import resumption
from cloche_sandbox.run.lifecycle import run_job
from cloche_sandbox.run.session import Handlers


class Terminal(ExitStack):
    def __init__(self, caller: Caller) -> None:
        super().__init__()
        self.caller, self.interactive = caller, os.isatty(0) and os.isatty(1)
        self.code: int | None = None

    def handlers(self, wire: Wire) -> Handlers:
        def size() -> dict[str, int]:
            columns, rows = os.get_terminal_size(1)
            return {"rows": rows, "columns": columns}

        def opened(message: Message, _body: bytes) -> None:
            place = f"at step '{message['step']}'" if message["step"] else "after the last step"
            self.caller.listener({"type": "shell", "text": f"A shell {place}. Nothing that you do in it is kept."})
            if self.interactive:
                wire.send("answer", id=message["id"], term=self.caller.environ.get("TERM", "xterm"), **size())
            else:
                wire.send("answer", id=message["id"], script=os.fsdecode(sys.stdin.buffer.read()))

        def pass_keys() -> None:
            while keys := os.read(0, 4096):
                wire.send("keys", keys)

        def resized(*_: object) -> None:
            wire.send("resize", **size())
            wire.bell.ring()

        def typing(_message: Message, _body: bytes) -> None:
            self.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSANOW)
            signal.signal(signal.SIGWINCH, resized)
            threading.Thread(target=pass_keys, daemon=True).start()

        def exited(message: Message, _body: bytes) -> None:
            self.code = message["code"]

        return {"shell": opened, "exited": exited, **({"typing": typing} if self.interactive else {})}


def open_shell(record: Record, policy: Policy, caller: Caller, secret_context: Mapping[str, str]) -> int:
    """Returns the shell's exit code. What it prints reaches the listener as `output` events."""
    policy = replace(
        policy, workspace=replace(policy.workspace, changes="discard"), timeouts=replace(policy.timeouts, run=0)
    )
    job, _ = resumption.job_of(record, policy, caller, secret_context)
    with Terminal(caller) as terminal:
        result = run_job(job._replace(shell=terminal.handlers), policy, caller)
    Store(caller.environ).record(result["run_id"]).remove()
    if terminal.code is None:
        raise ClocheError(f"The shell did not end by itself: {result.get('error')}")
    return terminal.code
