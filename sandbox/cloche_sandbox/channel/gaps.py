"""Stores text for `resume` with a gap where each secret stood, and fills the gaps from what steps are given.

A gap carries the run's salt, which never enters the container, so a step cannot write one. And the type that fills gaps
is never told a credential, so even a forged gap yields nothing that the container does not have.
"""

import os
import re
from collections.abc import Iterable, Mapping

from cloche_sandbox.channel.masking import Replacer, spellings

NO_SALT = ""  # that of a record from release 0.1.0, whose gaps are the masks themselves


def new_salt() -> str:
    return os.urandom(12).hex()


def _gap(name: str, label: str, salt: str) -> bytes:
    text = f"***{name}***" if salt == NO_SALT else f"***{salt}:{os.fsencode(name).hex()}:{label}***"
    return os.fsencode(text)


def names_of_gaps(pieces: Iterable[bytes], salt: str) -> set[str]:
    """The secrets that were cut out of this content."""
    names: set[str] = set()
    if salt == NO_SALT:
        return names
    pattern, end = re.compile(salt.encode() + rb":((?:[0-9a-f]{2})+):"), b""
    for piece in pieces:
        names |= {os.fsdecode(bytes.fromhex(name.decode())) for name in set(pattern.findall(end + piece))}
        end = (end + piece)[-4096:]  # a gap may lie across two pieces
    return names


class Cutter(Replacer):
    """Leaves a gap for each secret. Where two have one value, the gap is named for the earlier."""

    def __init__(self, secrets: Mapping[str, str], salt: str) -> None:
        gaps: dict[bytes, bytes] = {}
        for name, value in secrets.items():
            for label, form in spellings(value).items():
                gaps.setdefault(form, _gap(name, label, salt))
        super().__init__(gaps)
        self.salt, self.is_idle = salt, not gaps

    def names_in(self, pieces: Iterable[bytes]) -> set[str]:
        """The secrets that this content holds."""
        return names_of_gaps(self.stream(pieces), self.salt)


class Filler(Replacer):
    """Fills gaps. `given` must hold only what the container is given anyway."""

    def __init__(self, given: Mapping[str, str], salt: str) -> None:
        values: dict[bytes, bytes] = {}
        for name, value in given.items():
            for label, form in spellings(value).items():
                values.setdefault(_gap(name, label, salt), form)
        super().__init__(values)
        self.salt = salt

    def lacks(self, pieces: Iterable[bytes]) -> set[str]:
        """The secrets whose gaps in this content would stay open."""
        return names_of_gaps(self.stream(pieces), self.salt)
