"""Finds the run that an argument names."""

from collections.abc import Iterator
from contextlib import contextmanager

from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.faults import explained
from cloche_sandbox.records.directories import find_run
from cloche_sandbox.records.store import Record
from cloche_sandbox.run.upkeep import open_store


@contextmanager
def found_run(run_id: str | None, caller: Caller) -> Iterator[Record]:
    """A run by its id or the start of that; else the latest of the caller's directory. It is not locked.

    Within the context, a fault of this machine's, such as a full disk, becomes a ClocheError.
    """
    with explained(caller.environ):
        yield find_run(open_store(caller), run_id, caller.cwd)
