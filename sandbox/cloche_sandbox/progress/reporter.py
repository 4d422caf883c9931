"""Takes what the runner says of steps. All of it is masked here, before it reaches the record or the caller."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from cloche_runner.shared.plan import Plan
from cloche_sandbox.channel.messages import Ended, Printed, Started, Stream
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.core.environment import whole_number
from cloche_sandbox.core.redaction import Redaction
from cloche_sandbox.progress import events
from cloche_sandbox.progress.printed import MissingPrograms, RecentOutput, StreamMasker
from cloche_sandbox.records import journal
from cloche_sandbox.records.audit import AuditEntry
from cloche_sandbox.records.results import child_data
from cloche_sandbox.records.steps import Step, StepTree, parent_key
from cloche_sandbox.records.writer import RecordWriter

if TYPE_CHECKING:
    from cloche_policy.modes import Ruling

_STREAMS: tuple[Stream, ...] = ("stderr", "stdout")


class Reporter:
    """Keeps a run's steps, writes its logs, and tells the listener. A dry run has no `writer`."""

    def __init__(
        self, run_id: str, recipe_name: str, listener: events.Listener, redaction: Redaction, environ: Mapping[str, str]
    ) -> None:
        self.redaction = redaction
        self.writer: RecordWriter | None = None
        self.tree = StepTree()
        self.heartbeats = 0
        self.missing_programs = MissingPrograms()
        self._run_id = run_id
        self._recipe_name = recipe_name
        self._listener = listener
        self._masker = redaction.masker
        # A nested recipe's result goes back to the step that started it, which needs the values themselves.
        self._unmasked = None if redaction.is_idle else StepTree()
        self._streams = StreamMasker(redaction.masker)
        self._recent = RecentOutput(environ)
        self._tools_blocked: Counter[str] = Counter()
        self._heartbeat_seconds = whole_number(environ, "AMPLIHACK_RECIPE_HEARTBEAT_INTERVAL_SECONDS", 60)
        self._began: dict[str, float] = {}  # of each running step, by the monotonic clock
        self._next_heartbeat: dict[str, float] = {}

    def notice(self, text: str, *, detail: bool = False) -> None:
        """Shows a line. One that is a `detail` is shown only on request."""
        self._listener(events.Notice(self._masker.text(text), detail))

    def recipe_started(self, plan: Plan) -> None:
        steps = plan["recipes"][plan["top"]]["steps"]
        self._listener(events.RecipeStarted(self._recipe_name, [step["id"] for step in steps]))

    def step_started(self, message: Started) -> None:
        entry = journal.StepStart(message, timestamp())
        if self._unmasked:
            self._unmasked.start(entry)
        entry = entry._replace(message=self._masked_start(message))
        step = self.tree.start(entry)
        self._began[message.key] = time.monotonic()
        if message.runs:
            if self._heartbeat_seconds and message.phase in ("bash", "agent"):
                self._next_heartbeat[message.key] = time.monotonic() + self._heartbeat_seconds
            self._step_changed(step, "started", self._elapsed(message.key))
        self._add_to_journal(entry)

    def printed(self, printed: Printed) -> None:
        self._pass_on(self._streams.take(printed))

    def step_ended(self, message: Ended) -> None:
        key = message.key
        if message.usage is not None and message.status == "failed" and not message.tolerated:
            advice = f"An agent step is never repeated by itself; to go on: cloche runs resume {self._run_id[:8]}"
            message = message._replace(error=f"{message.error}\n{advice}")
        snippets = self._finish_streams(key)
        entry = journal.StepEnd(
            message,
            at=timestamp(),
            recent_output=snippets if message.status == "failed" else (),
            tools_blocked=self._tools_blocked[key],
        )
        if self._unmasked:
            self._unmasked.end(entry)
        masked = message._replace(error=self._masker.text(message.error), body=self._masker.data(message.body))
        entry = entry._replace(message=masked)
        step = self.tree.end(entry)
        del self._began[key]
        self._next_heartbeat.pop(key, None)
        self._step_changed(step, step.status, step.duration)
        for snippet in entry.recent_output:
            self._listener(
                events.LastLines(self._source(key, step), snippet, self._recent.max_lines, self._recent.max_bytes)
            )
        if masked.body != message.body:
            self._add_to_journal(journal.OutputWithGaps(key, self.redaction.texts.data(message.body)))
        self._add_to_journal(entry)

    def fail_running_steps(self, reason: str) -> None:
        """The runner is gone, so the steps that it had begun end here, innermost first."""
        for key, step in reversed(self.tree.running().items()):
            with suppress(OSError):  # the record's disk is full, which is the reason
                self.step_ended(Ended(key, "failed", f"Step '{step.id}' failed: {reason}", self._elapsed(key)))

    def tool_blocked(self, key: str, tool: str, ruling: "Ruling") -> None:
        self._tools_blocked[key] += 1
        mask = self._masker.text
        source = self._source(key, self.tree.running_step(key))
        self._listener(events.ToolBlocked(source, mask(tool), mask(ruling.mode), ruling.action, mask(ruling.reason)))

    def request_made(self, entry: AuditEntry) -> None:
        """Adds to the audit log. Any thread may call this, but only one at a time."""
        mask = self._masker.text
        masked = entry._replace(
            method=mask(entry.method),
            host=mask(entry.host),
            path=mask(entry.path),
            refused=mask(entry.refused),
            failed=mask(entry.failed),
        )
        if self.writer:
            self.writer.add_request(masked)

    def send_heartbeats(self) -> float:
        """Sends those that are due, and returns the seconds until the next."""
        for key, due in self._next_heartbeat.items():
            if due <= time.monotonic():
                self._next_heartbeat[key] = time.monotonic() + self._heartbeat_seconds
                self.heartbeats += 1
                self._step_changed(self.tree.note_heartbeat(key, timestamp()), "running", self._elapsed(key))
        return min(self._next_heartbeat.values(), default=math.inf) - time.monotonic()

    def paths_at_work(self) -> list[str]:
        """The paths of the steps that are running themselves, and not through a sub-recipe."""
        running = self.tree.running()
        parents = {parent_key(key) for key in running}
        return [step.path_with_rounds for key, step in running.items() if key not in parents]

    def nested_run(self, prefix: str) -> list[Step]:
        """The steps of one nested run, as the sandbox itself reported them. They must only go back there."""
        return (self._unmasked or self.tree).nested_run(prefix)

    def _masked_start(self, message: Started) -> Started:
        mask = self._masker.text
        return message._replace(
            recipe=mask(message.recipe), id=mask(message.id), name=mask(message.name), child=mask(message.child)
        )

    def _pass_on(self, printed: Printed) -> None:
        """Takes what has been masked."""
        if not printed.body:
            return
        step = self.tree.running_step(printed.key)
        if step:
            self._recent.add(printed)
        self.missing_programs.look_in(printed)
        path = step.path_with_rounds if step else "background"
        self._listener(events.Output(printed.key, path, printed.stream, printed.body))
        if self.writer:
            self.writer.add_printed(printed)

    def _finish_streams(self, key: str) -> list[journal.Snippet]:
        """Passes on what was held back of a step's streams, and returns their last lines."""
        step = self.tree.running_step(key)
        if step is None:
            return []
        started = step.start.message
        source = f"agent:{started.child}" if started.phase == "agent" else f"step:{started.id}"
        snippets = []
        for stream in _STREAMS:
            self._pass_on(self._streams.finish(key, stream))
            if snippet := self._recent.pop(key, stream, source):
                snippets.append(snippet)
        return snippets

    def _elapsed(self, key: str) -> float:
        return round(time.monotonic() - self._began[key], 3)

    def _step_changed(self, step: Step, status: str, elapsed: float) -> None:
        started = step.start.message
        source = self._source(started.key, step)
        self._listener(
            events.StepChanged(source, started.name, started.phase, child_data(step), status, elapsed, step.error)
        )

    def _source(self, key: str, step: Step | None) -> events.Source:
        if step is None:  # it ended before the operator had answered about a tool
            return events.Source(self._run_id, self._recipe_name, "", timestamp(), key, "", None, None)
        started = step.start.message
        return events.Source(
            run_id=self._run_id,
            recipe_name=started.recipe,
            step_id=started.id,
            timestamp=timestamp(),
            step_key=key,
            step_path=step.path_with_rounds,
            step_index=started.index,
            total_steps=started.total,
        )

    def _add_to_journal(self, entry: journal.Entry) -> None:
        if self.writer:
            self.writer.add_to_journal(entry)
