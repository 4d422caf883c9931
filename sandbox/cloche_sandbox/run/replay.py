"""Gives a resumed run what its finished steps made: their outputs from the journal, and their files.

A secret was stored as a gap. A `Filler` closes it, and knows only the secrets that steps are given anyway.
"""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.messages import Replayed, ReplayedDetails
from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.channel.messages import Ended, Started
from cloche_sandbox.core.gaps import Filler
from cloche_sandbox.records import journal
from cloche_sandbox.records.store import Record


class Progress(NamedTuple):
    finished: dict[str, Replayed]  # by key
    unfinished: list[str]  # the ids of the bash and agent steps that began, and so will run a second time


def progress_of(record: Record, filler: Filler) -> Progress:
    """How far the run had got."""
    started: dict[str, Started] = {}
    with_gaps: dict[str, bytes] = {}
    finished: dict[str, Replayed] = {}
    for entry in journal.read(record):
        if isinstance(entry, journal.StepStart):
            started[entry.message.key] = entry.message
            with_gaps.pop(entry.message.key, None)
        elif isinstance(entry, journal.OutputWithGaps):
            with_gaps[entry.key] = entry.body
        elif isinstance(entry, journal.Approval):
            message = entry.body.decode()
            finished[entry.key] = {"status": "completed", "output": message, "error": "", "whole": True, "details": {}}
        elif isinstance(entry, journal.StepEnd) and _is_final(entry.message):
            key = entry.message.key
            output = with_gaps.get(key, entry.message.body)
            require_filled(record, filler.lacks([output]), f"the output of step '{started[key].id}'")
            finished[key] = _replayed(started[key], entry.message, os.fsdecode(filler.data(output)))
    unfinished = [
        step.id
        for key, step in started.items()
        if key not in finished and step.runs and step.phase in ("bash", "agent")
    ]
    return Progress(finished, unfinished)


def earlier_files(record: Record, frozen: ChangeSet, filler: Filler) -> Iterator[bytes]:
    """The frames that write the run's changes again. Raises ClocheError at once if a gap would stay open."""
    blobs = Blobs(record.folder)
    for change in frozen.private:
        if frozen.areas[change.area].role == "results" and change.after and change.after.type == "file":
            require_filled(record, filler.lacks(blobs.pieces(change.after)), f"its file {change.path}")
    return _frames(frozen, blobs, filler)


def require_filled(record: Record, lacking: Sequence[str], where: str) -> None:
    """Raises ClocheError if a secret is `lacking`. Steps would otherwise go on with a gap in place of a value."""
    if lacking:
        raise ClocheError(
            f"Run {record.short_id} cannot be taken up again: {where} held the secret {lacking[0]}, which is never "
            "stored. Steps are not given it now, so start a new run."
        )


def _is_final(ended: Ended) -> bool:
    return ended.status in ("completed", "skipped") or bool(ended.tolerated)


def _replayed(started: Started, ended: Ended, output: str) -> Replayed:
    details: ReplayedDetails = {}
    if ended.usage is not None:
        details["usage"] = dict(ended.usage)
    if ended.exit_code is not None:
        details["exit_code"] = ended.exit_code
    if ended.recovered is not None:
        details["recovered"] = ended.recovered
    # A sub-recipe or loop that succeeded by itself is entered again, since its steps made the context.
    is_entered = started.phase in ("recipe", "loop") and ended.status != "failed" and ended.recovered is None
    return {"status": ended.status, "output": output, "error": ended.error, "whole": not is_entered, "details": details}


def _frames(frozen: ChangeSet, blobs: Blobs, filler: Filler) -> Iterator[bytes]:
    for change in (*frozen.changes, *frozen.private):
        node = change.after
        if node is None:
            yield file_tree.bare_frame(change.area, change.path, "gone")
        elif node.type != "file":
            yield file_tree.bare_frame(change.area, change.path, node.type, node.mode, target=node.content)
        else:
            yield file_tree.bare_frame(change.area, change.path, "file", node.mode, mtime=node.mtime, more=True)
            if frozen.areas[change.area].role == "results":  # only these were stored with gaps
                yield from file_tree.data_frames(filler.stream(blobs.pieces(node)))
            else:
                yield from file_tree.data_frames(blobs.sparse_pieces(node))
