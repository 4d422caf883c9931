"""The name that a TLS client asks for, and the run's own certificate authority."""

import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from cloche_policy.hosts import Target, address_of
from cloche_sandbox.gateway.peer import Refusal

HANDSHAKE = b"\x16"
MAX_HELLO = 1 << 16


def name_refusal(name: str | None, target: Target) -> str:
    """Clients send no name for an address."""
    if (name or "").lower().removesuffix(".") == target.host or (name is None and address_of(target.host)):
        return ""
    return f"a connection to {target} asked for the TLS name {(name or 'of no host')[:80]!r}, which must be the same"


def read_hello(first: bytes, more: Callable[[], bytes], target: Target) -> bytes:
    """All of the client's hello, once OpenSSL has read the right name in it."""
    names: list[str | None] = []

    def on_name(_connection: Any, name: str | None, _context: Any) -> int:
        names.append(name)
        return ssl.ALERT_DESCRIPTION_ACCESS_DENIED  # nothing more is wanted of this handshake

    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = on_name
    reader, hello, data = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True), b"", first
    while data and len(hello := hello + data) <= MAX_HELLO:
        incoming.write(data)
        with suppress(ssl.SSLError):
            try:
                reader.do_handshake()
            except ssl.SSLWantReadError:
                data = more()
                continue
        break
    if reason := name_refusal(names[0], target) if names else f"a connection to {target} did not begin as TLS does":
        raise Refusal(reason)
    return hello


class Authority:
    """Its key exists only in this process."""

    def __init__(self) -> None:
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    @cached_property
    def _ca(self) -> Any:
        import trustme

        return trustme.CA(organization_name="Cloche", organization_unit_name="One run")

    def certificate(self) -> str:
        return str(self._ca.cert_pem.bytes().decode())

    def context_for(self, host: str) -> ssl.SSLContext:
        with self._lock:
            if host not in self._contexts:
                context = self._contexts[host] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.set_alpn_protocols(["http/1.1"])
                self._ca.issue_cert(host).configure_cert(context)
            return self._contexts[host]
