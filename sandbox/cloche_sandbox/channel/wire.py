"""Frames to and from one sandbox."""

import select
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cloche_runner.shared.frames import FrameReader, pack
from cloche_runner.shared.messages import Answer
from cloche_sandbox.channel.messages import decode
from cloche_sandbox.core.stop import Waker
from cloche_sandbox.engines.base import Sandbox


class RunnerGone(Exception):
    """The runner's end of the channel has closed."""


class Wire:
    """Any thread may send. Only `exchange` touches the sandbox, on the thread that made the wire.

    It never blocks on a write: the runner does, and both at once would be a deadlock.
    """

    def __init__(self, sandbox: Sandbox, waker: Waker) -> None:
        self._sandbox = sandbox
        self._waker = waker
        self._owner = threading.get_ident()
        self._reader = FrameReader()
        self._outbox: deque[Iterator[bytes]] = deque()
        self._unsent = memoryview(b"")  # the rest of the frame that is going out

    def send(self, kind: str, body: bytes = b"", /, **fields: object) -> None:
        self.stream(iter([pack({"kind": kind, **fields}, body)]))

    def answer(self, question_id: int, answer: Answer | None = None) -> None:
        fields: Mapping[str, object] = answer or {}
        self.send("answer", id=question_id, **fields)

    def stream(self, frames: Iterator[bytes]) -> None:
        """Queues packed frames. Each is taken from the iterator only when there is room for it."""
        self._outbox.append(frames)
        if threading.get_ident() != self._owner:
            self.wake()

    def wake(self) -> None:
        """Cuts the wait of `exchange` short, as a signal handler that has sent something must."""
        self._waker.wake()

    def exchange(self, seconds: float) -> Iterator[NamedTuple]:
        """Sends what can be sent, and yields the checked messages that arrive within the time."""
        self._flush()
        self._wait(seconds)
        data = self._sandbox.receive()
        if data is None:
            raise RunnerGone
        for header, body in self._reader.feed(data):
            yield decode(header, body)

    def _wait(self, seconds: float) -> None:
        poll = select.poll()
        poll.register(self._sandbox, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        poll.register(self._waker, select.POLLIN)
        ready = dict(poll.poll(max(seconds, 0) * 1000))
        if self._waker.fileno() in ready:
            self._waker.clear()

    def _flush(self) -> None:
        while self._unsent or self._outbox:
            if not self._unsent:
                frame = next(self._outbox[0], None)
                if frame is None:
                    self._outbox.popleft()
                    continue
                self._unsent = memoryview(frame)
            sent = self._sandbox.send(self._unsent)
            if sent is None:  # the runner has gone, and what it said before that is still to be read
                self._outbox.clear()
                self._unsent = memoryview(b"")
            elif sent == 0:
                return
            else:
                self._unsent = self._unsent[sent:]
