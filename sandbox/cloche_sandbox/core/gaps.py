"""Stores text for `resume` with a gap where each secret stood, and fills the gaps from what steps are given.

A gap carries the run's salt, which never enters the sandbox, so a step cannot write one. And the type that fills gaps
is never told a credential, so even a forged gap yields nothing that the sandbox does not have.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from cloche_sandbox.core.masking import Replacer, spellings

MAX_GAP_BYTES = 4096
NO_SALT = ""  # that of a record in format version 1, whose gaps are the masks themselves
_NAME_IN_GAP = rb":((?:[0-9a-f]{2})+):"  # in hex, after the salt


def new_salt() -> str:
    """Makes the random text that sets one run's gaps apart from anything that a step writes."""
    return os.urandom(12).hex()


def _gap(name: str, label: str, salt: str) -> bytes:
    if salt == NO_SALT:
        return os.fsencode(f"***{name}***")
    return os.fsencode(f"***{salt}:{os.fsencode(name).hex()}:{label}***")


class Cutter(Replacer):
    """Leaves a gap for each secret. Where two have one value, the gap is named for the earlier."""

    def __init__(self, secrets: Mapping[str, str], salt: str) -> None:
        gaps: dict[bytes, bytes] = {}
        self._names: dict[bytes, str] = {}  # by gap
        for name, value in secrets.items():
            for label, form in spellings(value).items():
                if form not in gaps:
                    gaps[form] = _gap(name, label, salt)
                    self._names[gaps[form]] = name
        super().__init__(gaps)

    def names_cut_from(self, pieces: Iterable[bytes]) -> list[str]:
        """Names the secrets that were cut out of this content. With no secrets, it is not even read."""
        if not self._names:
            return []
        names: set[str] = set()
        for window in _windows(pieces):
            names |= {name for gap, name in self._names.items() if gap in window}
        return sorted(names)

    def held_in(self, pieces: Iterable[bytes]) -> list[str]:
        """Names the secrets that this content holds."""
        return self.names_cut_from(self.stream(pieces))


class Filler(Replacer):
    """Fills gaps. `given` must hold only what the sandbox is given anyway."""

    def __init__(self, given: Mapping[str, str], salt: str) -> None:
        values: dict[bytes, bytes] = {}
        for name, value in given.items():
            for label, form in spellings(value).items():
                values.setdefault(_gap(name, label, salt), form)
        super().__init__(values)
        self._salt = salt

    def lacks(self, pieces: Iterable[bytes]) -> list[str]:
        """Names the secrets whose gaps in this content would stay open."""
        if self._salt == NO_SALT:  # a gap cannot be told from text
            return []
        hex_names: set[bytes] = set()
        for window in _windows(self.stream(pieces)):
            hex_names.update(re.findall(self._salt.encode() + _NAME_IN_GAP, window))
        return sorted(os.fsdecode(bytes.fromhex(name.decode())) for name in hex_names)


def _windows(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the pieces, each with the end of the one before, since a gap may lie across two."""
    window = b""
    for piece in pieces:
        window = window[-MAX_GAP_BYTES:] + piece
        yield window
