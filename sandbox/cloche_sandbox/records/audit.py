"""A run's audit log: each request that steps made of the gateway."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from cloche_sandbox.core.codec import Misfit, from_data
from cloche_sandbox.records.files import read_frames
from cloche_sandbox.records.store import Record

FILE = "network"


class AuditEntry(NamedTuple):
    """One request. Exactly one of its last four fields says how it ended."""

    at: str
    steps: Sequence[str]  # the paths of those that were running, since the gateway cannot tell whose it was
    method: str = ""
    host: str = ""
    path: str = ""
    model: bool = False  # an agent's request to its model
    status: int | None = None
    tunnel: bool = False  # what went through it cannot be seen
    refused: str = ""
    failed: str = ""


def read(record: Record) -> Iterator[AuditEntry]:
    """Every entry, up to the first that is not whole."""
    with suppress(Misfit):
        for header, _ in read_frames(record.folder / FILE):
            yield from_data(AuditEntry, header, allow_unknown=True)
