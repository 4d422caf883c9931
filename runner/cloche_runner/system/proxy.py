"""The proxy port on the container's loopback. What arrives there goes to the host's gateway, or is refused."""

from __future__ import annotations

import _socket  # the socket module takes 3 ms more to import
import os
import struct

from cloche_runner.shared.frames import MAX_CONNECTIONS, PROXY_PORT, RELAY_WINDOW
from cloche_runner.system import channel, event_loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from cloche_runner.shared.frames import Message

_TEXT = b"cloche: the policy allows no host. The run's last lines name the flag that would.\n"
_REFUSAL = b"HTTP/1.1 403 Refused by Cloche\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(_TEXT), _TEXT)
_streams: dict[int, _Stream] = {}


def listen(way: str) -> None:
    """`way` is empty, `relay`, or the path of a socket on which the host takes the listener itself."""
    listener: Any = _socket.socket()
    listener.bind(("127.0.0.1", PROXY_PORT))
    listener.listen(MAX_CONNECTIONS)
    if way.startswith("/"):
        door = _socket.socket(_socket.AF_UNIX)
        door.connect(way)
        door.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener.fileno()))])
        os.unlink(way)
        return
    listener.setblocking(False)
    take: Callable[[Any], object] = _Stream if way else _refuse
    channel.handlers.update(relay=_from_host, credit=_from_host)

    def accept() -> None:
        try:
            connection = _socket.socket(fileno=listener._accept()[0])
        except OSError:
            return
        connection.setblocking(False)
        if len(_streams) < MAX_CONNECTIONS:
            take(connection)

    event_loop.watch(listener.fileno(), event_loop.READ, accept)


def _from_host(message: Message, body: bytes) -> None:
    if stream := _streams.get(message["stream"]):  # it may have closed while this was on its way
        if message["kind"] == "relay":
            stream.received(body)
        else:
            stream.allow(message["size"])


def _refuse(connection: Any) -> None:
    answered = False

    def read() -> None:
        nonlocal answered
        try:
            if (data := connection.recv(65536)) and not answered:
                answered = True
                channel.send("refused", data[:400])
                connection.send(_REFUSAL)
                connection.shutdown(_socket.SHUT_WR)
        except OSError:
            data = b""
        if not data:
            event_loop.watch(connection.fileno(), event_loop.READ, None)
            connection.close()

    event_loop.watch(connection.fileno(), event_loop.READ, read)


class _Stream:
    """One connection, carried over the channel. An empty frame ends a direction."""

    count = 0

    def __init__(self, connection: Any) -> None:
        _Stream.count += 1
        self.number, self.connection, self.fd = _Stream.count, connection, connection.fileno()
        self.credit, self.outgoing = RELAY_WINDOW, bytearray()
        self.read_all = self.received_all = False
        connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        _streams[self.number] = self
        channel.send("open", stream=self.number)
        self._watch()

    def _watch(self, *, broken: bool = False) -> None:
        done = broken or (self.read_all and self.received_all and not self.outgoing)
        event_loop.watch(
            self.fd, event_loop.READ, self._read if self.credit > 0 and not (done or self.read_all) else None
        )
        event_loop.watch(self.fd, event_loop.WRITE, self._write if self.outgoing and not done else None)
        if done:
            del _streams[self.number]
            self.connection.close()
            channel.send("close", stream=self.number)

    def _read(self) -> None:
        try:
            data = self.connection.recv(RELAY_WINDOW // 4)
        except OSError as error:
            self._watch(broken=not isinstance(error, BlockingIOError))
            return
        self.credit -= len(data)
        self.read_all = not data
        channel.send("relay", data, stream=self.number)
        self._watch()

    def _write(self) -> None:
        try:
            if self.outgoing:
                sent = self.connection.send(self.outgoing)
                del self.outgoing[:sent]
                channel.send("credit", stream=self.number, size=sent)
            if self.received_all and not self.outgoing:
                self.connection.shutdown(_socket.SHUT_WR)
        except OSError as error:
            self._watch(broken=not isinstance(error, BlockingIOError))
            return
        self._watch()

    def received(self, data: bytes) -> None:
        self.outgoing += data
        self.received_all = not data
        self._write()

    def allow(self, size: int) -> None:
        self.credit += size
        self._watch()
