"""Follows a run from a terminal or a CI job: its progress, the signals that stop it, and its exit status."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from typing import NoReturn

import click

from cloche_cli.display import progress
from cloche_sandbox.api import Stop
from cloche_sandbox.api.events import Controls
from cloche_sandbox.api.running import Outcome, Result, result_of

PAUSED_STATUS = 3

verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show each step's output as it comes.")


def view_for_stderr(*, verbose: bool) -> progress.PlainView:
    """A live view for a person, and plain lines for a pipe or CI."""
    if sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb":
        from cloche_cli.display.live import LiveView

        return LiveView(verbose=verbose)
    return progress.PlainView(verbose=verbose)


def follow(start: Callable[[Controls], Outcome], show: Callable[[Result], None], view: progress.PlainView) -> NoReturn:
    """Starts a run, shows its progress and result, stops it on a signal, and exits as it did."""
    stop = Stop()
    received: list[int] = []

    def on_signal(number: int, _frame: object) -> None:
        # `timeout` and CI runners signal both the process and its group; only a person's second Ctrl-C insists.
        if not received or number == received[0] == signal.SIGINT:
            stop.request(f"the run was interrupted by {signal.Signals(number).name}")
        received.append(number)

    signal.signal(signal.SIGINT, on_signal)
    signal.signal(signal.SIGTERM, on_signal)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, on_signal)
    with closing(view):
        result = result_of(start(Controls(view.show, view.confirm, stop)))
    show(result)
    sys.exit(_exit_status(result, received))


def _exit_status(result: Result, signals: list[int]) -> int:
    """0 if, and only if, the result says that the run succeeded."""
    if result["success"]:
        return 0
    if signals:
        return 128 + signals[0]
    return PAUSED_STATUS if "stage_name" in result else 1
