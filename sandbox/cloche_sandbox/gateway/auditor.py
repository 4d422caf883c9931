"""What the gateway has seen: it writes the audit log, and tells what each attempt at a step did."""

import threading
from collections.abc import Callable

from cloche_policy.retry import Traffic
from cloche_sandbox.core import log
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.progress.reporter import Reporter
from cloche_sandbox.records.audit import AuditEntry

MAX_REFUSALS = 20


class Asked:
    """What is known so far of one request. It is filled in as the request is read, for however that ends."""

    def __init__(self, method: str = "", host: str = "") -> None:
        self.method = method
        self.host = host
        self.path = ""
        self.is_for_model = False
        self.is_probe = False  # an agent CLI's look at its endpoint, whose refusal is no news


class Auditor:
    """The gateway cannot tell whose connection it has, so each request counts for every step that is running."""

    def __init__(self, reporter: Reporter) -> None:
        self.refusals: list[str] = []  # for the closing lines
        self.last_failure = ""
        self._reporter = reporter
        self._attempts: dict[str, Traffic] = {}  # by the key of the step
        self._lock = threading.Lock()
        self._is_closed = False

    def attempt_begins(self, key: str) -> None:
        with self._lock:
            running = self._reporter.tree.running()
            self._attempts = {other: seen for other, seen in self._attempts.items() if other in running}
            self._attempts[key] = Traffic()

    def traffic(self, key: str) -> Traffic:
        """What was seen during a step's latest attempt."""
        with self._lock:
            return self._attempts.get(key, Traffic())

    def will_write(self, what: str) -> None:
        """Call this before the request goes out: one that gets no answer may still have been carried out."""
        with self._lock:
            self._count(lambda seen: seen._replace(write=what))

    def answered(self, asked: Asked, status: int, wait: float = 0) -> None:
        """`wait` is the seconds for which the answer asks clients to stay away."""
        self._record(
            self._entry(asked)._replace(status=status),
            lambda seen: seen._replace(status=status, failure="", permanent=False, wait=max(seen.wait, wait)),
        )

    def tunnelled(self, asked: Asked) -> None:
        # An earlier answer is no longer the last, and those in the tunnel cannot be seen.
        self._record(self._entry(asked)._replace(tunnel=True), lambda seen: seen._replace(status=None))

    def refused(self, asked: Asked, reason: str) -> None:
        with self._lock:
            is_news = not (asked.is_probe or self._is_closed or reason in self.refusals)
            if is_news and len(self.refusals) < MAX_REFUSALS:
                self.refusals.append(reason)
        self._record(self._entry(asked)._replace(refused=reason), lambda seen: seen._replace(refusal=reason))

    def failed(self, asked: Asked, reason: str, *, is_permanent: bool = False) -> None:
        with self._lock:
            if not self._is_closed:
                self.last_failure = reason
        self._record(
            self._entry(asked)._replace(failed=reason),
            lambda seen: seen._replace(status=None, failure=reason, permanent=is_permanent),
        )

    def close(self) -> None:
        """The gateway's threads may outlive the run, and must then write nothing."""
        with self._lock:
            self._is_closed = True

    def _entry(self, asked: Asked) -> AuditEntry:
        steps = self._reporter.paths_at_work()
        return AuditEntry(timestamp(), steps, asked.method, asked.host, asked.path, asked.is_for_model)

    def _record(self, entry: AuditEntry, change: Callable[[Traffic], Traffic]) -> None:
        with self._lock:
            if self._is_closed:
                return
            if not entry.model:  # an agent's own traffic says nothing about a bash step beside it
                self._count(change)
            log.debug("the gateway has logged a request, with the status %s", entry.status)
            self._reporter.request_made(entry)

    def _count(self, change: Callable[[Traffic], Traffic]) -> None:
        self._attempts = {key: change(seen)._replace(used=True) for key, seen in self._attempts.items()}
