"""Describes a transaction's intent log, which it writes before it acts, so that a later command can recover.

The log is a folder in the state directory, with a file for each of the records here.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_policy.folders import INTENT_LOGS
from cloche_sandbox.changes.model.host_tree import Mark
from cloche_sandbox.changes.repos.update import Update
from cloche_sandbox.records.state import ChangeState
from cloche_sandbox.records.store import Record

SWAP_FOLDERS = "stages.json"  # a SwapFolders
OPENED = "opened.json"  # a FilePlan with only the modes of the directories that were opened to be read
GIT = "git.json"  # a GitPlan
MOVES = "moves.json"  # a FilePlan
MOVED = "moved.json"  # the name that MOVES gets once the files are in order, and git may not be yet


def intent_log_of(record: Record) -> Path:
    """Gives the folder of a run's intent log. It exists only while a transaction is unfinished."""
    return record.store_folder / INTENT_LOGS / record.id


class SwapFolders(NamedTuple):
    """Lists the folders in which new files are built and old ones are put aside, one for each file system."""

    stages: Sequence[str]


class Modes(NamedTuple):
    """Holds a directory's mode before and after. None means that there is no directory then."""

    before: int | None
    after: int | None


class Rename(NamedTuple):
    """Puts a new file at `path` from its `place` in a swap folder, or takes an old one there."""

    path: str
    place: str
    is_put: bool
    mark: Mark | None = None  # of the file that is put


class FilePlan(NamedTuple):
    """Says what a transaction does to files."""

    goal: ChangeState  # of the run's changes, once the transaction has succeeded
    moves: Sequence[Rename]  # in their order
    modes: Mapping[str, Modes]  # by directory
    inside: Sequence[Mark | None] = ()  # of all that is in the new directories
    since: int | None = None  # in nanoseconds; format version 1 noted this time in place of `inside`


class GitPlan(NamedTuple):
    """Says what a transaction does in git."""

    goal: ChangeState
    updates: Sequence[Update]
    untrusted: Sequence[str] = ()  # the workspaces' old and new places, from which no program may be taken
