"""One side of an HTTP/1.1 connection. All parsing is h11's, and what is passed on is written afresh."""

import socket
from collections.abc import Iterator
from typing import Any

import h11

from cloche_policy.retry import TRANSIENT_STATUSES

READ_SIZE = 1 << 18


class Refusal(Exception):
    """The policy does not allow it. The message says what would."""


class ClientGone(ConnectionError):
    """The step hung up, as `curl -f` does on an error. That says nothing about the server."""


class Peer:
    def __init__(self, connection: socket.socket, *, serving: bool) -> None:
        self.socket = connection
        self.http = h11.Connection(h11.SERVER if serving else h11.CLIENT)
        self.read_size = READ_SIZE

    def next(self) -> Any:
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                self.http.receive_data(self.socket.recv(self.read_size))
        except h11.RemoteProtocolError:
            _, has_closed = self.http.trailing_data
            if not has_closed:
                raise
            # To h11, an early end is one more breach of the protocol.
            if self.http.our_role is h11.SERVER:
                raise ConnectionError("the step closed the connection before its request was complete") from None
            raise ConnectionError("the server closed the connection before its answer was complete") from None
        return event

    def body(self) -> Iterator[bytes]:
        while isinstance(event := self.next(), h11.Data):
            yield event.data
        if not isinstance(event, h11.EndOfMessage):
            raise ConnectionError("the message was cut short")

    def send(self, *events: Any) -> None:
        try:
            self.socket.sendall(b"".join(self.http.send(event) or b"" for event in events))
        except OSError:
            if self.http.our_role is h11.SERVER:
                raise ClientGone from None
            raise

    def response(self) -> h11.Response:
        while isinstance(event := self.next(), h11.InformationalResponse):
            continue
        if not isinstance(event, h11.Response):
            raise ConnectionError("the server closed the connection")
        return event

    def refuse(self, status: int, reason: str, method: bytes = b"") -> None:
        if self.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            text = f"cloche: {reason}\n".encode(errors="replace")
            headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(text))), ("Connection", "close")]
            head = h11.Response(status_code=status, headers=headers, reason=b"Refused by Cloche" * (status == 403))
            self.send(head, h11.Data(data=b"" if method == b"HEAD" else text), h11.EndOfMessage())

    def next_cycle(self) -> bool:
        """Whether the connection can take another request."""
        if reusable := self.http.our_state is self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return reusable

    def connect_through(self, target: str, headers: list[tuple[str, str]]) -> None:
        self.read_size = 1  # what follows the answer belongs to the tunnel
        self.send(h11.Request(method="CONNECT", target=target, headers=headers), h11.EndOfMessage())
        if (status := self.response().status_code) in TRANSIENT_STATUSES:
            raise ConnectionError(f"your proxy answered {status}")
        if status // 100 != 2:
            raise Refusal(f"your own proxy ($HTTPS_PROXY) answered {status} for {target}")
