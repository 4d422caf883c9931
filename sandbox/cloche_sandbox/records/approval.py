"""The gate after a stage. A decision is written in the journal as the gate's outcome, which `resume` then replays."""

import time

from cloche_policy.tokens import holds_token
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.records import journal
from cloche_sandbox.records.state import RunStatus
from cloche_sandbox.records.store import Record


def decide(record: Record, message: str, *, deny: bool) -> str:
    """Approves or denies the stage that a run is waiting at, and returns its name. The caller holds the lock."""
    state = record.read()
    gate = state.gate
    if state.status is not RunStatus.PAUSED or gate is None:
        raise ClocheError(f"Run {record.short_id} is not waiting for approval.")
    if holds_token(message):
        raise ClocheError(
            "The message holds what looks like a secret, and a message is stored in the run's record. "
            "Leave it out, and give it to `cloche runs resume` with --env."
        )
    if deny:
        error = f"stage '{gate.stage}' was denied: {message or 'no reason given'}"
        record.write(state._replace(status=RunStatus.DENIED, error=error))
    else:
        journal.append(record, journal.Approval(gate.key, timestamp(), message.encode(errors="replace")))
        error = f"stage '{gate.stage}' is approved; the run has yet to go on"
        record.write(state._replace(status=RunStatus.APPROVED, error=error))
    return gate.stage


def require_open(record: Record) -> None:
    """Raises ClocheError if a gate keeps the run from being resumed. One whose time is up takes its default."""
    state = record.read()
    gate = state.gate
    if state.status is RunStatus.PAUSED and gate:
        if not gate.timeout or time.time() < gate.since + gate.timeout:
            raise ClocheError(f"Stage '{gate.stage}' is waiting for approval: `cloche runs approve {record.short_id}`.")
        decide(record, "" if gate.approves else "its time ran out", deny=not gate.approves)
        state = record.read()
    if state.status is RunStatus.DENIED:
        raise ClocheError(f"Run {record.short_id} has ended: {state.error}.")
