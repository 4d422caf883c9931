"""Whoever started a run: their environment, and the ways to reach them while it goes on."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cloche_sandbox.core.stop import Stop

Event = dict[str, Any]
Listener = Callable[[Event], None]
Confirm = Callable[[str], bool]  # asked, on a thread of its own, whether an agent may use a tool


class Caller(NamedTuple):
    environ: Mapping[str, str]
    listener: Listener
    confirm: Confirm | None
    stop: Stop

    @staticmethod
    def here(listener: Listener | None, confirm: Confirm | None, stop: Stop | None) -> "Caller":
        return Caller(dict(os.environ), listener or (lambda _: None), confirm, stop or Stop())
