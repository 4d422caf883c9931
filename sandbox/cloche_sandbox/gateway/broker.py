"""The model API, as an agent step sees it: inference only, counted, and with the key added here."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import h11

from cloche_policy.hosts import Rule
from cloche_sandbox.core.masking import Masker
from cloche_sandbox.gateway import exchange
from cloche_sandbox.gateway.auditor import Asked, Auditor
from cloche_sandbox.gateway.dial import Dialler
from cloche_sandbox.gateway.model_access import ModelAccess
from cloche_sandbox.gateway.peer import Peer, Refusal
from cloche_sandbox.gateway.proxy import host_header

MAX_REQUEST = 64 << 20
# A shorter key is one of the words that local servers ask for, such as `ollama`, which a model may well write.
MIN_UNGUESSABLE_KEY = 20
# Tools that the CLI carries out. Any other kind runs at the provider, beyond the network policy.
_LOCAL_TOOLS = (None, "custom", "function", "namespace", "local_shell", "apply_patch")
_HOSTED_KEYS = ("mcp_servers", "container", "web_search_options", "plugins")
_OPAQUE = ("input_schema", "parameters", "schema", "format")


def _hosted(body: dict[str, Any]) -> Iterator[str]:
    """What in a request would have the provider fetch or run something."""
    yield from (key for key in _HOSTED_KEYS if body.get(key))
    yield from (
        ["a model that searches"] if "search" in str(body.get("model")) or ":online" in str(body.get("model")) else []
    )
    pending: list[Any] = [body]
    while pending:
        if isinstance(item := pending.pop(), list):
            pending += item
        elif isinstance(item, dict) and item.get("type") != "tool_use":
            for tool in item["tools"] if isinstance(item.get("tools"), list) else ():
                kind = tool.get("type") if isinstance(tool, dict) else "unknown"
                if kind not in _LOCAL_TOOLS and not (kind == "tool_search" and tool.get("execution") == "client"):
                    yield f"the tool {str(kind)[:60]}"
            addresses = (item.get(key) for key in ("url", "image_url", "file_url"))
            if any(isinstance(address, str) and not address.startswith("data:") for address in addresses):
                yield "an input given by URL"
            pending += [value for key, value in item.items() if key not in _OPAQUE and isinstance(value, dict | list)]


def checked(client: Peer) -> bytes:
    """The request's body, written afresh so that the provider reads what was checked."""
    data = bytearray()
    for piece in client.body():
        data += piece
        if len(data) > MAX_REQUEST:
            raise Refusal(f"a model request was over {MAX_REQUEST} bytes")
    try:
        body = json.loads(data)
        hosted = next(_hosted(body), "")
    except (ValueError, RecursionError, AttributeError):
        raise Refusal("a model request was not a JSON object") from None
    if hosted:
        raise Refusal(f"a model request asked for {hosted}, which would run at the provider, outside the policy")
    return json.dumps(body).encode()


class _ModelAnswer(Masker):
    """Masks the key in an answer's headers, and never changes its body, which the agent may write to a file."""

    def __init__(self, key: str, *, is_secret: bool) -> None:
        super().__init__({"key": key})
        self._is_secret = is_secret

    def stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """The body as it is. It is broken off before a key that the container does not know."""
        if not self._is_secret:
            yield from pieces
            return
        held = b""
        for piece in pieces:
            data = held + piece
            ready, held = self.piece(held, piece)
            if ready + held != data:
                raise Refusal("the model's answer held the API key, so it was withheld")
            yield ready
        if self.data(held) != held:
            raise Refusal("the model's answer held the API key, so it was withheld")
        yield held


class Broker:
    """Answers the requests that are made of the proxy's own address."""

    def __init__(self, access: ModelAccess, dialler: Dialler, auditor: Auditor) -> None:
        self.access = access
        self.endpoint = access.endpoint
        self.dialler = dialler
        self.auditor = auditor

    def _guard_for(self, response: h11.Response, request_body: bytes) -> Masker:
        """A provider's error may quote the key, and is only ever shown."""
        key = self.endpoint.key
        if response.status_code >= 300:
            return Masker({"key": key})
        return _ModelAnswer(key, is_secret=len(key) >= MIN_UNGUESSABLE_KEY and key.encode() not in request_body)

    def __call__(self, client: Peer, request: h11.Request, upstream: exchange.Upstream, asked: Asked) -> None:
        target, secure, base, paths, key = self.endpoint
        path, _, query = request.target.decode("latin-1").partition("?")
        asked.host = str(target)
        asked.path = path[:200]
        asked.is_for_model = True
        offered = {
            name.decode(): value.decode("latin-1")
            for name, value in request.headers
            if name in (b"x-api-key", b"authorization")
        }
        added = {
            name: value.replace(token, key)
            for name, value in offered.items()
            if self.access.accepts(token := value.rpartition(" ")[2]) and value in (token, f"Bearer {token}")
        }
        if not added:
            asked.is_probe = request.method != b"POST"  # the CLIs probe their endpoint without a key
            raise Refusal("only an agent step may use the model API, and only while it runs")
        if request.method != b"POST" or path not in [f"/v1{each}" for each in paths] or query not in ("", "beta=true"):
            asked.is_probe = request.method != b"POST"
            raise Refusal(f"{asked.method} {path[:60]} is not one of the model API's inference paths")
        exchange.check_framing(request)
        exchange.let_body_come(client)
        body = checked(client)
        if reason := self.access.count_request():
            raise Refusal(reason)
        dropped = (
            b"host",
            b"x-api-key",
            b"api-key",
            b"authorization",
            b"cookie",
            b"content-length",
            b"transfer-encoding",
        )
        headers = [(b"Host", host_header(target, secure=secure)), (b"Content-Length", b"%d" % len(body))]
        headers += exchange.passed_on(request.headers.raw_items(), *dropped)
        headers = exchange.with_secrets(headers, added if key else {})
        rule = Rule(target.host, (target.port,), private=True)  # the operator named it
        server = upstream.to(self.endpoint, lambda: self.dialler.open(target, rule, tls=secure))
        sent = h11.Request(
            method="POST", target=base + path.removeprefix("/v1") + f"?{query}" * bool(query), headers=headers
        )
        response = exchange.ask(client, server, sent, [body])
        self.auditor.answered(asked, response.status_code)
        exchange.answer(client, server, response, self._guard_for(response, body))
