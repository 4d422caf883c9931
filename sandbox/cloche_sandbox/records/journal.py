"""A run's journal: what each step did, in order. The result is rebuilt from it, and `resume` replays it."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cloche_runner.shared.frames import Message, pack
from cloche_sandbox.channel.messages import Ended, Started, Stream
from cloche_sandbox.core.codec import Misfit, from_data, to_data
from cloche_sandbox.records.files import cut_torn_frame, read_frames
from cloche_sandbox.records.store import Record

FILE = "journal"


class Snippet(NamedTuple):
    """The last lines that a failed step printed on one stream."""

    source: str
    stream: Stream
    line_count: int
    byte_count: int
    truncated: bool
    text: str


class StepStart(NamedTuple):
    message: Started
    at: str


class StepEnd(NamedTuple):
    message: Ended
    at: str  # empty for a step whose end the journal lacks
    recent_output: Sequence[Snippet] = ()
    tools_blocked: int = 0


class OutputWithGaps(NamedTuple):
    """Comes before the end of a step whose output held a secret. It has a gap in place of each mask."""

    key: str
    body: bytes


class Approval(NamedTuple):
    """The outcome of a gate. The body is the operator's message."""

    key: str
    at: str
    body: bytes


class Resumed(NamedTuple):
    """The run was taken up again here, so the steps that had finished are reported once more."""


Entry = StepStart | StepEnd | OutputWithGaps | Approval | Resumed

_KINDS: dict[type[Entry], str] = {
    StepStart: "started",
    StepEnd: "ended",
    OutputWithGaps: "replayable",
    Approval: "approved",
    Resumed: "resumed",
}
_BY_KIND: dict[str, type[Entry]] = {kind: entry for entry, kind in _KINDS.items()}


def packed(entry: Entry) -> bytes:
    """An entry as a frame. The fields of a step's message stand beside the entry's own."""
    fields = to_data(entry)
    header = {"kind": _KINDS[type(entry)], **fields.pop("message", {}), **fields}
    body = header.pop("body", b"")
    return pack(header, body)


def read(record: Record) -> Iterator[Entry]:
    """Every entry, up to the first that is not whole."""
    try:
        for header, body in read_frames(record.folder / FILE):
            yield _entry_from(header, body)
    except (Misfit, KeyError):
        return


def _entry_from(header: Message, body: bytes) -> Entry:
    fields = {**header, "body": body}
    entry: Entry = from_data(_BY_KIND[header["kind"]], {**fields, "message": fields}, allow_unknown=True)
    return entry


def append(record: Record, entry: Entry) -> None:
    """Adds one entry between two stretches of a run. `RecordWriter` adds those of its steps."""
    cut_torn_frame(record.folder / FILE)
    with (record.folder / FILE).open("ab") as file:
        file.write(packed(entry))


def size(record: Record) -> int:
    """The journal's length in bytes."""
    path = record.folder / FILE
    return path.stat().st_size if path.exists() else 0


def has_step_after(record: Record, resumed_at: int) -> bool:
    """Whether a run that was resumed when its journal was so long has reached a step since."""
    return size(record) > resumed_at + len(packed(Resumed()))


def cut_back(record: Record, length: int) -> None:
    """Drops all that was added since the journal had this length."""
    if size(record):
        os.truncate(record.folder / FILE, length)
