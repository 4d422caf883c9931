"""All that is known of how a run went: the same for one that has just ended and for one read from its record."""

from collections.abc import Sequence
from typing import NamedTuple

from cloche_sandbox.channel.messages import Ended
from cloche_sandbox.records import journal
from cloche_sandbox.records.state import RunState, RunStatus
from cloche_sandbox.records.steps import Step, StepTree
from cloche_sandbox.records.store import Record


class Outcome(NamedTuple):
    state: RunState
    steps: Sequence[Step] = ()
    context: object = None  # the final one, if it was asked for; it is never stored, since it can be large


class PastSteps(NamedTuple):
    tree: StepTree  # since the run was last resumed
    paths: dict[str, str]  # by key, of every step that it ever started


def past_steps(record: Record) -> PastSteps:
    """A run's steps, from its journal."""
    tree = StepTree()
    paths = {}
    for entry in journal.read(record):
        if isinstance(entry, journal.StepStart):
            paths[entry.message.key] = tree.start(entry).path
        elif isinstance(entry, journal.StepEnd):
            tree.end(entry)
        elif isinstance(entry, journal.Resumed):
            tree = StepTree()
    return PastSteps(tree, paths)


def read_outcome(record: Record) -> Outcome:
    """A run that is over has no running step, so any that the journal leaves open has failed."""
    state = record.read()
    tree = past_steps(record).tree
    if state.status is not RunStatus.RUNNING:
        for key, step in tree.running().items():
            error = f"Step '{step.id}' did not finish: {state.error or 'the record was cut short'}"
            tree.end(journal.StepEnd(Ended(key, "failed", error, duration=0.0), at=""))
    steps = tree.steps()
    if len(steps) < state.step_count:
        state = state.noting("Warning: this record was cut short, so some steps are missing.")
    return Outcome(state, steps)
