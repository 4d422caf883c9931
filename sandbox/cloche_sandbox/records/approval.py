"""The gate after a stage. A decision is written in the journal as the gate's outcome, which `resume` then replays."""

import time
from typing import Any

from cloche_policy.tokens import holds_token
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import pack
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.records.results import PAUSED
from cloche_sandbox.records.store import Record


def decide(record: Record, message: str, *, deny: bool) -> str:
    """Returns the stage's name. The caller holds the record's lock."""
    facts = record.read()
    if facts["status"] != PAUSED:
        raise ClocheError(f"Run {record.id[:8]} is not waiting for approval.")
    if holds_token(message):
        raise ClocheError(
            "The message holds what looks like a secret, and a message is stored in the run's record. "
            "Leave it out, and give it to `cloche runs resume` with --env."
        )
    gate: dict[str, Any] = facts["gate"]
    if deny:
        record.write(
            facts | {"status": "denied", "error": f"stage '{gate['stage']}' was denied: {message or 'no reason given'}"}
        )
    else:
        with (record.folder / "journal").open("ab") as journal:
            journal.write(
                pack({"kind": "approved", "key": gate["key"], "at": timestamp()}, message.encode(errors="replace"))
            )
        record.write(
            facts | {"status": "approved", "error": f"stage '{gate['stage']}' is approved; the run has yet to go on"}
        )
    return str(gate["stage"])


def require_open(record: Record) -> None:
    """Before a resume. A gate whose time is up takes the recipe's default."""
    facts = record.read()
    if facts["status"] == PAUSED:
        gate = facts["gate"]
        if not gate["timeout"] or time.time() < gate["since"] + gate["timeout"]:
            raise ClocheError(
                f"Stage '{gate['stage']}' is waiting for approval: `cloche runs approve {record.id[:8]}`."
            )
        decide(record, "" if gate["approves"] else "its time ran out", deny=not gate["approves"])
    if (facts := record.read())["status"] == "denied":
        raise ClocheError(f"Run {record.id[:8]} has ended: {facts['error']}.")
