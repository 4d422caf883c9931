"""A run's agent steps, from the host's side: a token for each call, and a ruling on each tool."""

import os
import threading
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from cloche_policy import modes
from cloche_policy.hosts import parse_target
from cloche_runner.shared.agent_clis.adapters import ADAPTERS
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import Message
from cloche_sandbox.agents.grants import AgentGrant
from cloche_sandbox.channel.report import Report
from cloche_sandbox.channel.wire import Wire
from cloche_sandbox.core.caller import Confirm
from cloche_sandbox.gateway.network import PROXY_URL, Network
from cloche_sandbox.run.session import Handlers

NO_TOOLS = modes.Mode("json-follow-up", "", {"block": frozenset(modes.ALWAYS_SAFE)}, False, "")
MAX_SHOWN = 4000
ASKED_TWICE = ("Write", "Edit")  # by Claude Code, though the operator should answer once


def abridged(tool_input: str) -> str:
    """For the operator, who must know if they are asked to allow more than they see."""
    unseen = len(tool_input) - MAX_SHOWN
    return tool_input[:MAX_SHOWN] + f"... and {unseen} or more characters that are not shown" * (unseen > 0)


class Call(NamedTuple):
    key: str  # of the step
    modes: list[modes.Mode]
    allowed: set[tuple[str, str]]  # Claude Code asks twice about some calls


class Agents:
    def __init__(
        self, granted: AgentGrant, network: Network, report: Report, wire: Wire, confirm: Confirm | None
    ) -> None:
        self.granted, self.report, self.wire, self.confirm = granted, report, wire, confirm
        self.calls: dict[str, Call] = {}
        self.warned: set[tuple[str, str]] = set()
        self._asking = threading.Lock()
        self._limit_reached: Callable[[], str] = lambda: ""
        if not granted.refusal:
            self._open_endpoint(network)

    def _open_endpoint(self, network: Network) -> None:
        from cloche_sandbox.gateway.broker import Broker, Endpoint

        granted, url = self.granted, urlsplit(self.granted.url)
        try:
            target = parse_target(url.netloc, 443 if url.scheme == "https" else 80)
        except ValueError as error:
            raise ClocheError(f"The model API's address cannot be used: {error}") from None
        base = url.path.rstrip("/")
        if granted.cli == "claude" or not (base or granted.url == ADAPTERS["copilot"].URL):
            base = base.removesuffix("/v1") + "/v1"
        endpoint = Endpoint(target, url.scheme == "https", base, ADAPTERS[granted.cli].PATHS, granted.key)
        broker = Broker(network.proxy, endpoint, self.calls, network.policy.agents.max_requests)
        network.proxy.broker, self._limit_reached = broker, broker.limit_reached

    def handlers(self) -> Handlers:
        return {"agent": self._begin, "agent_done": self._end, "tool": self._tool}

    def _begin(self, message: Message, _body: bytes) -> None:
        granted = self.granted
        if granted.refusal:
            self.wire.send("answer", id=message["id"], refusal=granted.refusal)
            return
        chosen = (granted.mode, granted.step_modes.get(message["mode"]), NO_TOOLS if message["no_tools"] else None)
        active, token = [mode for mode in chosen if mode], f"cloche-step-{os.urandom(16).hex()}"
        self.calls[token] = Call(message["key"], active, set())
        self.wire.send(
            "answer",
            id=message["id"],
            cli=granted.cli,
            url=PROXY_URL,
            token=token,
            key_variable=granted.key_variable,
            model=granted.model,
            has_mode=bool(active),
            no_tools=message["no_tools"],
            guidance="\n\n".join(dict.fromkeys(mode.guidance for mode in active if mode.guidance)),
        )

    def _end(self, message: Message, _body: bytes) -> None:
        for token in [token for token, call in self.calls.items() if call.key == message["key"]]:
            del self.calls[token]
        self.wire.send("answer", id=message["id"], limit=self._limit_reached())

    def _tool(self, message: Message, _body: bytes) -> None:
        call, tool = self.calls.get(message["token"]), message["tool"]
        if call is None:
            self.wire.send("answer", id=message["id"], reason="No agent step is running.")
            return
        repeat = (message["call"], tool)
        ruling = modes.Ruling("safe") if repeat in call.allowed else modes.rule_on(tool, call.modes, self.warned)
        call.allowed.discard(repeat)

        def answer(allowed: bool) -> None:
            if not allowed:
                self.report.tool_blocked(call.key, tool, ruling.mode, ruling.action, ruling.reason)
            elif ruling.action == "confirm" and message["call"] and tool in ASKED_TWICE:
                call.allowed.add(repeat)
            self.wire.send("answer", id=message["id"], reason="" if allowed else ruling.reason)

        def ask(confirm: Confirm) -> None:
            shown = self.report.masker.text(message["input"])
            allowed = False
            try:
                with self._asking:
                    allowed = message["token"] in self.calls and confirm(
                        f"The agent asks to use {tool}: {abridged(shown)}"
                    )
            finally:
                answer(allowed is True)

        if ruling.action == "confirm" and self.confirm:
            threading.Thread(target=ask, args=(self.confirm,), daemon=True).start()
        else:
            answer(ruling.action == "safe")
