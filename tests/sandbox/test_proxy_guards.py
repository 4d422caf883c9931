"""Single requests through the gateway. Its dialler is a stand-in that reaches only the test's own server."""

import socket
from types import SimpleNamespace

import pytest

from cloche_policy.hosts import parse_rules
from cloche_policy.network import Access, Injection
from cloche_sandbox.core.masking import Masker
from cloche_sandbox.gateway.proxy import Proxy
from tests.support.servers import Web, background

SECRET = "made-up-secret-4f1c"
RULES = [*parse_rules("example.test"), *parse_rules("host.docker.internal:80")]


@pytest.fixture
def web():
    with Web(lambda _: (200, {}, b"hello")) as server:
        yield server


def ask(web, method, url, *headers, body=""):
    """Returns the gateway's whole answer."""
    access = Access(RULES, [], [Injection(rule, "X-Key", SECRET) for rule in RULES])
    dialler = SimpleNamespace(open=lambda *_, **__: socket.create_connection(("127.0.0.1", web.port)))
    auditor = SimpleNamespace(**dict.fromkeys(("answered", "refused", "failed", "will_write"), lambda *_, **__: None))
    head = [f"{method} {url} HTTP/1.1", f"Host: {url.split('/')[2]}", "Connection: close", *headers]
    client, served = socket.socketpair()
    background(Proxy(access, dialler, auditor, None, Masker({"KEY": SECRET}), None).serve, served)
    with client, client.makefile("rb") as answer:
        client.settimeout(60)
        client.sendall("\r\n".join([*head, "", body]).encode())
        return answer.read().decode()


@pytest.mark.parametrize(
    ("url", "sent"),
    [("http://example.test/", None), ("https://example.test/", SECRET), ("http://host.docker.internal/", SECRET)],
)
def test_a_credential_goes_in_the_clear_only_to_this_machine(web, url, sent):
    assert ask(web, "GET", url).startswith("HTTP/1.1 200")
    assert [seen.headers.get("x-key") for seen in web.seen] == [sent]


def test_a_request_with_two_lengths_reaches_no_server(web):
    chunked, body = "Transfer-Encoding: chunked", "2\r\nhi\r\n0\r\n\r\n"
    answer = ask(web, "POST", "http://example.test/both", chunked, "Content-Length: 3", body=body)
    assert answer.startswith("HTTP/1.1 403")
    assert "both Content-Length and Transfer-Encoding" in answer
    assert ask(web, "POST", "http://example.test/one", chunked, body=body).startswith("HTTP/1.1 200")
    assert [(seen.path, seen.body) for seen in web.seen] == [("/one", b"hi")]
