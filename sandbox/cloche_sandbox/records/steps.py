"""Step results, built from `started` and `ended` messages: as they arrive, or again from a run's journal."""

from bisect import bisect
from collections.abc import Iterator
from typing import Any

from cloche_runner.shared.frames import FrameError, Message
from cloche_runner.shared.text import head

Step = dict[str, Any]

# A recipe chooses how many steps it has, so what is kept of them in memory needs a bound of its own.
MAX_STEPS = 200_000
MAX_TEXT = 256 << 20
KEPT_PAST_LIMIT = 200
_DETAILS = (
    "usage",
    "tools_blocked",
    "recovered",
    "attempts",
    "exit_code",
    "tolerated",
    "degraded",
    "output_truncated",
    "replayed",
    "recent_output",
    "last_heartbeat_at",
)


def parent_key(key: str) -> str:
    return key.rpartition(".")[0]


class Steps:
    def __init__(self) -> None:
        self.results: list[Step] = []
        self.running: dict[str, Step] = {}
        self._order: dict[int, tuple[str, int]] = {}
        self._text = 0

    def started(self, message: Message) -> Step:
        key, parent = message["key"], parent_key(message["key"])
        if key in self.running or (parent and parent not in self.running):
            raise FrameError("a step started out of order")
        self._text += len(key) + len(message["id"]) + len(message["name"]) + len(message["child"])
        if len(self._order) >= MAX_STEPS or self._text > 2 * MAX_TEXT:
            raise FrameError(f"more than {MAX_STEPS} steps")
        step = self.running[key] = {
            "step_id": message["id"],
            "status": "running",
            "output": "",
            "error": "",
            "duration": 0.0,
            "attempts": int(message["runs"]),
            "step_name": message["name"],
            "phase": message["phase"],
            "started_at": message["at"],
            "child": {"kind": message["phase"], "name": message["child"]},
        }
        siblings = self.running[parent].setdefault("sub_steps", []) if parent else self.results
        # By round or nested run, then in file order, whichever of a group began first.
        self._order[id(step)] = place = (key.rpartition(".")[2].rpartition("-")[0].zfill(9), message["index"])
        siblings.insert(bisect(siblings, place, key=lambda sibling: self._order[id(sibling)]), step)
        return step

    def below(self, prefix: str) -> list[Step]:
        """The steps of one nested run, whose keys begin with `prefix`."""
        parent, _, number = prefix.removesuffix("-").rpartition(".")
        steps = self.running.get(parent, {}).get("sub_steps", ())
        return [step for step in steps if self._order[id(step)][0] == number.zfill(9)]

    def ended(self, message: Message, body: bytes) -> Step:
        if (step := self.running.pop(message["key"], None)) is None:
            raise FrameError("a step ended that had not started")
        step |= {name: message[name] for name in _DETAILS if name in message}
        error = message["error"]
        self._text += len(body) + len(error)
        if self._text > MAX_TEXT:
            step |= {"output_truncated": True} if len(body) > KEPT_PAST_LIMIT else {}
            self._text -= max(len(body) - KEPT_PAST_LIMIT, 0) + max(len(error) - KEPT_PAST_LIMIT, 0)
            body, error = head(body, KEPT_PAST_LIMIT), error[:KEPT_PAST_LIMIT]
        duration = round(message["duration"], 6)
        step.update(status=message["status"], output=body.decode(errors="replace"), error=error)
        step.update(duration=duration, elapsed_seconds=duration, completed_at=message["at"])
        if "pid" in message:
            step["child"]["pid"] = message["pid"]
        return step


def fatal_failure(results: list[Step]) -> Step | None:
    return next((step for step in results if step["status"] == "failed" and not step.get("tolerated")), None)


def failure_context(step: Step) -> dict[str, Any]:
    """For a sub-recipe, the exit code and output are those of the step inside it that failed."""
    inner = step
    while deeper := fatal_failure(inner.get("sub_steps", [])):
        inner = deeper
    shared = {name: step[name] for name in ("step_id", "step_name", "phase", "status", "elapsed_seconds", "child")}
    return shared | {name: inner[name] for name in ("exit_code", "recent_output") if name in inner}


def every_step(results: list[Step]) -> Iterator[Step]:
    pending = list(results)
    while pending:
        yield (step := pending.pop())
        pending += step.get("sub_steps", ())
