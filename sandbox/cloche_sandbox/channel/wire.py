"""The host's end of the channel. The runner shares a container with hostile code, so every frame is checked."""

import math
import os
import select
import socket
import ssl
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Literal, NotRequired, get_args, get_origin

from cloche_runner.shared.frames import FrameError, FrameReader, Message, pack
from cloche_runner.shared.messages import FROM_RUNNER
from cloche_runner.shared.text import tail
from cloche_sandbox.core.stop import Bell

_ENGINE_HEADER = struct.Struct(">BxxxI")  # the engine interleaves stdout (1) and stderr (2)
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Closed(Exception):
    """The runner has gone."""


def _test(kind: Any) -> Callable[[Any], bool]:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is NotRequired:
        return _test(arguments[0])
    if origin is Literal:
        return lambda value: isinstance(value, str) and value in arguments
    if origin is list:
        member = _test(arguments[0])
        return lambda value: isinstance(value, list) and all(map(member, value))
    if origin is dict:
        member = _test(arguments[1])
        return lambda value: isinstance(value, dict) and all(map(member, value.values()))
    if kind in (int, float):
        return lambda value: type(value) in (int, kind) and abs(value) < 1 << 64 and math.isfinite(value)
    return lambda value: type(value) is kind


@cache
def _shape(kind: str) -> tuple[frozenset[str], dict[str, Callable[[Any], bool]]]:
    shape: Any = FROM_RUNNER[kind]
    return shape.__required_keys__, {name: _test(field) for name, field in shape.__annotations__.items()}


def check(message: Message) -> None:
    if message["kind"] not in FROM_RUNNER:
        raise FrameError(f"a frame of unknown kind {message['kind'][:40]!r}")
    required, tests = _shape(message["kind"])
    if not required <= message.keys() or not all(name in tests and tests[name](message[name]) for name in message):
        raise FrameError(f"a malformed '{message['kind']}' frame")


class Wire:
    """Never blocks on a write: the runner does, and both at once would be a deadlock."""

    def __init__(self, stdio: socket.socket, bell: Bell) -> None:
        stdio.setblocking(False)
        self.stdio, self.bell = stdio, bell
        self.stderr = b""
        self._owner = threading.get_ident()
        self._frames = FrameReader()
        self._outbox: deque[Iterator[bytes]] = deque()
        self._sending = memoryview(b"")
        self._header = b""
        self._stream = self._left = 0

    def send(self, kind: str, body: bytes = b"", /, **fields: Any) -> None:
        self.stream(iter([pack({"kind": kind, **fields}, body)]))

    def stream(self, frames: Iterator[bytes]) -> None:
        self._outbox.append(frames)
        if threading.get_ident() != self._owner:
            self.bell.ring()

    def exchange(self, seconds: float) -> Iterator[tuple[Message, bytes]]:
        """Send what can be sent, and yield what arrives within the time."""
        self._flush()
        poll = select.poll()
        poll.register(self.stdio, select.POLLIN | (select.POLLOUT if self._sending else 0))
        poll.register(self.bell.heard, select.POLLIN)
        if self.bell.heard.fileno() in dict(poll.poll(max(seconds, 0) * 1000)):
            os.read(self.bell.heard.fileno(), 4096)
        try:
            data = self.stdio.recv(1 << 20)
        except _NOT_YET:
            return
        except OSError:
            data = b""
        if not data:
            raise Closed
        for message, body in self._frames.feed(self._stdout(data)):
            check(message)
            yield message, body

    def _flush(self) -> None:
        while self._sending or self._outbox:
            if not self._sending:
                if (frame := next(self._outbox[0], None)) is None:
                    self._outbox.popleft()
                    continue
                self._sending = memoryview(frame)
            try:
                self._sending = self._sending[self.stdio.send(self._sending) :]
            except _NOT_YET:
                return
            except OSError:  # what the runner said before it went is still to be read
                self._outbox.clear()
                self._sending = memoryview(b"")

    def _stdout(self, data: bytes) -> bytes:
        pieces, rest = [], memoryview(data)
        while rest:
            if not self._left:
                needed = _ENGINE_HEADER.size - len(self._header)
                self._header, rest = self._header + rest[:needed], rest[needed:]
                if len(self._header) == _ENGINE_HEADER.size:
                    (self._stream, self._left), self._header = _ENGINE_HEADER.unpack(self._header), b""
                continue
            piece, rest = rest[: self._left], rest[self._left :]
            self._left -= len(piece)
            if self._stream == 1:
                pieces.append(piece)
            else:
                self.stderr = tail(self.stderr + piece, 2000)
        return b"".join(pieces)
