"""A run's network, from the host's side: what steps are told, the gateway if there is one, and the retry decisions."""

import os
import re
import socket
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from cloche_policy import network, retry
from cloche_policy.hosts import OWN_LOOPBACK, Target, loopback_advice, parse_target
from cloche_policy.model import Policy
from cloche_runner.shared.frames import MAX_CONNECTIONS, PROXY_PORT, Message
from cloche_sandbox.channel.report import Report
from cloche_sandbox.core.certificates import trusted_certificates
from cloche_sandbox.core.masking import Masker
from cloche_sandbox.engines.docker.container import HOSTNAME
from cloche_sandbox.gateway.audit import Ledger
from cloche_sandbox.run.session import Handlers, Session
from cloche_sandbox.workspace.areas import PROGRAMS, RESULTS

if TYPE_CHECKING:
    from cloche_sandbox.gateway.proxy import Proxy
    from cloche_sandbox.gateway.tls import Authority

PROXY_URL = f"http://127.0.0.1:{PROXY_PORT}"
DOOR = ".gateway"
CERTIFICATES = f"{PROGRAMS}/.certificates.pem"
_TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)


def _unanswered_loopback(error: str) -> Target | None:
    """The address on the container's own loopback that a client says it could not connect to, if any."""
    if not re.search(r"(?i)failed to connect|connection refused|ECONNREFUSED", error):
        return None
    match = re.search(r"\b(localhost|127\.0\.0\.1)(?::| port |', port=)(\d{1,5})\b", error)
    return Target(match[1], int(match[2])) if match else None


class Network(ExitStack):
    def __init__(self, policy: Policy, environ: Mapping[str, str], report: Report) -> None:
        super().__init__()
        self.policy, self.environ, self.report = policy, environ, report
        self.grants, self.warnings = network.grants(policy, environ)
        self.access = network.access(policy, self.grants)
        self.is_open = bool(self.access.rules or self.grants)
        self.ledger = Ledger(report)
        self.placeholder = f"cloche-placeholder-{os.urandom(8).hex()}"
        self._unanswered: Target | None = None  # on the container's own loopback, by a step that failed
        self._building = threading.Lock()
        self.callback(self.ledger.close)
        for warning in self.warnings + self.access.warnings:
            report.notice(warning)

    @cached_property
    def _authority(self) -> "Authority":
        from cloche_sandbox.gateway.tls import Authority

        return Authority()

    @cached_property
    def proxy(self) -> "Proxy":
        from cloche_sandbox.gateway.dial import Dialler
        from cloche_sandbox.gateway.proxy import Proxy

        secrets = {name: value for grant in self.grants for name, value in grant.secrets.items()}
        masker = Masker(secrets, dict.fromkeys(secrets, self.placeholder))
        dialler = Dialler(self.access.rules + self.access.implied, self.environ)
        return Proxy(self.access, dialler, self.ledger, self._authority, masker)

    def _serve(self, connection: socket.socket) -> None:
        with self._building:  # at the first connection, so that a run which makes none does not pay for the imports
            proxy = self.proxy
        proxy.serve(connection)

    def attach(self, session: Session) -> Handlers:
        """Before the runner is set up. Returns the handlers for its frames."""
        stage, setup = session.stage, session.stage.setup
        variables = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), PROXY_URL)
        variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join((*OWN_LOOPBACK, HOSTNAME)))
        setup["fixed"] |= {**variables, "NODE_USE_ENV_PROXY": "1"}

        def begin(message: Message, _body: bytes) -> None:
            self.ledger.begin(message["key"])
            session.wire.send("answer", id=message["id"])

        def may_retry(message: Message, body: bytes) -> None:
            session.wire.send("answer", id=message["id"], **self._retry(message, body.decode(errors="replace")))

        handlers = {"begin": begin, "may_retry": may_retry}
        if not self.is_open and not setup["has_agent"]:
            return {**handlers, "refused": self._refused}
        from cloche_sandbox.gateway.server import Server

        setup["fixed"] |= {name: self.placeholder for grant in self.grants for name in grant.variables}
        if any(grant.name == "github" for grant in self.grants):
            setup["files"][f"{setup['fixed']['HOME']}/.gitconfig"] += network.GITHUB_GIT_CONFIG
        if certificates := self._certificates():
            setup["files"][CERTIFICATES] = certificates
            setup["files"][f"{setup['fixed']['HOME']}/.wgetrc"] = f"ca_certificate = {CERTIFICATES}\n"
            setup["fixed"] = dict.fromkeys(_TRUST_VARIABLES, CERTIFICATES) | setup["fixed"]
        server = self.enter_context(Server(self._serve))
        if not stage.copied and not self.policy.runtime:
            index = next(index for index, area in enumerate(stage.areas) if area.role == "results")
            server.await_listener(session.record.live / str(index) / "upper" / DOOR)
            setup["proxy"] = f"{RESULTS}/{DOOR}"
            return handlers
        from cloche_sandbox.gateway.relay import Relay

        setup["proxy"] = "relay"
        self.callback((relay := Relay(session.wire, server.serve, MAX_CONNECTIONS)).close)
        return {**handlers, **dict.fromkeys(("open", "relay", "credit", "close"), relay.on_frame)}

    def _certificates(self) -> str:
        """Steps trust what the operator does, and the gateway where it ends TLS."""
        return (self._authority.certificate() if self.access.ends_tls else "") + trusted_certificates(self.environ)

    def _refused(self, _message: Message, body: bytes) -> None:
        """With no gateway the runner refuses everything itself. This reads the host only to give advice."""
        if match := re.match(rb"([A-Z]{1,10}) (?:(https?)://)?([^/ ]+)", body):
            with suppress(ValueError):
                target = parse_target(match[3].decode("latin-1"), 80 if match[2] == b"http" else 443)
                reason = self.access.refusal(target)
                self.ledger.record({"method": match[1].decode(), "host": str(target), "refused": reason})

    def _retry(self, message: Message, script: str) -> dict[str, object]:
        failure = retry.Failure(message["attempt"], message["exit_code"], message["error"], message["timed_out"])
        self._unanswered = _unanswered_loopback(failure.error) or self._unanswered
        traffic, rules = self.ledger.traffic(message["key"]), self.policy.retries
        traffic = traffic if self.is_open else traffic._replace(refusal="the policy allows no host")
        verdict = retry.decide(script, message.get("idempotent"), failure, traffic, rules.attempts)
        return {**verdict._asdict(), "initial_delay": rules.initial_delay, "max_delay": rules.max_delay}

    def notes(self, *, failed: bool) -> list[str]:
        ledger = self.ledger
        notes = [f"The gateway could not complete a request: {ledger.last_failure}"] * (
            failed and bool(ledger.last_failure)
        )
        if failed and self._unanswered:
            notes.append(f"Nothing answered at {self._unanswered}: {loopback_advice(self._unanswered)}.")
        # A credential that is not used allows no host either, so that may be the real cause.
        notes += [f"Refused: {refusal}" for refusal in ledger.refusals] + self.warnings * bool(ledger.refusals)
        return [note.replace("\n", "\\n") for note in notes]
