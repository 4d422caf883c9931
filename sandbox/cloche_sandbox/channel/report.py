"""Follows a run: keeps its step results, writes its journal and logs, and tells a listener what happens."""

import json
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, BinaryIO

from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import Message, pack
from cloche_runner.shared.plan import Plan
from cloche_runner.shared.text import tail
from cloche_sandbox.core.caller import Listener
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.core.environment import whole_number
from cloche_sandbox.records.steps import Step, Steps, parent_key
from cloche_sandbox.records.store import Record
from cloche_sandbox.run.run_secrets import Redaction

MAX_SNIPPET_BYTES = 1 << 20
MAX_MISSING = 20
_NOT_FOUND = (
    rb"(?m)(?:: ([\w.+-]{1,60}): (?:command )?not found|env: \W{0,3}([\w.+-]{1,60})\W{0,3}: No such file or directory)$"
)


def _open_log(path: str) -> BinaryIO:
    """Not through a link: a workspace could ship one under the name that its README suggests."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | (0 if path.startswith("/dev/") else os.O_NOFOLLOW)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(os.open(path, flags, stat.S_IRUSR | stat.S_IWUSR), "wb", buffering=0)
    except OSError as error:
        raise ClocheError(f"Cannot write $AMPLIHACK_RECIPE_LOG_JSONL, {path}: {error.strerror}") from None


class Report(ExitStack):
    def __init__(
        self, run_id: str, recipe: str, listener: Listener, redaction: Redaction, environ: Mapping[str, str]
    ) -> None:
        super().__init__()
        self.run_id, self.recipe, self.listener = run_id, recipe, listener
        self.redaction, self.masker = redaction, redaction.masker
        self.interval = whole_number(environ, "AMPLIHACK_RECIPE_HEARTBEAT_INTERVAL_SECONDS", 60)
        self.snippet_lines = whole_number(environ, "AMPLIHACK_RECIPE_SNIPPET_LINES", 20)
        self.snippet_bytes = min(whole_number(environ, "AMPLIHACK_RECIPE_SNIPPET_BYTES", 8192), MAX_SNIPPET_BYTES)
        named = environ.get("AMPLIHACK_RECIPE_LOG_JSONL")
        self.jsonl_path = os.path.abspath(named) if named else None
        self._jsonl = self.enter_context(_open_log(self.jsonl_path)) if self.jsonl_path else None
        self.steps = Steps()
        self._unmasked = None if redaction.is_idle else Steps()  # only ever sent back to where they came from
        self.heartbeats = self.stored_bytes = 0
        self.blocked: Counter[str] = Counter()
        self.missing_programs: dict[str, None] = {}
        self._files: dict[str, BinaryIO] = {}
        self._record: Record | None = None
        self._started: dict[str, Message] = {}
        self._beats: dict[str, float] = {}
        self._recent: dict[tuple[str, str], bytes] = {}
        self._held: dict[tuple[str, str], bytes] = {}

    def store_in(self, record: Record | None) -> None:
        self._record = record

    def store(self, name: str, message: Message, body: bytes = b"") -> None:
        """Unbuffered, so that a killed run's record has all that it did."""
        if self._record is None:
            return
        if name not in self._files:
            self._files[name] = self.enter_context((self._record.folder / name).open("ab", buffering=0))
        frame = memoryview(pack(message, body))
        self.stored_bytes += len(frame)
        while frame:
            frame = frame[self._files[name].write(frame) :]

    def announce(self, plan: Plan) -> None:
        steps = [step["id"] for step in plan["recipes"][plan["top"]]["steps"]]
        self.listener({"type": "recipe", "name": self.recipe, "status": "started", "steps": steps})

    def notice(self, text: str, *, detail: bool = False) -> None:
        self.listener({"type": "notice", "text": self.masker.text(text), "detail": detail})

    def event(self, kind: str, key: str, **fields: Any) -> None:
        """One of the events of the JSONL log."""
        started = self._started.get(key, {})
        event = {
            "type": kind,
            "run_id": self.run_id,
            "recipe_name": started.get("recipe", self.recipe),
            "step_id": started.get("id", ""),
            "timestamp": timestamp(),
            "step_key": key,
            "step_path": started.get("path", ""),
            "step_index": started.get("index"),
            "total_steps": started.get("total"),
            **fields,
        }
        if self._jsonl:
            self._jsonl.write(json.dumps(event).encode() + b"\n")
        self.listener(event)

    def _step_event(self, kind: str, key: str, step: Mapping[str, Any], status: str, **fields: Any) -> None:
        elapsed = step.get("elapsed_seconds", round(time.monotonic() - self._started[key]["clock"], 3))
        described = {name: step[name] for name in ("step_name", "phase", "child")}
        self.event(kind, key, **described, status=status, elapsed_seconds=elapsed, **fields)

    def started(self, message: Message, _body: bytes = b"") -> None:
        key, message = message["key"], {**message, "at": timestamp()}
        if self._unmasked:
            self._unmasked.started(message)
        message |= self.masker.value({name: message[name] for name in ("recipe", "id", "name", "child")})
        step = self.steps.started(message)
        parent = self._started.get(parent_key(key))
        path = (
            f"{parent['path'][-1000:]}/{message['name' if parent['phase'] == 'loop' else 'id']}"
            if parent
            else message["id"]
        )
        self._started[key] = {**message, "clock": time.monotonic(), "path": path}
        if message["runs"]:
            if self.interval and message["phase"] in ("bash", "agent"):
                self._beats[key] = time.monotonic() + self.interval
            self._step_event("step_lifecycle", key, step, "started")
        self.store("journal", message)

    def log(self, message: Message, body: bytes) -> None:
        source = (message["key"], message["stream"])
        body, held = self.masker.piece(self._held.pop(source, b""), body)
        if held:
            self._held[source] = held
        self._log(*source, body)

    def _log(self, key: str, stream: str, data: bytes) -> None:
        if not data:
            return
        if key in self._started:
            keep = self.snippet_bytes + 1
            self._recent[key, stream] = (self._recent.get((key, stream), b"") + data[-keep:])[-keep:]
        if len(self.missing_programs) < MAX_MISSING and (b"not found" in data or b"env: " in data):
            names = (b"".join(groups).decode() for groups in re.findall(_NOT_FOUND, data)[:MAX_MISSING])
            self.missing_programs |= dict.fromkeys(name for name in names if stream == "stderr")
        path = self._started.get(key, {}).get("path", "background")
        self.listener({"type": "output", "step_key": key, "step_path": path, "stream": stream, "data": data})
        self.store("logs", {"kind": "log", "key": key, "stream": stream}, data)

    def ended(self, message: Message, body: bytes = b"") -> None:
        key, snippets = message["key"], []
        message = {**message, "at": timestamp()}
        if "usage" in message and message["status"] == "failed" and not message.get("tolerated"):
            message["error"] += (
                f"\nAn agent step is never repeated by itself; to go on: cloche runs resume {self.run_id[:8]}"
            )
        for stream in ("stderr", "stdout"):
            self._log(key, stream, self.masker.data(self._held.pop((key, stream), b"")))
            if (recent := self._recent.pop((key, stream), b"")) and message["status"] == "failed":
                snippets.append(self._snippet(key, stream, recent))
        message |= {"recent_output": snippets} if snippets else {}
        message |= {"tools_blocked": self.blocked[key]} if self.blocked[key] else {}
        if self._unmasked:
            self._unmasked.ended(message, body)
        message["error"] = self.masker.text(message["error"])
        shown = self.masker.data(body)
        step = self.steps.ended(message, shown)
        self._beats.pop(key, None)
        self._step_event(
            "step_lifecycle", key, step, step["status"], **({"error": step["error"]} if step["error"] else {})
        )
        for snippet in snippets:
            recent_output = {name: value for name, value in snippet.items() if name not in ("source", "stream")}
            fields = {"source": snippet["source"], "stream": snippet["stream"], "recent_output": recent_output}
            self.event("output_snippet", key, **fields, max_lines=self.snippet_lines, max_bytes=self.snippet_bytes)
        del self._started[key]
        if shown != body:
            self.store("journal", {"kind": "replayable", "key": key}, self.redaction.texts.data(body))
        self.store("journal", message, shown)

    def nested_steps(self, prefix: str) -> list[Step]:
        """The steps of one nested run, with their outputs and errors as the container itself sent them."""
        return (self._unmasked or self.steps).below(prefix)

    def _snippet(self, key: str, stream: str, recent: bytes) -> dict[str, Any]:
        started = self._started[key]
        lines = tail(recent, self.snippet_bytes).splitlines(keepends=True)
        kept = lines[max(len(lines) - self.snippet_lines, 0) :]
        text = b"".join(kept)
        return {
            "source": f"agent:{started['child']}" if started["phase"] == "agent" else f"step:{started['id']}",
            "stream": stream,
            "line_count": len(kept),
            "byte_count": len(text),
            "truncated": len(text) < len(recent),
            "text": text.decode(errors="replace"),
        }

    def tool_blocked(self, key: str, tool: str, mode: str, rule: str, reason: str) -> None:
        self.blocked[key] += 1
        self.event(
            "mode:tool_blocked", key, **self.masker.value({"tool": tool, "mode": mode, "rule": rule, "reason": reason})
        )

    def fail_running(self, reason: str) -> None:
        """The runner is gone, so the steps that it had begun end here, innermost first."""
        for key, started in reversed(list(self._started.items())):
            error = f"Step '{started['id']}' failed: {reason}"
            duration = time.monotonic() - started["clock"]
            try:
                self.ended({"kind": "ended", "key": key, "status": "failed", "error": error, "duration": duration})
            except OSError:  # the record's disk is full, which is the reason
                continue

    def beat(self) -> float:
        """Send the heartbeats that are due. Returns when the next one is."""
        for key, due in self._beats.items():
            if due <= time.monotonic():
                self._beats[key] = time.monotonic() + self.interval
                self.heartbeats += 1
                (step := self.steps.running[key])["last_heartbeat_at"] = timestamp()
                self._step_event("heartbeat", key, step, "running")
        return min(self._beats.values(), default=float("inf"))

    def running_ids(self) -> list[str]:
        """Of the steps that are at work themselves, not through a sub-recipe."""
        started = dict(self._started)
        parents = set(map(parent_key, started))
        return [message["path"] for key, message in started.items() if key not in parents]
