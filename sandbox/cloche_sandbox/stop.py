"""Ending a run from outside."""

import socket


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
    """Pass one to a run, and call `request` from any thread or a signal handler."""

    def __init__(self) -> None:
        self.reason = ""
        self.insisted = False
        self.bell = Bell()

    def request(self, reason: str = "the run was cancelled") -> None:
        """The first request ends the steps and keeps their work. A second does not wait for that."""
        self.insisted = bool(self.reason)
        self.reason = self.reason or reason
        self.bell.ring()
