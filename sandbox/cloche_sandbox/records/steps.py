"""A run's steps as a tree, built from journal entries: as they are made, or again from the record."""

from bisect import insort
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from cloche_runner.shared.frames import FrameError
from cloche_runner.shared.messages import StepStatus
from cloche_runner.shared.text import head
from cloche_sandbox.channel.messages import Ended
from cloche_sandbox.records.journal import StepEnd, StepStart

# A recipe chooses how many steps it has, so what is kept of them in memory needs bounds of its own.
MAX_STEPS = 200_000
MAX_DEPTH = 250
MAX_TEXT = 256 << 20
KEPT_PAST_LIMIT = 200  # of each output and error, once there is too much text
MAX_PARENT_PATH = 1000


class Step(NamedTuple):
    """One step, as far as it has got."""

    start: StepStart
    path: str  # the ids from the top, such as `build/test`
    path_with_rounds: str  # the same, but with each round of a loop told apart, as in `each/each[2]`
    end: StepEnd | None = None
    last_heartbeat_at: str = ""
    sub_steps: Sequence["Step"] = ()

    @property
    def id(self) -> str:
        return self.start.message.id

    @property
    def status(self) -> Literal["running"] | StepStatus:
        return self.end.message.status if self.end else "running"

    @property
    def output(self) -> str:
        return self.end.message.body.decode(errors="replace") if self.end else ""

    @property
    def error(self) -> str:
        return self.end.message.error if self.end else ""

    @property
    def duration(self) -> float:
        return round(self.end.message.duration, 6) if self.end else 0.0

    @property
    def is_fatal(self) -> bool:
        """Whether it failed, and its recipe does not pass over that."""
        return self.end is not None and self.status == "failed" and not self.end.message.tolerated


class _Node:
    """A step's place in the tree. A key's last part is `INDEX`, or `GROUP-INDEX` in a round or a nested run."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.children: list[_Node] = []
        self.group = step.start.message.key.rpartition(".")[2].rpartition("-")[0]

    def order(self) -> tuple[str, int]:
        """By round or nested run, and then as in the file, whichever began first."""
        return self.group.zfill(9), self.step.start.message.index

    def frozen(self) -> Step:
        if not self.children:
            return self.step
        return self.step._replace(sub_steps=[child.frozen() for child in self.children])


class StepTree:
    """Raises FrameError for entries that no honest runner could have caused."""

    def __init__(self) -> None:
        self._top: list[_Node] = []
        self._running: dict[str, _Node] = {}
        self._count = 0
        self._text = 0

    def steps(self) -> list[Step]:
        """Those at the top level, each with all that is below it."""
        return [node.frozen() for node in self._top]

    def running(self) -> dict[str, Step]:
        """By key, outermost first, and without their sub-steps. Any thread may ask."""
        return {key: node.step for key, node in self._running.copy().items()}

    def running_step(self, key: str) -> Step | None:
        node = self._running.get(key)
        return node.step if node else None

    def nested_run(self, prefix: str) -> list[Step]:
        """The steps of a recipe that a running step started, whose keys begin with `prefix`."""
        parent, _, group = prefix.removesuffix("-").rpartition(".")
        children = self._running[parent].children if parent in self._running else []
        return [node.frozen() for node in children if node.group == group]

    def start(self, entry: StepStart) -> Step:
        message = entry.message
        parent = self._running.get(parent_key(message.key))
        if message.key in self._running or (parent_key(message.key) and parent is None):
            raise FrameError("a step started out of order")
        if message.key.count(".") >= MAX_DEPTH:
            raise FrameError(f"a step more than {MAX_DEPTH} levels deep")
        self._count += 1
        self._text += sum(map(len, (message.key, message.recipe, message.id, message.name, message.child)))
        if self._count > MAX_STEPS or self._text > 2 * MAX_TEXT:
            raise FrameError(f"more than {MAX_STEPS} steps")
        node = _Node(_step_below(parent.step if parent else None, entry))
        insort(parent.children if parent else self._top, node, key=_Node.order)
        self._running[message.key] = node
        return node.step

    def end(self, entry: StepEnd) -> Step:
        node = self._running.pop(entry.message.key, None)
        if node is None:
            raise FrameError("a step ended that had not started")
        node.step = node.step._replace(end=entry._replace(message=self._within_limit(entry.message)))
        return node.step

    def note_heartbeat(self, key: str, at: str) -> Step:
        node = self._running[key]
        node.step = node.step._replace(last_heartbeat_at=at)
        return node.step

    def _within_limit(self, message: Ended) -> Ended:
        if self._text + _text_in(message) > MAX_TEXT:
            if len(message.body) > KEPT_PAST_LIMIT:
                message = message._replace(body=head(message.body, KEPT_PAST_LIMIT), output_truncated=True)
            message = message._replace(error=message.error[:KEPT_PAST_LIMIT])
            if _text_in(message) > 3 * KEPT_PAST_LIMIT:  # no agent CLI has so many kinds of usage
                message = message._replace(usage=None)
        self._text += _text_in(message)
        return message


def _text_in(message: Ended) -> int:
    return len(message.body) + len(message.error) + sum(map(len, message.usage or ()))


def _step_below(parent: Step | None, entry: StepStart) -> Step:
    message = entry.message
    if parent is None:
        return Step(entry, message.id, message.id)
    with_round = message.name if parent.start.message.phase == "loop" else message.id
    return Step(
        entry,
        path=f"{parent.path[-MAX_PARENT_PATH:]}/{message.id}",
        path_with_rounds=f"{parent.path_with_rounds[-MAX_PARENT_PATH:]}/{with_round}",
    )


def parent_key(key: str) -> str:
    """The key of the step that holds this one; empty at the top level."""
    return key.rpartition(".")[0]


def fatal_failure(steps: Sequence[Step]) -> Step | None:
    """The first of these that failed its recipe."""
    return next((step for step in steps if step.is_fatal), None)


def every_step(steps: Sequence[Step]) -> Iterator[Step]:
    """These and all below them, each after its sub-steps."""
    for step in steps:
        yield from every_step(step.sub_steps)
        yield step
