"""Describes what a run did to one repository, as plain data that has been checked."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Never

from cloche_sandbox.changes.model.nodes import Node
from cloche_sandbox.core.repository import Repository

NOTHING: Mapping[str, Never] = MappingProxyType({})
GITLINK = "160000"  # git's mode for a submodule
LINK = "120000"  # and for a symbolic link


class Move(NamedTuple):
    """Holds the old and new value of a ref, a HEAD or a setting. An empty text means that there is none."""

    old: str
    new: str


class FileMove(NamedTuple):
    """Holds the old and new text of one of git's small files, such as MERGE_MSG. None means that there is none."""

    old: str | None
    new: str | None


class Entry(NamedTuple):
    """Holds what an index has for one path."""

    stages: tuple[str, ...] = ()  # each is "MODE OBJECT STAGE", and a conflict has several
    is_skipped: bool = False  # as outside a sparse checkout
    is_assumed_unchanged: bool = False
    is_intended: bool = False  # by `git add -N`


class Staged(NamedTuple):
    """Holds a path's entry in an index before and after the run."""

    old: Entry
    new: Entry


class Stashed(NamedTuple):
    """Describes one stash."""

    commit: str
    message: str


class StashMove(NamedTuple):
    """Holds the list of stashes before and after the run, newest first."""

    old: Sequence[Stashed] = ()
    new: Sequence[Stashed] = ()

    @property
    def has_changed(self) -> bool:
        """Tells whether the two lists differ."""
        return list(self.old) != list(self.new)


class Checkout(NamedTuple):
    """Describes what a run did to one working tree's HEAD, index and unfinished work."""

    top: str
    repository: Repository | None  # None: the run made it
    head: Move  # each is a branch's full name, or a commit
    commit: str = ""  # the one that the run left it at
    staged: Mapping[str, Staged] = NOTHING
    refs: Mapping[str, Move] = NOTHING  # its own, such as CHERRY_PICK_HEAD
    files: Mapping[str, FileMove] = NOTHING  # by path in its git directory: the state of a merge or a rebase
    removed_index: str = ""  # if the run removed this worktree, the digest of the index that it found there

    @property
    def has_changed(self) -> bool:
        """Tells whether the run changed anything that git keeps for this checkout."""
        return bool(self.head.old != self.head.new or self.staged or self.refs or self.files or self.removed_index)

    def unfinished(self) -> list[str]:
        """Lists the commits that it is in the middle of merging, picking or reverting."""
        merging = self.files["MERGE_HEAD"].new if "MERGE_HEAD" in self.files else None
        return [*(merging or "").split(), *(move.new for move in self.refs.values() if move.new)]


class History(NamedTuple):
    """Describes what a run did to one repository and its checkouts."""

    repository: Repository | None  # None: the run made it, at the first of `checkouts`
    refs: Mapping[str, Move]
    checkouts: Sequence[Checkout]
    pack: Node | None  # None: git in the container could not make it
    had: Sequence[str] = ()  # the tips of the user's own history, which the pack builds on and leaves out
    shallow: Sequence[str] = ()  # the commits whose parents the run never had
    stash: StashMove = StashMove()
    upstreams: Mapping[str, Move] = NOTHING  # `branch.NAME.remote` and `branch.NAME.merge`
    published: Sequence[str] = ()  # commits that the run pushed or fetched
    lfs: Sequence[Node] = ()  # each one's SHA-256 is its name in LFS
    knows_start: bool = True  # otherwise `old` values are unknown, and no ref may lose a commit
    notes: Sequence[str] = ()  # on what does not come back

    @property
    def top(self) -> str:
        """Gives the top of the repository's main checkout."""
        if self.repository:
            return self.repository.top
        made_at, *_worktrees = self.checkouts
        return made_at.top

    def tips(self) -> list[str]:
        """Lists every object that it would make the repository name."""
        named = [move.new for move in self.refs.values() if move.new]
        named += [each.commit for each in self.stash.new if each not in self.stash.old]
        for checkout in self.checkouts:
            named += checkout.unfinished()
            if checkout.head.new != checkout.head.old and not is_branch(checkout.head.new):
                named.append(checkout.head.new)
        return list(dict.fromkeys(named))

    def staged_blobs(self) -> list[str]:
        """Lists the objects that the run staged, each once."""
        entries = (staged.new for checkout in self.checkouts for staged in checkout.staged.values())
        stages = (stage.split() for entry in entries if not entry.is_intended for stage in entry.stages)
        return list(dict.fromkeys(blob for mode, blob, _ in stages if mode != GITLINK))

    def size(self) -> int:
        """Counts the things that would change in git."""
        heads = sum(each.head.old != each.head.new for each in self.checkouts)
        count = len(self.refs) + heads
        if self.stash.has_changed:
            count += 1
        return count or 1  # only an index, say


def is_branch(head: str) -> bool:
    """Tells whether a HEAD names a branch, and so is not detached."""
    return head.startswith("refs/")
