"""One conversation with a runner, from `setup` to the frozen changes."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

from cloche_runner.shared import file_tree
from cloche_runner.shared.frames import FrameError, Message, pack
from cloche_runner.shared.messages import Start
from cloche_runner.shared.plan import Plan
from cloche_sandbox.changes.freezing.baseline import Baseline
from cloche_sandbox.changes.freezing.freezer import Freezer
from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.nodes import Blobs, Node
from cloche_sandbox.changes.repos.start import Starts
from cloche_sandbox.channel.report import Report
from cloche_sandbox.channel.wire import Closed, Wire
from cloche_sandbox.core.gaps import Cutter
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.engines import layers
from cloche_sandbox.engines.docker.client import EngineError
from cloche_sandbox.engines.docker.container import Container, check_protections
from cloche_sandbox.records.store import Record
from cloche_sandbox.run.preparation import Stage, require_workspaces
from cloche_sandbox.workspace.areas import ARTIFACTS

Handlers = Mapping[str, Callable[[Message, bytes], object]]

START_SECONDS = 120
STOP_SECONDS = 15  # how long the runner gets to obey, before the container is removed under it
SILENCE_SECONDS = 1800
GIT_SECONDS = 600
MAX_GIT_TEXT = 256 << 20  # an index of two million paths
TICK_SECONDS = 1
MAX_PINNED = 256  # each takes one of the runner's descriptors
TOO_MUCH_PRINTED = "the steps printed more than the disk limit; raise limits.disk in the policy"
NEVER = float("inf")
# What the steps left in pipes and sockets may arrive after they have gone.
_STRAGGLERS = ("log", "note", "refused", "tool", "compile", "nested_result", "open", "relay", "credit", "close")


class CannotMount(EngineError):
    """The engine mounted something other than our workspace."""


class Abandoned(Exception):
    """The runner took too long, or the operator would not wait for it."""


def _to_pin(baselines: Sequence[Baseline]) -> list[tuple[int, str]]:
    """The paths that are hard links to each other. Those nearest the top come first, since builds make deep ones."""
    groups = [(index, paths) for index, baseline in enumerate(baselines) for paths in baseline.hard_links]
    groups.sort(key=lambda group: max(path.count("/") for path in group[1]))
    return [(index, path) for index, paths in groups for path in paths][:MAX_PINNED]


class Session(ExitStack):
    def __init__(self, container: Container, stage: Stage, record: Record, stop: Stop) -> None:
        super().__init__()
        self.stage, self.record, self.stop = stage, record, stop
        self.wire = Wire(container.stdio, self.enter_context(stop.ringing()))
        self._now = 0.0  # seconds in which this process was awake, so that being suspended times nothing out

    def _left(self, deadline: float, reason: str) -> float:
        if (seconds := deadline - self._now) <= 0:
            raise Abandoned(reason)
        return seconds

    def _until(self, last: str, handlers: Handlers, patience: Callable[[], float]) -> tuple[Message, bytes]:
        """Handle messages up to one of the kind `last`. `patience` says how long to wait, or raises Abandoned."""
        while True:
            if self.stop.insisted:
                raise Abandoned(self.stop.reason)
            found, began = None, time.monotonic()
            for message, body in self.wire.exchange(min(patience(), TICK_SECONDS)):
                if message["kind"] in _STRAGGLERS and message["kind"] not in handlers:
                    continue
                if (found and message["kind"] not in _STRAGGLERS) or not (
                    message["kind"] == last or message["kind"] in handlers
                ):
                    raise FrameError(f"a '{message['kind']}' frame out of turn")
                if message["kind"] == last:
                    found = message, body
                else:
                    handlers[message["kind"]](message, body)
            self._now += min(time.monotonic() - began, 2 * TICK_SECONDS)
            if found:
                return found

    def open(self) -> None:
        """Nothing of the recipe is sent until the runner has shown that the protections are in force."""
        self.wire.send("setup", setup=self.stage.setup)
        deadline = self._now + START_SECONDS
        try:
            ready, _ = self._until("ready", {}, lambda: self._left(deadline, "it did not answer"))
        except (Closed, FrameError, Abandoned) as error:
            reason = self.wire.stderr.decode(errors="replace").strip() or str(error) or "it stopped at once"
            raise EngineError(f"The runner did not start in the image {self.stage.image.name}: {reason}") from None
        check_protections(ready, own_kernel=bool(self.stage.config["HostConfig"]["Runtime"]))
        if not ready["sees_workspace"]:
            raise CannotMount("it sees other files at the workspace's path")

    def fill(self, earlier: Iterator[bytes], baselines: Sequence[Baseline]) -> None:
        """Copy what has to be copied, then lay the changes of an earlier run over it."""
        stage = self.stage
        copied = [index for index, area in enumerate(stage.areas) if stage.copied and area.source]
        copies = (layers.copy(index, stage.areas[index], stage.scans[index]) for index in copied)
        compared = [index for index in copied if stage.areas[index].role != "mount"]
        after_copies = pack({"kind": "settle", "baseline": compared, "pin": []})
        after_all = pack({"kind": "settle", "baseline": [], "pin": _to_pin(baselines)})
        self.wire.stream(file_tree.batched(chain(*copies, [after_copies], earlier, [after_all])))

    def run(self, plan: Plan, start: Start, report: Report, extra: Handlers) -> tuple[Message, bytes]:
        self.wire.send("run", json.dumps(plan).encode(), start=start)
        limit = start["timeout"]
        deadline = self._now + limit + self.stage.setup["grace"] + STOP_SECONDS if limit else NEVER
        reason = f"the run timed out after {limit}s"
        told = False

        def overflow() -> str:
            return TOO_MUCH_PRINTED if report.stored_bytes > self.stage.setup["disk"] else ""

        def patience() -> float:
            nonlocal deadline, reason, told
            if (ending := self.stop.reason or overflow()) and not told:
                told, reason, deadline = True, ending, min(deadline, self._now + STOP_SECONDS)
                self.wire.send("stop", reason=reason)
            return min(self._left(deadline, reason), report.beat() - time.monotonic())

        def note(message: Message, _body: bytes) -> None:
            report.notice(message["text"], detail=message["detail"])

        handlers = {"started": report.started, "log": report.log, "ended": report.ended, "note": note, **extra}
        finished, context = self._until("finished", handlers, patience)
        if finished["success"] and overflow():  # the steps ended before they could be stopped
            finished = {**finished, "success": False, "error": overflow()}
        return finished, context

    def collect(self, cutter: Cutter, baselines: Sequence[Baseline], *, resumable: bool) -> ChangeSet:
        """Only after `run`, which ends when every step process has gone."""
        stage = self.stage
        require_workspaces(stage)
        look: dict[int, Any] = {
            index: []
            if stage.copied or area.source is None
            else layers.written(area.source, self.record.live / str(index))
            for index, area in enumerate(stage.areas)
            if area.role != "mount"
        }
        only = {index: ARTIFACTS for index, area in enumerate(stage.areas) if area.role == "results" and not resumable}
        self.wire.send("collect", look=look, only=only)
        freezer, starts = Freezer(self.record.folder, stage, cutter), Starts(self.record)
        deadline = self._now + SILENCE_SECONDS

        def take(message: Message, body: bytes) -> None:
            nonlocal deadline
            deadline = self._now + SILENCE_SECONDS
            freezer.take(message, body)

        handlers = {"entry": take, "data": take}
        try:
            collected, _ = self._until(
                "collected", handlers, lambda: self._left(deadline, "the runner stopped reporting changes")
            )
            frozen = freezer.finish(baselines, collected.get("unreplaced", ()))
            if any(stage.areas[change.area].role != "results" for change in frozen.private):
                from cloche_sandbox.changes.repos.capture import Inside, capture

                freezer.flush()
                inside = Inside(self._git_text, partial(self._git_pack, freezer))
                frozen.git.extend(capture(frozen, stage.scans, Blobs(self.record.folder), starts, inside))
            elif resumable:
                starts.forget_all()
            if not resumable:
                starts.remove()
            freezer.close()
        except BaseException:
            freezer.abandon()
            raise
        return frozen

    def _git(self, directory: str, arguments: list[str], stdin: bytes, keep: Callable[[bytes], None]) -> bool:
        self.wire.send("git", directory=directory, arguments=arguments, stdin=os.fsdecode(stdin), seconds=GIT_SECONDS)
        deadline = self._now + GIT_SECONDS + STOP_SECONDS

        def log(message: Message, body: bytes) -> None:
            if (message["key"], message["stream"]) == ("git", "stdout"):
                keep(body)

        exited, _ = self._until("exited", {"log": log}, lambda: self._left(deadline, "git did not answer"))
        return bool(exited["code"] == 0)

    def _git_text(self, directory: str, arguments: list[str], stdin: bytes) -> bytes | None:
        text = bytearray()
        succeeded = self._git(directory, arguments, stdin, lambda data: text.extend(data[: MAX_GIT_TEXT - len(text)]))
        return bytes(text) if succeeded and len(text) < MAX_GIT_TEXT else None

    def _git_pack(self, freezer: Freezer, directory: str, arguments: list[str], stdin: bytes) -> Node | None:
        return freezer.store(partial(self._git, directory, arguments, stdin))
