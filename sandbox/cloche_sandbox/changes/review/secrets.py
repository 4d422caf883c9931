"""Keeps a run's secrets out of its review.

A record holds no secret's value, so what holds one is noted when the run ends, while the values are known.
"""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.repos.store import opened
from cloche_sandbox.changes.review import commits, patch
from cloche_sandbox.changes.review.commits import GitWork
from cloche_sandbox.changes.review.versions import Compared, Version, batches, read_stored
from cloche_sandbox.core.gaps import Cutter
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.masking import without_tokens
from cloche_sandbox.core.redaction import from_names
from cloche_sandbox.records.state import RunState
from cloche_sandbox.records.store import Record


def secrets_in_git(
    frozen: ChangeSet, record: Record, state: RunState, cutter: Cutter, git: Git
) -> dict[str, Sequence[str]]:
    """The names of secrets, by the id of a file or the digest of a text. What was noted before a `resume` stays."""
    blobs = Blobs(record.folder)
    found = dict(state.secrets_in_git)
    for history in frozen.git:
        with suppress(ClocheError), opened(history, blobs, git) as store:  # what cannot be read is not shown either
            found |= _secrets_in(commits.read(store, frozen, state.started_at), blobs, cutter)
    return found


def _secrets_in(work: GitWork, blobs: Blobs, cutter: Cutter) -> dict[str, list[str]]:
    diffs = work.diffs()
    texts = {*work.texts(), *(diff.path for diff in diffs), *(ref.name for ref in work.refs)}
    texts |= {text for key, move in work.store.history.upstreams.items() for text in (key, move.new)}
    found = {_digest(text): cutter.held_in([os.fsencode(text)]) for text in texts}
    for batch in batches({side for diff in diffs for side in diff.sides}, lambda side: side.size):
        stored = read_stored(batch)
        for side in batch:
            found[side.id] = cutter.held_in([stored[side.id]] if side.id in stored else side.pieces(blobs))
    return {key: names for key, names in found.items() if names}


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


class Screen:
    """Masks what is shown. Off a terminal, where it may be kept in a log, what cannot be masked is left out."""

    def __init__(self, state: RunState, environ: Mapping[str, str], *, is_terminal: bool) -> None:
        self.redaction = from_names(state.masked, state.secret_context, state.salt, environ)
        self._noted = state.secrets_in_git
        self._is_terminal = is_terminal

    def text(self, text: str) -> str:
        """A message or a name."""
        masked = self.redaction.masker.text(text)
        noted = self._noted.get(_digest(text), ()) if self._noted else ()
        if not noted:
            return masked
        unmasked = [name for name in noted if f"***{name}***" not in masked]
        if unmasked and not self._is_terminal:
            return f"(withheld, since it holds the secret {unmasked[0]})"
        return os.fsdecode(without_tokens(os.fsencode(masked)))

    def held_by(self, version: Version, blobs: Blobs) -> Sequence[str]:
        return self._noted.get(version.id) or self.redaction.files.held_in(version.pieces(blobs))

    def _held(self, compared: Compared) -> list[str]:
        diff = compared.diff
        names = [*diff.secrets]
        for key in [*(side.id for side in diff.sides), _digest(diff.path)] if self._noted else ():
            names += self._noted.get(key, ())
        return names or self.redaction.files.held_in([os.fsencode(diff.path), *(compared.texts or ())])

    def withholds(self, compared: Compared) -> str:
        """The secret for which a file's patch is left out, or nothing."""
        return "" if self._is_terminal else next(iter(self._held(compared)), "")

    def patch(self, compared: Compared) -> bytes:
        """For reading."""
        if secret := self.withholds(compared):
            path = self.text(compared.diff.path).replace("\n", "\\n")
            return os.fsencode(f"Withheld: {path}, which holds the secret {secret}. A terminal shows it.\n")
        shown = self.redaction.masker.data(patch.readable(compared))
        if not self._held(compared):
            return shown
        # Git ends a hunk's header with the start of an earlier line, which may be a part of the secret.
        return without_tokens(re.sub(rb"(?m)^(@@ [^@]* @@).*", rb"\1", shown))
