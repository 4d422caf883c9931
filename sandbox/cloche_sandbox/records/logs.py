"""Reads what a past run's steps printed, and what they asked of the gateway."""

from collections.abc import Iterator
from typing import NamedTuple

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.records import audit
from cloche_sandbox.records.files import read_frames
from cloche_sandbox.records.outcome import past_steps
from cloche_sandbox.records.store import Record
from cloche_sandbox.records.writer import PRINTED_FILE


class LogPiece(NamedTuple):
    step_path: str
    stream: str
    data: bytes  # it may end in the middle of a line, or of a character


def printed(record: Record, step: str | None) -> Iterator[LogPiece]:
    """In order; with `step`, only what that step and those below it printed."""
    record.read()
    paths = {key: path for key, path in past_steps(record).paths.items() if _is_within(path, step)}
    if step and not paths:
        raise ClocheError(f"Run {record.short_id} has no step '{step}'; `cloche runs show` lists its steps.")
    for header, body in read_frames(record.folder / PRINTED_FILE):
        if header["key"] in paths:
            yield LogPiece(paths[header["key"]], header["stream"], body)


def requests(record: Record, step: str | None) -> list[audit.AuditEntry]:
    """In order; with `step`, only those that were made while it ran."""
    record.read()
    return [
        entry for entry in audit.read(record) if step is None or any(_is_within(path, step) for path in entry.steps)
    ]


def _is_within(path: str, step: str | None) -> bool:
    return step is None or f"/{step}/" in f"/{path}/"
