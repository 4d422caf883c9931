"""Passes one request to a server, and its answer back."""

import select
import socket
from collections.abc import Callable, Iterable, Mapping

import h11

from cloche_sandbox.core.masking import Masker
from cloche_sandbox.gateway.peer import Peer, Refusal

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te", b"trailer", b"expect")


def check_framing(request: h11.Request) -> None:
    """What two parsers could read differently."""
    names = {name for name, _ in request.headers}
    if {b"content-length", b"transfer-encoding"} <= names:
        raise Refusal("a request had both Content-Length and Transfer-Encoding")
    if b"websocket" in dict(request.headers).get(b"upgrade", b"").lower() or request.method in (b"TRACE", b"CONNECT"):
        raise Refusal("WebSockets, TRACE and CONNECT do not pass where the gateway reads the requests")


def passed_on(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in (*_HOP_BY_HOP, b"upgrade", *dropped)]


def with_secrets(headers: Headers, added: Mapping[str, str]) -> Headers:
    """Whole and uncompressed answers only, or a secret that the server echoes could not be found in them."""
    own = [(name.encode(), value.encode()) for name, value in {**added, "Accept-Encoding": "identity"}.items()]
    return passed_on(headers, b"range", b"if-range", *(name.lower() for name, _ in own)) + own


class Upstream:
    """The connection to the server, kept while a client goes on asking the same one."""

    def __init__(self) -> None:
        self._key: object = None
        self._peer: Peer | None = None

    def to(self, key: object, dial: Callable[[], socket.socket]) -> Peer:
        if self._peer:
            (poll := select.poll()).register(self._peer.socket, select.POLLIN)
            if key == self._key and self._peer.next_cycle() and not poll.poll(0):  # readable now means closed
                return self._peer
            self.close()
        self._key, self._peer = key, Peer(dial(), serving=False)
        return self._peer

    def close(self) -> None:
        if self._peer:
            self._peer.socket.close()
        self._peer = None


def let_body_come(client: Peer) -> None:
    if client.http.they_are_waiting_for_100_continue:
        client.send(h11.InformationalResponse(status_code=100, headers=[]))


def ask(client: Peer, server: Peer, request: h11.Request, body: Iterable[bytes]) -> h11.Response:
    let_body_come(client)
    try:
        server.send(request)
        for data in body:
            server.send(h11.Data(data=data))
        server.send(h11.EndOfMessage())
    except (BrokenPipeError, ConnectionResetError):
        pass  # it may have answered without waiting for the rest
    return server.response()


def answer(client: Peer, server: Peer, response: h11.Response, masker: Masker | None) -> None:
    headers = passed_on(response.headers.raw_items(), b"transfer-encoding", b"alt-svc")
    if b"transfer-encoding" in dict(response.headers):
        headers = passed_on(headers, b"content-length")
    reason = response.reason
    if masker:
        if any(name == b"content-encoding" and value != b"identity" for name, value in response.headers):
            raise Refusal("a server that was sent a credential compressed its answer, which could hide that secret")
        headers = [(masker.data(name), masker.data(value)) for name, value in passed_on(headers, b"content-length")]
        reason = masker.data(reason)
    client.send(h11.Response(status_code=response.status_code, headers=headers, reason=reason))
    for data in masker.stream(server.body()) if masker else server.body():
        client.send(h11.Data(data=data))
    client.send(h11.EndOfMessage())
