"""What a transaction writes down before it acts, so that a later command can settle it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cloche_sandbox.changes.model.host_tree import Mark
from cloche_sandbox.changes.repos.update import Update
from cloche_sandbox.records.state import ChangeState

STAGES = "stages.json"  # a Stages
OPENED = "opened.json"  # a FilePlan with only the modes of the directories that were opened to be read
GIT = "git.json"  # a GitPlan
MOVES = "moves.json"  # a FilePlan
MOVED = "moved.json"  # the name that MOVES gets once the files are settled, and git is still to be


class Stages(NamedTuple):
    """The staging folders, one for each file system."""

    stages: Sequence[str]


class Modes(NamedTuple):
    """A directory's mode before and after. None means that there is no directory then."""

    before: int | None
    after: int | None


class Rename(NamedTuple):
    """A new file that is put at `path` from its `place` in a staging folder, or an old one that is taken there."""

    path: str
    place: str
    is_put: bool
    mark: Mark | None = None  # of the file that is put


class FilePlan(NamedTuple):
    """What a transaction does to files."""

    goal: ChangeState  # of the run's changes, once the transaction has succeeded
    moves: Sequence[Rename]  # in their order
    modes: Mapping[str, Modes]  # by directory
    inside: Sequence[Mark | None] = ()  # of all that is in the new directories
    since: int | None = None  # in nanoseconds; format version 1 noted this time in place of `inside`


class GitPlan(NamedTuple):
    """What a transaction does in git."""

    goal: ChangeState
    updates: Sequence[Update]
    untrusted: Sequence[str] = ()  # the workspaces' old and new places, from which no program may be taken
