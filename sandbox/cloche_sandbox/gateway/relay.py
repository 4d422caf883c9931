"""Connections that arrive over the channel, from an engine that cannot hand us its listening socket."""

import queue
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from cloche_runner.shared.frames import RELAY_WINDOW, FrameError
from cloche_sandbox.channel.messages import RelayClose, RelayCredit, RelayData, RelayOpen
from cloche_sandbox.channel.session import Handlers
from cloche_sandbox.channel.wire import Wire


class _Stream:
    """Neither side sends more than a window ahead of what the other has passed on."""

    def __init__(self, number: int, wire: Wire, end: socket.socket) -> None:
        self.number, self.wire, self.end = number, wire, end
        self.inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.received = self.passed = 0
        self.credit, self.closed = RELAY_WINDOW, False
        self.changed = threading.Condition()

    def deliver(self) -> None:
        upward = threading.Thread(target=self._send_back, daemon=True)
        upward.start()
        while (data := self.inbox.get()) is not None:
            with suppress(OSError):
                self.end.sendall(data) if data else self.end.shutdown(socket.SHUT_WR)
            self.passed += len(data)
            self.wire.send("credit", stream=self.number, size=len(data))
        with suppress(OSError):
            self.end.shutdown(socket.SHUT_RDWR)
        upward.join()
        self.end.close()

    def _send_back(self) -> None:
        with suppress(OSError):
            while not self.closed and (data := self.end.recv(RELAY_WINDOW // 4)):
                self.wire.send("relay", data, stream=self.number)
                with self.changed:
                    self.credit -= len(data)
                    self.changed.wait_for(lambda: self.credit > 0 or self.closed)
        self.wire.send("relay", stream=self.number)

    def allow(self, size: int, *, close: bool = False) -> None:
        with self.changed:
            self.credit, self.closed = min(self.credit + size, RELAY_WINDOW), self.closed or close
            self.changed.notify()
        if close:
            self.inbox.put(None)


class Relay:
    def __init__(self, wire: Wire, serve: Callable[[socket.socket], None], most: int) -> None:
        self.wire, self.serve, self.most = wire, serve, most
        self.streams: dict[int, _Stream] = {}

    def add_handlers(self, handlers: Handlers) -> None:
        handlers.on(RelayOpen, self._open)
        handlers.on(RelayData, self._take)
        handlers.on(RelayCredit, lambda message: self._stream(message.stream).allow(message.size))
        handlers.on(RelayClose, self._close_one)

    def close(self) -> None:
        while self.streams:
            self.streams.popitem()[1].allow(0, close=True)

    def _stream(self, number: int) -> _Stream:
        if number not in self.streams:
            raise FrameError("a connection's frames out of order")
        return self.streams[number]

    def _open(self, message: RelayOpen) -> None:
        if message.stream in self.streams or len(self.streams) >= self.most:
            raise FrameError("a connection's frames out of order")
        ours, theirs = socket.socketpair()
        stream = self.streams[message.stream] = _Stream(message.stream, self.wire, ours)
        threading.Thread(target=stream.deliver, daemon=True).start()
        self.serve(theirs)

    def _take(self, message: RelayData) -> None:
        stream = self._stream(message.stream)
        stream.received += len(message.body)
        if stream.received - stream.passed > 2 * RELAY_WINDOW:
            raise FrameError("more of a connection than it was allowed to")
        stream.inbox.put(message.body)

    def _close_one(self, message: RelayClose) -> None:
        self._stream(message.stream).allow(0, close=True)
        del self.streams[message.stream]
