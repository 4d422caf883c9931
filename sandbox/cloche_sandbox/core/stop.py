"""Ending a run from outside."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager


class Bell:
    """Wakes the thread that waits on a wire; safe from other threads and from signal handlers."""

    def __init__(self) -> None:
        self.heard, self._rope = socket.socketpair()
        self.heard.setblocking(False)
        self._rope.setblocking(False)

    def ring(self) -> None:
        try:
            self._rope.send(b"!")
        except OSError:  # already ringing
            return

    def __del__(self) -> None:
        self.heard.close()
        self._rope.close()


class Stop:
    """Pass one to any number of runs, and call `request` from any thread or a signal handler to end them all."""

    def __init__(self) -> None:
        self.reason = ""
        self.insisted = False
        self._bells: list[Bell] = []

    def request(self, reason: str = "the run was cancelled") -> None:
        """The first request ends the steps and keeps their work. A second does not wait for that."""
        self.insisted = bool(self.reason)
        self.reason = self.reason or reason or "the run was cancelled"
        for bell in self._bells.copy():
            bell.ring()

    @contextmanager
    def ringing(self) -> Iterator[Bell]:
        """A bell for one run alone, since whoever hears a bell silences it."""
        bell = Bell()
        self._bells.append(bell)
        try:
            yield bell
        finally:
            self._bells.remove(bell)
