"""Adds files' content to a record's `blobs`. A sparse file's holes are holes there too."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model.nodes import Piece


class Position(NamedTuple):
    """Says how far a writer has come, so that it can go back there."""

    offset: int
    used: int


class BlobWriter:
    """Appends to the `blobs` in a record's folder, and counts the space that this takes."""

    def __init__(self, folder: Path) -> None:
        self._file = (folder / "blobs").open("ab")  # what is there stays good
        self.offset = self._size_before = self._file.tell()
        self.used = 0  # the bytes added, less holes

    def write(self, piece: Piece) -> None:
        """Appends data, or a hole."""
        if isinstance(piece, int):
            self._end_at(self.offset + piece)
        else:
            self._file.write(piece)
            self.offset += len(piece)
            self.used += len(piece)

    def position(self) -> Position:
        """Gives the place at which the next piece will be written."""
        return Position(self.offset, self.used)

    def go_back(self, position: Position) -> None:
        """Drops what was written since `position`."""
        if position.offset != self.offset:
            self._end_at(position.offset)
        self.used = position.used

    def _end_at(self, offset: int) -> None:
        self._file.flush()
        os.ftruncate(self._file.fileno(), offset)
        self.offset = offset

    def abandon(self) -> None:
        """Closes the file, and drops all that was added."""
        with suppress(OSError):
            self._file.close()
        os.truncate(self._file.name, self._size_before)

    def flush(self) -> None:
        """Makes what was written readable."""
        self._file.flush()

    def close(self) -> None:
        """Closes the file, and keeps what was added."""
        self._file.close()
