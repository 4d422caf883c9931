"""Notes which of a run's commits, messages and names hold a secret.

A record holds no secret's value, so this is done when the run ends, while the values are known.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.repos.store import opened
from cloche_sandbox.changes.review import commits
from cloche_sandbox.changes.review.commits import GitWork
from cloche_sandbox.changes.review.screen import text_digest
from cloche_sandbox.changes.review.versions import batches, read_stored
from cloche_sandbox.core.gaps import Cutter
from cloche_sandbox.core.git import Git
from cloche_sandbox.records.state import RunState
from cloche_sandbox.records.store import Record


def secrets_in_git(
    frozen: ChangeSet, record: Record, state: RunState, cutter: Cutter, git: Git
) -> dict[str, Sequence[str]]:
    """Returns the names of secrets, by a file's id or a text's digest. What was noted before a `resume` stays."""
    blobs = Blobs(record.folder)
    found = dict(state.secrets_in_git)
    for history in frozen.git:
        with suppress(ClocheError), opened(history, blobs, git) as store:  # what cannot be read is not shown either
            found |= _secrets_in(commits.read(store, frozen, state.started_at), blobs, cutter)
    return found


def _secrets_in(work: GitWork, blobs: Blobs, cutter: Cutter) -> dict[str, list[str]]:
    diffs = work.diffs()
    texts = {*work.texts(), *(diff.path for diff in diffs), *(ref.name for ref in work.refs)}
    for key, move in work.store.history.upstreams.items():
        texts |= {key, move.new}
    found = {text_digest(text): cutter.held_in([os.fsencode(text)]) for text in texts}
    versions = {side for diff in diffs for side in diff.sides}
    for batch in batches(versions, lambda version: version.size):
        stored = read_stored(batch)
        for version in batch:
            pieces = [stored[version.id]] if version.id in stored else version.pieces(blobs)
            found[version.id] = cutter.held_in(pieces)
    return {key: names for key, names in found.items() if names}
