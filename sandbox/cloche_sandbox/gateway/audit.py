"""What the gateway has seen: the audit log, and what each attempt at a step did."""

import threading
from typing import Any

from cloche_policy.retry import Traffic
from cloche_sandbox.channel.report import Report
from cloche_sandbox.core.clock import timestamp

MAX_REFUSALS = 20


class Ledger:
    """The gateway cannot tell whose connection it has, so each counts for every step that is running."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.refusals: dict[str, None] = {}
        self.last_failure = ""
        self._attempts: dict[str, Traffic] = {}
        self._lock = threading.Lock()
        self._closed = False

    def begin(self, key: str) -> None:
        with self._lock:
            self._attempts = {k: seen for k, seen in self._attempts.items() if k in self.report.steps.running}
            self._attempts[key] = Traffic()

    def traffic(self, key: str) -> Traffic:
        with self._lock:
            return self._attempts.get(key, Traffic())

    def _note(self, wait: float = 0, **seen: Any) -> None:
        self._attempts = {
            key: earlier._replace(used=True, wait=max(earlier.wait, wait), **seen)
            for key, earlier in self._attempts.items()
        }

    def note_write(self, what: str) -> None:
        """Before the request goes out: one that gets no answer may still have been carried out."""
        with self._lock:
            self._note(write=what)

    def record(self, entry: dict[str, Any], *, wait: float = 0) -> None:
        """Logs a request, and notes it for the attempts under way. `wait` is the seconds that its answer asked for."""
        with self._lock:
            if self._closed:
                return
            refusal = entry.get("refused")
            if refusal and not entry.pop("quiet", False) and len(self.refusals) < MAX_REFUSALS:
                self.refusals[refusal] = None
            if "failed" in entry:
                self.last_failure = entry["failed"]
            if entry.get("model"):
                pass  # an agent's own traffic says nothing about a bash step beside it
            elif refusal:
                self._note(refusal=refusal)
            elif entry.get("tunnel"):  # an earlier answer is no longer the last, and this one cannot be seen
                self._note(status=None)
            else:
                self._note(
                    wait,
                    status=entry.get("status"),
                    failure=entry.get("failed", ""),
                    permanent=entry.get("permanent", False),
                )
            line = {"at": timestamp(), "steps": self.report.running_ids(), **entry}
            line.pop("permanent", None)
            self.report.store("network", {"kind": "request", **self.report.masker.value(line)})

    def close(self) -> None:
        with self._lock:
            self._closed = True
