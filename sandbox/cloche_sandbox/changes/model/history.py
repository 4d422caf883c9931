"""What a run did to one repository, as plain data that has been checked."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from cloche_sandbox.changes.model.nodes import Node
from cloche_sandbox.core.repository import Repository

NOTHING: Mapping[str, Any] = MappingProxyType({})
GITLINK, LINK = "160000", "120000"


class Move(NamedTuple):
    """Of a ref, a HEAD or a setting. An empty text means that there is none."""

    old: str
    new: str


class FileMove(NamedTuple):
    """Of one of git's small files, such as MERGE_MSG. None means that there is none."""

    old: str | None
    new: str | None


class Entry(NamedTuple):
    """What an index has for one path."""

    stages: tuple[str, ...] = ()  # each is "MODE OBJECT STAGE", and a conflict has several
    is_skipped: bool = False  # as outside a sparse checkout
    is_assumed_unchanged: bool = False
    is_intended: bool = False  # by `git add -N`


class Staged(NamedTuple):
    old: Entry
    new: Entry


class Stashed(NamedTuple):
    commit: str
    message: str


class StashMove(NamedTuple):
    """The list of stashes, newest first."""

    old: Sequence[Stashed] = ()
    new: Sequence[Stashed] = ()

    @property
    def has_changed(self) -> bool:
        return list(self.old) != list(self.new)


class Checkout(NamedTuple):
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
        return bool(self.head.old != self.head.new or self.staged or self.refs or self.files or self.removed_index)

    def unfinished(self) -> list[str]:
        """The commits that it is in the middle of merging, picking or reverting."""
        merging = self.files["MERGE_HEAD"].new if "MERGE_HEAD" in self.files else None
        return [*(merging or "").split(), *(move.new for move in self.refs.values() if move.new)]


class History(NamedTuple):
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
        return self.repository.top if self.repository else self.checkouts[0].top

    def tips(self) -> list[str]:
        """Every object that it would make the repository name."""
        named = [move.new for move in self.refs.values() if move.new]
        named += [each.commit for each in self.stash.new if each not in self.stash.old]
        for checkout in self.checkouts:
            named += checkout.unfinished()
            if checkout.head.new != checkout.head.old and not is_branch(checkout.head.new):
                named.append(checkout.head.new)
        return list(dict.fromkeys(named))

    def staged_blobs(self) -> list[str]:
        entries = (staged.new for checkout in self.checkouts for staged in checkout.staged.values())
        stages = (stage.split() for entry in entries if not entry.is_intended for stage in entry.stages)
        return list(dict.fromkeys(blob for mode, blob, _ in stages if mode != GITLINK))

    def size(self) -> int:
        """The number of things that would change in git."""
        heads = sum(each.head.old != each.head.new for each in self.checkouts)
        count = len(self.refs) + heads + (self.stash.has_changed)
        return count or 1  # only an index, say


def is_branch(head: str) -> bool:
    return head.startswith("refs/")
