"""What a caller is told while a run goes on. Every text in an event has been masked, but is otherwise a stranger's."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from cloche_sandbox.core.codec import to_data
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.records.journal import Snippet
from cloche_sandbox.records.result_format import ChildData
from cloche_sandbox.records.state import LogPointer


class Source(NamedTuple):
    """The step that an event is about, and when it happened."""

    run_id: str
    recipe_name: str
    step_id: str
    timestamp: str
    step_key: str
    step_path: str
    step_index: int | None
    total_steps: int | None


class StepChanged(NamedTuple):
    """A step has started or ended; or, with the status `running`, this is its heartbeat."""

    source: Source
    step_name: str
    phase: str
    child: ChildData
    status: str
    elapsed_seconds: float
    error: str = ""


class LastLines(NamedTuple):
    """A step has failed, and this is the end of what it printed."""

    source: Source
    snippet: Snippet
    max_lines: int
    max_bytes: int


class ToolBlocked(NamedTuple):
    """A mode has kept an agent from using a tool."""

    source: Source
    tool: str
    mode: str
    rule: str
    reason: str


class RecipeStarted(NamedTuple):
    name: str
    steps: Sequence[str]


class RecipeEnded(NamedTuple):
    name: str
    status: Literal["completed", "paused", "failed"]


class PointerLine(NamedTuple):
    pointer: LogPointer


class Notice(NamedTuple):
    text: str
    detail: bool  # to be shown only on request


class Output(NamedTuple):
    """A piece of what a step printed."""

    step_key: str
    step_path: str
    stream: str
    data: bytes


class ShellOpened(NamedTuple):
    text: str


LoggedEvent = StepChanged | LastLines | ToolBlocked  # these also go to $AMPLIHACK_RECIPE_LOG_JSONL
RunEvent = LoggedEvent | RecipeStarted | RecipeEnded | PointerLine | Notice | Output | ShellOpened

Listener = Callable[[RunEvent], None]
Confirm = Callable[[str], bool]  # asked, on a thread of its own, whether an agent may use a tool


class Controls(NamedTuple):
    """How a run and whoever started it reach each other."""

    listener: Listener
    confirm: Confirm | None
    stop: Stop


_TYPES: dict[type, str] = {
    StepChanged: "step_lifecycle",
    LastLines: "output_snippet",
    ToolBlocked: "mode:tool_blocked",
    RecipeStarted: "recipe",
    RecipeEnded: "recipe",
    PointerLine: "pointer",
    Notice: "notice",
    Output: "output",
    ShellOpened: "shell",
}


def event_data(event: RunEvent) -> dict[str, object]:
    """An event in amplihack's form, as the JSONL log and the API's `on_event` have it."""
    fields = to_data(event)
    data = {"type": _TYPES[type(event)], **fields.pop("source", {}), **fields}
    if isinstance(event, StepChanged) and event.status == "running":
        data["type"] = "heartbeat"
    elif isinstance(event, RecipeStarted):
        data["status"] = "started"
    elif isinstance(event, LastLines):
        snippet = data.pop("snippet")
        data["source"] = snippet.pop("source")
        data["stream"] = snippet.pop("stream")
        data["recent_output"] = snippet
    return data
