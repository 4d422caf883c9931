"""What every command does around its own work. This imports little unless something has gone wrong."""

import os
from contextlib import suppress

from cloche_policy.folders import INTENT_LOGS, state_folder
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.faults import describe
from cloche_sandbox.core.log import NAME as LOGGER

__all__ = ["LOGGER", "describe", "finish_applying", "report_crash"]


def finish_applying(caller: Caller) -> None:
    """Clears up after an `apply` or `undo` that was killed, so that no command leaves a workspace half changed."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if os.listdir(state_folder(caller.environ) / INTENT_LOGS):
            from cloche_sandbox.run.upkeep import open_store

            open_store(caller)


def report_crash(error: BaseException, command: str, caller: Caller) -> str:
    """Writes a crash log, and returns one line that names it."""
    from cloche_sandbox.diagnose import crash

    return crash.report_crash(error, command, caller)
