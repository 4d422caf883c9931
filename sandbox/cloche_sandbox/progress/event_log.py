"""The JSONL log that $AMPLIHACK_RECIPE_LOG_JSONL asks for."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.progress.events import Listener, LoggedEvent, RunEvent, event_data

VARIABLE = "AMPLIHACK_RECIPE_LOG_JSONL"


def path_of(caller: Caller) -> str | None:
    """The log's absolute path, if the caller wants one."""
    named = caller.environ.get(VARIABLE)
    return caller.absolute(named) if named else None


@contextmanager
def logging_to(path: str | None, listener: Listener) -> Iterator[Listener]:
    """Gives a listener that first appends each event to the log, if there is one."""
    if path is None:
        yield listener
        return
    with _open(path) as file:

        def log_and_pass_on(event: RunEvent) -> None:
            if isinstance(event, LoggedEvent):
                file.write(json.dumps(event_data(event)).encode() + b"\n")
            listener(event)

        yield log_and_pass_on


def _open(path: str) -> BinaryIO:
    """Not through a link: a workspace could ship one under the name that its README suggests."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    if not path.startswith("/dev/"):  # /dev/stderr is a link
        flags |= os.O_NOFOLLOW
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(os.open(path, flags, 0o600), "wb", buffering=0)
    except OSError as error:
        raise ClocheError(f"Cannot write ${VARIABLE}, {path}: {error.strerror}") from None
