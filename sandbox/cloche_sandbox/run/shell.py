"""An interactive shell where a run stopped, on this process's terminal. What is done in it is not kept."""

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
from cloche_sandbox.channel.messages import AwaitsKeys, Exited, ShellOpens
from cloche_sandbox.channel.session import Handlers
from cloche_sandbox.channel.wire import Wire
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.progress.events import Controls, Listener, ShellOpened
from cloche_sandbox.records.store import Record, Store
from cloche_sandbox.run import resumption
from cloche_sandbox.run.lifecycle import run_job

STDIN = 0
STDOUT = 1


def open_shell(
    record: Record, policy: Policy, caller: Caller, controls: Controls, secret_context: Mapping[str, str]
) -> int:
    """Runs the shell, and returns its exit code. What it prints reaches the listener as `Output` events."""
    policy = replace(
        policy, workspace=replace(policy.workspace, changes="discard"), timeouts=replace(policy.timeouts, run=0)
    )
    job = resumption.restore(record, policy, caller, secret_context).job
    with _Terminal(caller.environ.get("TERM", "xterm"), controls.listener) as terminal:
        state = run_job(job._replace(shell=terminal.serve), policy, caller, controls).state
    Store(caller.environ).record(state.run_id).remove()
    if terminal.exit_code is None:
        raise ClocheError(f"The shell did not end by itself: {state.error}")
    return terminal.exit_code


def is_interactive() -> bool:
    """Otherwise the shell runs its input as a script."""
    return os.isatty(STDIN) and os.isatty(STDOUT)


class _Terminal(ExitStack):
    """Joins the shell to this process's standard input. On exit, the terminal is as it was."""

    def __init__(self, term: str, listener: Listener) -> None:
        super().__init__()
        self.exit_code: int | None = None
        self._term = term
        self._listener = listener

    def serve(self, wire: Wire, handlers: Handlers) -> None:
        handlers.on(ShellOpens, lambda question: self._open(question, wire))
        handlers.on(Exited, self._note_exit)
        if is_interactive():
            handlers.on(AwaitsKeys, lambda _: self._pass_keys(wire))

    def _open(self, question: ShellOpens, wire: Wire) -> None:
        place = f"at step '{question.step}'" if question.step else "after the last step"
        self._listener(ShellOpened(f"A shell {place}. Nothing that you do in it is kept."))
        if is_interactive():
            size = os.get_terminal_size(STDOUT)
            wire.answer(question.id, {"term": self._term, "rows": size.lines, "columns": size.columns})
        else:
            wire.answer(question.id, {"script": os.fsdecode(sys.stdin.buffer.read())})

    def _pass_keys(self, wire: Wire) -> None:
        def send_keys() -> None:
            while keys := os.read(STDIN, 4096):
                wire.send("keys", keys)

        def send_size(*_: object) -> None:
            size = os.get_terminal_size(STDOUT)
            wire.send("resize", rows=size.lines, columns=size.columns)
            wire.wake()

        self.callback(termios.tcsetattr, STDIN, termios.TCSAFLUSH, termios.tcgetattr(STDIN))
        tty.setraw(STDIN, termios.TCSANOW)
        signal.signal(signal.SIGWINCH, send_size)
        threading.Thread(target=send_keys, daemon=True).start()

    def _note_exit(self, exited: Exited) -> None:
        self.exit_code = exited.code
