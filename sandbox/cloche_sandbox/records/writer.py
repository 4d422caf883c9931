"""Appends to the logs of a run that is going on."""

from contextlib import ExitStack
from typing import BinaryIO

from cloche_runner.shared.frames import pack
from cloche_sandbox.channel.messages import Printed
from cloche_sandbox.core.codec import to_data
from cloche_sandbox.records import audit, journal
from cloche_sandbox.records.files import cut_torn_frame
from cloche_sandbox.records.store import Record

PRINTED_FILE = "logs"


class RecordWriter(ExitStack):
    """Unbuffered, so that a killed run's record has all that it did. It must be given only what has been masked."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self.bytes_written = 0
        self._folder = record.folder
        self._files: dict[str, BinaryIO] = {}

    def add_to_journal(self, entry: journal.Entry) -> None:
        self._append(journal.FILE, journal.packed(entry))

    def add_printed(self, printed: Printed) -> None:
        self._append(PRINTED_FILE, pack({"kind": "log", "key": printed.key, "stream": printed.stream}, printed.body))

    def add_request(self, entry: audit.AuditEntry) -> None:
        self._append(audit.FILE, pack({"kind": "request", **to_data(entry)}))

    def _append(self, name: str, frame: bytes) -> None:
        if name not in self._files:
            self._files[name] = self.enter_context((self._folder / name).open("ab", buffering=0))
        self.bytes_written += len(frame)
        rest = memoryview(frame)
        while rest:
            rest = rest[self._files[name].write(rest) :]


def make_appendable(record: Record) -> None:
    """Call this before a run is resumed, since its logs may end in the middle of a frame."""
    for name in (journal.FILE, PRINTED_FILE, audit.FILE):
        cut_torn_frame(record.folder / name)
