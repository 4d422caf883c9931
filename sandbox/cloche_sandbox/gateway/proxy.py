"""Decides on each connection and request from the container."""

import re
import select
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

import h11

from cloche_policy.hosts import LOOPBACK_NAME, Rule, Target, bracketed, parse_target
from cloche_policy.network import Access
from cloche_policy.retry import TRANSIENT_STATUSES, retry_after
from cloche_sandbox.core.masking import Masker
from cloche_sandbox.gateway import exchange, reads, tls, tunnel
from cloche_sandbox.gateway.auditor import Asked, Auditor
from cloche_sandbox.gateway.dial import Dialler
from cloche_sandbox.gateway.peer import READ_SIZE, ClientGone, Peer, Refusal

IDLE_SECONDS = 600
LINGER_SECONDS = 1
Broker = Callable[[Peer, h11.Request, exchange.Upstream, Asked], None]


def parsed(text: bytes, default_port: int | None) -> Target:
    try:
        return parse_target(text.decode("latin-1"), default_port)
    except ValueError as error:
        raise Refusal(str(error)) from None


def host_header(target: Target, *, secure: bool) -> bytes:
    return (bracketed(target.host) if target.port == (443 if secure else 80) else str(target)).encode()


class Proxy:
    def __init__(
        self,
        access: Access,
        dialler: Dialler,
        auditor: Auditor,
        authority: tls.Authority,
        masker: Masker,
        broker: Broker | None,
    ) -> None:
        self.access, self.dialler, self.auditor, self.authority, self.masker = (
            access,
            dialler,
            auditor,
            authority,
            masker,
        )
        self.broker = broker  # answers the requests that are made of the proxy's own address

    def serve(self, connection: socket.socket, inside: Target | None = None) -> None:
        """`inside` is the target of the CONNECT that this connection runs within."""
        client = Peer(connection, serving=True)
        with closing(connection), closing(exchange.Upstream()) as upstream:
            while self._one(client, upstream, inside) and client.next_cycle():
                continue

    def _one(self, client: Peer, upstream: exchange.Upstream, inside: Target | None) -> bool:
        asked = Asked()
        try:
            client.socket.settimeout(IDLE_SECONDS)
            if not isinstance(request := client.next(), h11.Request):
                return False
            client.socket.settimeout(None)
            asked.method = request.method.decode()[:20]
            if request.method == b"CONNECT" and not inside:
                self._connect(client, request, asked)
                return False
            if request.target.startswith(b"/") and not inside and self.broker:
                self.broker(client, request, upstream, asked)
            else:
                self._forward(client, request, upstream, inside, asked)
            return True
        except Refusal as refusal:
            status, reason = 403, str(refusal)
            self.auditor.refused(asked, reason)
        except h11.RemoteProtocolError as error:
            reason = f"a malformed message ({error})"[:200]
            if asked.method:
                status = 502
                self.auditor.failed(asked, reason)
            else:
                status = 400
                self.auditor.refused(asked, reason)
        except Exception as error:
            if not asked.method or isinstance(error, ClientGone):
                return False
            status, reason = 502, f"{asked.host or 'the request'}: {getattr(error, 'strerror', None) or error}"
            is_permanent = isinstance(error, ssl.SSLCertVerificationError) or not isinstance(error, OSError)
            self.auditor.failed(asked, reason, is_permanent=is_permanent)
        with suppress(OSError, h11.ProtocolError):
            client.refuse(status, self.masker.text(reason), asked.method.encode())
            _linger(client.socket)
        return False

    def _rule(self, target: Target, asked: Asked) -> Rule:
        asked.host = str(target)
        if not (rule := self.access.rule_for(target)):
            raise Refusal(self.access.refusal(target))
        return rule

    def _connect(self, client: Peer, request: h11.Request, asked: Asked) -> None:
        target = parsed(request.target, None)
        rule, connection = self._rule(target, asked), client.socket
        if any(client.body()) or client.http.trailing_data[0]:
            raise Refusal(f"a client sent data before the tunnel to {target} was open")
        established = h11.Response(status_code=200, headers=[], reason=b"OK")
        if rule.read_only or self.access.headers_for(target):
            client.send(established)
            if connection.recv(1, socket.MSG_PEEK) == tls.HANDSHAKE:
                connection = self._end_tls(connection, target)
            self.serve(connection, target)
            return
        with closing(self.dialler.open(target, rule, tls=False)) as server:
            client.send(established)
            poll = select.poll()
            for end in (connection, server):
                poll.register(end, select.POLLIN)
            # Some protocols, such as ssh, begin with the server. They name no host, so there is none to check.
            if target.port == 443 or connection.fileno() in dict(poll.poll()):
                if not (first := connection.recv(16, socket.MSG_PEEK)):
                    return
                if first[:1] == tls.HANDSHAKE or target.port == 443:
                    more = partial(connection.recv, READ_SIZE)
                    server.sendall(tls.read_hello(more(), more, target))
                elif target.port == 80 or re.match(rb"\s*[A-Z]{1,10}(?: [/*h]|\Z| \Z)", first):
                    server.close()
                    self.serve(connection, target)
                    return
            self.auditor.tunnelled(asked)
            tunnel.join(connection, server)

    def _end_tls(self, connection: socket.socket, target: Target) -> socket.socket:
        """The name is read from a copy of the hello, so that one certificate can serve every connection to a host."""
        seen = 0

        def peek() -> bytes:
            nonlocal seen
            data = connection.recv(seen + 1, socket.MSG_PEEK | socket.MSG_WAITALL) and connection.recv(
                READ_SIZE, socket.MSG_PEEK
            )
            data, seen = data[seen:], len(data)
            return data

        tls.read_hello(peek(), peek, target)
        return self.authority.context_for(target.host).wrap_socket(connection, server_side=True)

    def _forward(
        self, client: Peer, request: h11.Request, upstream: exchange.Upstream, inside: Target | None, asked: Asked
    ) -> None:
        secure = isinstance(client.socket, ssl.SSLSocket)
        target, path = inside, request.target
        if absolute := re.fullmatch(rb"(?i)(https?)://([^/?#]*)([^#]*)", request.target):
            secure = secure if inside else absolute[1].lower() == b"https"
            target, path = parsed(absolute[2], 443 if secure else 80), b"/" + absolute[3].removeprefix(b"/")
        if not target or not path.startswith(b"/"):
            raise Refusal("this is a proxy, and the request named no host")
        asked.path = path.decode("latin-1")[:500]
        rule = self._rule(target, asked)
        named = dict(request.headers).get(b"host")
        if (inside and target != inside) or (named is not None and parsed(named, target.port) != target):
            raise Refusal(f"a request on a connection to {inside or target} named another host")
        exchange.check_framing(request)
        if reads.may_be_graphql(request, path.decode("latin-1")):
            exchange.let_body_come(client)
        checked = reads.check(request, path.decode("latin-1"), client.body())
        if not checked.is_read:
            if rule.read_only:
                stopped = f"{target} is read-only, which stops {asked.method} {asked.path[:60]}"
                raise Refusal(f"{stopped}. To allow that, remove `access: read` from its rule")
            self.auditor.will_write(f"{asked.method} to {target}")
        headers = [
            (b"Host", host_header(target, secure=secure)),
            *exchange.passed_on(request.headers.raw_items(), b"host"),
        ]
        # A secret goes out in the clear only to this machine itself.
        if added := self.access.headers_for(target) if secure or target.host == LOOPBACK_NAME else {}:
            headers = exchange.with_secrets(headers, added)
        scheme = "https" if secure else "http"
        server = upstream.to((target, secure), lambda: self.dialler.open(target, rule, tls=secure, scheme=scheme))
        response = exchange.ask(
            client, server, h11.Request(method=request.method, target=path, headers=headers), checked.body
        )
        self.auditor.answered(asked, response.status_code, _asked_wait(response))
        # Also without a secret in this request: a host that was once sent one could give it back later.
        exchange.answer(client, server, response, self.masker if self.access.headers_for(target) else None)


def _asked_wait(response: h11.Response) -> float:
    headers = {name: value.decode("latin-1") for name, value in response.headers}
    if response.status_code not in TRANSIENT_STATUSES or b"retry-after" not in headers:
        return 0
    return retry_after(headers[b"retry-after"], headers.get(b"date", ""), time.time())


def _linger(connection: socket.socket) -> None:
    """Closing with input unread would reset the connection before the client has read why."""
    connection.settimeout(LINGER_SECONDS)
    connection.shutdown(socket.SHUT_WR)
    all(connection.recv(READ_SIZE) for _ in range(64))
