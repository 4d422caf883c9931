"""Checks the name that a TLS client asks for, and answers to it with the run's own certificate authority."""

import socket
import ssl
import threading
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from cloche_policy.hosts import Target, address_of
from cloche_sandbox.gateway.peer import READ_SIZE, Refusal

if TYPE_CHECKING:
    import trustme

HANDSHAKE = b"\x16"  # the first byte of a TLS connection
MAX_HELLO = 1 << 16


def take_hello(connection: socket.socket, target: Target) -> bytes:
    """Reads the client's hello, and returns it to be sent on. Refuses one that names another host than the target."""
    return _checked_hello(lambda: connection.recv(READ_SIZE), target)


def peek_at_hello(connection: socket.socket, target: Target) -> None:
    """Refuses a hello that names another host than the target, and leaves it unread for the real handshake.

    The name is read from a copy, so that one certificate can serve every connection to a host.
    """
    seen = 0

    def peek_further() -> bytes:
        nonlocal seen
        # A peek starts at the first byte each time, so this one waits until there is a new byte.
        if not connection.recv(seen + 1, socket.MSG_PEEK | socket.MSG_WAITALL):
            return b""
        everything = connection.recv(READ_SIZE, socket.MSG_PEEK)
        new = everything[seen:]
        seen = len(everything)
        return new

    _checked_hello(peek_further, target)


def _checked_hello(read: Callable[[], bytes], target: Target) -> bytes:
    """Feeds the hello to OpenSSL until that has found the name in it, and returns all that was read."""
    names: list[str | None] = []

    def on_name(_connection: object, name: str | None, _context: object) -> int:
        names.append(name)
        return ssl.ALERT_DESCRIPTION_ACCESS_DENIED  # nothing more is wanted of this handshake

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = on_name
    incoming = ssl.MemoryBIO()
    handshake = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    hello = b""
    while data := read():
        hello += data
        if len(hello) > MAX_HELLO:
            break
        incoming.write(data)
        if not _wants_more(handshake):
            break
    if not names:
        raise Refusal(f"a connection to {target} did not begin as TLS does")
    _check_name(names[0], target)
    return hello


def _wants_more(handshake: ssl.SSLObject) -> bool:
    try:
        handshake.do_handshake()
    except ssl.SSLWantReadError:
        return True
    except ssl.SSLError:
        pass  # it has found the name, or this is not TLS
    return False


def _check_name(name: str | None, target: Target) -> None:
    if name is None and address_of(target.host):  # clients send no name for an address
        return
    if name and name.lower().removesuffix(".") == target.host:
        return
    shown = (name or "of no host")[:80]
    raise Refusal(f"a connection to {target} asked for the TLS name {shown!r}, which must be the same")


class Authority:
    """Issues certificates for the hosts whose requests the gateway reads. Its key exists only in this process."""

    def __init__(self) -> None:
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    @cached_property
    def _ca(self) -> "trustme.CA":
        import trustme

        return trustme.CA(organization_name="Cloche", organization_unit_name="One run")

    def certificate(self) -> str:
        """Returns the authority's own certificate as PEM, for steps to trust."""
        return self._ca.cert_pem.bytes().decode()

    def context_for(self, host: str) -> ssl.SSLContext:
        """Returns a server's context with a certificate for the host."""
        with self._lock:
            if host not in self._contexts:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.set_alpn_protocols(["http/1.1"])
                self._ca.issue_cert(host).configure_cert(context)
                self._contexts[host] = context
            return self._contexts[host]
