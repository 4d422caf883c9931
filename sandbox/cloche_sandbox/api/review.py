"""Reads a run's changes: as plain data, or as the `Review` from which the commands make text."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cloche_sandbox.api.arguments import caller_or_here
from cloche_sandbox.api.finding import found_run
from cloche_sandbox.changes.model.change_set import Change, Key
from cloche_sandbox.changes.model.history import Checkout, is_branch
from cloche_sandbox.changes.review.commits import GitWork, NewCommit, RefChange
from cloche_sandbox.changes.review.versions import Compared, FileDiff, Version
from cloche_sandbox.changes.review.whole import Review, review_of
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.records import reviewed

if TYPE_CHECKING:
    from cloche_sandbox.changes.review.data import ReviewData

__all__ = [
    "Change",
    "Checkout",
    "Compared",
    "FileDiff",
    "GitWork",
    "Key",
    "NewCommit",
    "RefChange",
    "Review",
    "Version",
    "as_data",
    "diff",
    "is_branch",
    "reviewing",
]


def diff(
    run_id: str | None = None, *, ignored: bool = False, fetched: bool = False, caller: Caller | None = None
) -> "ReviewData":
    """Returns a run's commits and other changes, as `cloche runs diff -f json` gives them."""
    with reviewing(run_id, caller_or_here(caller), ignored=ignored, fetched=fetched) as review:
        return as_data(review)


def as_data(review: Review) -> "ReviewData":
    """Returns an open review as plain data, with the run's secrets masked or left out."""
    from cloche_sandbox.changes.review import data  # a review as text does without its many types

    return data.as_data(review)


@contextmanager
def reviewing(
    run_id: str | None, caller: Caller, *, ignored: bool, fetched: bool, is_terminal: bool = False
) -> Iterator[Review]:
    """Opens a run's review, and notes that it is the one that has been read."""
    with found_run(run_id, caller) as record:
        reviewed.note(record)
        with review_of(record, caller, with_ignored=ignored, with_fetched=fetched, is_terminal=is_terminal) as review:
            yield review
