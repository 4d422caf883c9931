"""Reads what a past run's steps printed, and what they asked of the gateway."""

from collections.abc import Iterator

from cloche_sandbox.api.finding import found_run
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.codec import to_data
from cloche_sandbox.records import logs
from cloche_sandbox.records.audit import AuditEntry
from cloche_sandbox.records.logs import LogPiece

__all__ = ["AuditEntry", "LogPiece", "printed", "requests", "to_data"]


def printed(run_id: str | None, step: str | None, caller: Caller) -> Iterator[LogPiece]:
    """What a run's steps printed, or one of them."""
    with found_run(run_id, caller) as record:
        yield from logs.printed(record, step)


def requests(run_id: str | None, step: str | None, caller: Caller) -> list[AuditEntry]:
    """What a run's steps asked of the gateway, or what was asked while one of them ran."""
    with found_run(run_id, caller) as record:
        return logs.requests(record, step)
