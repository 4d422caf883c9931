"""What the text of a review says in short. The data has all of it in full."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cloche_sandbox.api.review import FileDiff, GitWork, Version

_SIGNATURE = (
    r"(?m)^gpgsig(?:-sha256)? -----BEGIN (SSH SIGNATURE|PGP SIGNATURE|SIGNED MESSAGE)-----\n"
    r"(?: [A-Za-z0-9+/=]*\n)+ -----END \1-----(?:\n $)?$\n?"
)


class Renamed(NamedTuple):
    """A file with the same content and mode at a new path."""

    old: str
    new: str


def with_renames(diffs: Sequence[FileDiff]) -> list[FileDiff | Renamed]:
    """A deletion and an addition of the same file become one, in the addition's place."""
    deleted = defaultdict(list)
    for diff in reversed(diffs):
        if diff.old and diff.old.size and not diff.new:
            deleted[_identity(diff.old)].append(diff)
    sources = {}
    for diff in diffs:
        if diff.new and not diff.old and (same := deleted.get(_identity(diff.new))):
            sources[diff] = same.pop()
    moved = set(sources.values())
    return [Renamed(sources[diff].path, diff.path) if diff in sources else diff for diff in diffs if diff not in moved]


def _identity(version: Version) -> tuple[str, str, int | None]:
    return version.id, version.mode, version.node.mode if version.node else None


def without_signature(headers: str) -> str:
    """A signature that has anything but base64 in it stays."""
    return re.sub(_SIGNATURE, "", headers)


def empty_stash_parts(work: GitWork) -> set[str]:
    """The commits in which git notes, for a stash, that nothing was staged."""
    stashes = {stash.commit for stash in work.stashes}
    indexes = {commit.parents[1] for commit in work.commits if commit.id in stashes and len(commit.parents) > 1}
    return {
        commit.id
        for commit in work.commits
        if commit.id in indexes
        and not (commit.files or commit.other_headers)
        and re.fullmatch(r"index on .*\n?", commit.message)
    }
