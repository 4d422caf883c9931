"""Ending a run from outside."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

CANCELLED = "the run was cancelled"


class Waker:
    """Wakes a thread that is polling. It is safe to use from other threads and from signal handlers."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        """What to poll. It is readable from `wake` until `clear`."""
        return self._reader.fileno()

    def wake(self) -> None:
        with suppress(OSError):  # the buffer is full, so the thread will wake anyway
            self._writer.send(b"!")

    def clear(self) -> None:
        self._reader.recv(4096)

    def __del__(self) -> None:
        self._reader.close()
        self._writer.close()


class Stop:
    """Pass one to any number of runs, and call `request` from any thread or a signal handler to end them all."""

    def __init__(self) -> None:
        self.reason = ""
        self.insisted = False
        self._wakers: list[Waker] = []

    def request(self, reason: str = CANCELLED) -> None:
        """The first request ends the steps and keeps their work. A second does not wait for that."""
        self.insisted = bool(self.reason)
        self.reason = self.reason or reason or CANCELLED
        for waker in self._wakers.copy():
            waker.wake()

    @contextmanager
    def waking(self) -> Iterator[Waker]:
        """A waker that each request sets off. Every run needs its own, since a run clears the one that woke it."""
        waker = Waker()
        self._wakers.append(waker)
        try:
            yield waker
        finally:
            self._wakers.remove(waker)
