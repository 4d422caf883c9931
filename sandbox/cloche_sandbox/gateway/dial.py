"""Opens the connection to a host that has been allowed."""

import base64
import ipaddress
import socket
import ssl
from collections.abc import Callable, Mapping
from functools import cached_property
from urllib.parse import unquote, urlsplit

from cloche_policy.hosts import LOOPBACK_NAME, OWN_LOOPBACK, Rule, Target, address_of, address_refusal
from cloche_sandbox.gateway.peer import Peer, Refusal

CONNECT_SECONDS = 30


def resolve(target: Target) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(*target, type=socket.SOCK_STREAM)]


def connect(address: str, port: int) -> socket.socket:
    connection = socket.create_connection((address, port), CONNECT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class Dialler:
    def __init__(
        self,
        rules: list[Rule],
        environ: Mapping[str, str],
        resolver: Callable[[Target], list[str]] = resolve,
        connector: Callable[[str, int], socket.socket] = connect,
    ) -> None:
        self.rules, self.environ, self.resolver, self.connector = rules, environ, resolver, connector

    @cached_property
    def _trust(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.environ.get("SSL_CERT_FILE") or None)
        context.set_alpn_protocols(["http/1.1"])
        return context

    def open(self, target: Target, rule: Rule, *, tls: bool, scheme: str = "https") -> socket.socket:
        """Raises Refusal for an address that is not allowed, and OSError for one that does not answer."""
        if target.host == LOOPBACK_NAME:
            connection = self.connector("127.0.0.1", target.port)
        elif proxy := self._proxy_for(target, scheme):
            connection = self._through(proxy, target)
        else:
            connection = self._direct(target, rule)
        if tls:
            connection = self._trust.wrap_socket(connection, server_hostname=target.host)
        connection.settimeout(None)
        return connection

    def _direct(self, target: Target, rule: Rule) -> socket.socket:
        """The name is resolved once, every answer is checked, and only those are dialled."""
        addresses = [target.host] if address_of(target.host) else self.resolver(target)
        for address in addresses:
            if reason := address_refusal(target, ipaddress.ip_address(address), rule, self.rules):
                raise Refusal(reason)
        failure = OSError(f"{target.host} has no address")
        for address in addresses:
            try:
                return self.connector(address, target.port)
            except OSError as error:
                failure = error
        raise failure

    def _proxy_for(self, target: Target, scheme: str) -> str:
        def variable(name: str) -> str:
            return self.environ.get(name) or self.environ.get(name.upper(), "")

        if target.host in OWN_LOOPBACK:
            return ""
        if not (proxy := variable(f"{scheme}_proxy") or variable("https_proxy")):
            return ""
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        return "" if proxy_bypass_environment(str(target), {"no": variable("no_proxy")}) else proxy

    def _through(self, proxy: str, target: Target) -> socket.socket:
        """By name: behind such a proxy, this machine often cannot resolve outside names at all."""
        url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme != "http" or not url.hostname:
            raise Refusal("$HTTPS_PROXY must be an http:// proxy")
        headers = [("Host", str(target))]
        if url.username:
            login = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
            headers.append(("Proxy-Authorization", f"Basic {base64.b64encode(login).decode()}"))
        connection = self.connector(url.hostname, url.port or 80)
        try:
            Peer(connection, serving=False).connect_through(str(target), headers)
        except BaseException:
            connection.close()
            raise
        return connection
