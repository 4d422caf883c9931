"""Keeps a run's secrets out of what its review shows."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence

from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.review import patch
from cloche_sandbox.changes.review.versions import Compared, Version
from cloche_sandbox.core.masking import without_tokens
from cloche_sandbox.core.redaction import from_names
from cloche_sandbox.records.state import RunState

# Git ends a hunk's header with the start of an earlier line, which may be a part of a secret.
_HUNK_HEADER = rb"(?m)^(?P<line_numbers>@@ [^@]* @@).*"


def text_digest(text: str) -> str:
    """Returns the key under which a record notes the secrets that a text holds."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()


class Screen:
    """Masks what is shown. Off a terminal, where it may be kept in a log, what cannot be masked is left out."""

    def __init__(self, state: RunState, environ: Mapping[str, str], *, is_terminal: bool) -> None:
        self.redaction = from_names(state.secret_variables, state.secret_context, state.salt, environ)
        self._noted = state.secrets_in_git
        self._is_terminal = is_terminal

    def text(self, text: str) -> str:
        """Returns a message or a name as it may be shown."""
        masked = self.redaction.masker.text(text)
        noted = self._noted.get(text_digest(text), ()) if self._noted else ()
        if not noted:
            return masked
        unmasked = [name for name in noted if f"***{name}***" not in masked]
        if unmasked and not self._is_terminal:
            return f"(withheld, since it holds the secret {unmasked[0]})"
        return os.fsdecode(without_tokens(os.fsencode(masked)))

    def held_by(self, version: Version, blobs: Blobs) -> Sequence[str]:
        """Returns the names of the secrets that one version of a file holds."""
        return self._noted.get(version.id) or self.redaction.files.held_in(version.pieces(blobs))

    def withholds(self, compared: Compared) -> str:
        """Returns the secret for which a file's patch is left out, or nothing."""
        if self._is_terminal:
            return ""
        secrets = self._secrets_in(compared)
        return secrets[0] if secrets else ""

    def patch(self, compared: Compared) -> bytes:
        """Returns a file's patch for reading, masked, or a line that says why it is withheld."""
        if secret := self.withholds(compared):
            path = self.text(compared.diff.path).replace("\n", "\\n")
            return os.fsencode(f"Withheld: {path}, which holds the secret {secret}. A terminal shows it.\n")
        shown = self.redaction.masker.data(patch.readable(compared))
        if not self._secrets_in(compared):
            return shown
        return without_tokens(re.sub(_HUNK_HEADER, rb"\g<line_numbers>", shown))

    def _secrets_in(self, compared: Compared) -> list[str]:
        """Returns those that were noted when the run ended, or else those whose values are known now."""
        diff = compared.diff
        names = list(diff.secrets)
        if self._noted:
            for side in diff.sides:
                names += self._noted.get(side.id, ())
            names += self._noted.get(text_digest(diff.path), ())
        if names:
            return names
        contents = [os.fsencode(diff.path)]
        if compared.texts:
            contents += [compared.texts.old, compared.texts.new]
        return self.redaction.files.held_in(contents)
