"""What a run did in one git repository, read from the private store."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.history import Move
from cloche_sandbox.changes.repos.store import NO_FILE, Commit, FileChange, ObjectStore
from cloche_sandbox.changes.review import lfs
from cloche_sandbox.changes.review.versions import FileDiff, Version

# Fetched history that is larger than either is only counted, unless all is asked for.
MAX_FETCHED_COMMITS = 20
MAX_FETCHED_FILES = 200


class NewCommit(NamedTuple):
    id: str
    parents: Sequence[str]
    author: str
    committer: str
    other_headers: str  # such as a signature
    message: str
    files: list[FileDiff]  # against its first parent


class RefChange(NamedTuple):
    name: str
    change: Literal["new", "forward", "rewritten", "deleted"]
    old: str
    new: str
    gained: int = 0  # commits, where the ref is there before and after
    dropped: int = 0
    stays: bool = False  # `apply` would leave the user's ref as it is now
    set_aside: bool = False  # and would keep the run's under `refs/cloche/`


class StashChange(NamedTuple):
    change: Literal["new", "dropped"]
    commit: str
    message: str


class Message(NamedTuple):
    """Text that git keeps outside a commit."""

    of: str
    text: str


class GitWork(NamedTuple):
    store: ObjectStore
    refs: list[RefChange]
    stashes: list[StashChange]
    commits: list[NewCommit]  # oldest first
    folded: int  # the number of fetched commits that are left out of `commits`
    messages: list[Message]
    staged: list[FileDiff]
    lfs: list[FileDiff]
    staying_heads: Sequence[str] = ()  # the tops of the checkouts that the run switched, and `apply` would not

    @property
    def top(self) -> str:
        return self.store.history.top

    def diffs(self) -> list[FileDiff]:
        return [*(diff for commit in self.commits for diff in commit.files), *self.staged, *self.lfs]

    def texts(self) -> Iterator[str]:
        """All that the run could write freely, apart from files."""
        for commit in self.commits:
            yield from (commit.author, commit.committer, commit.other_headers, commit.message)
        yield from (stash.message for stash in self.stashes)
        yield from (message.text for message in self.messages)


def read(
    store: ObjectStore, frozen: ChangeSet, started_at: str, *, fold: bool = True, was_online: bool = False
) -> GitWork:
    """`started_at` is when the run began, in ISO form."""
    history = store.history
    folded = _large_fetch(store, started_at, was_online=was_online) if fold else set()
    commits = [commit for commit in store.commits if commit.id not in folded]
    staged = [(checkout.top, change) for checkout in history.checkouts for change in store.staged(checkout)]
    changes = [*(change for commit in commits for change in commit.files), *(change for _, change in staged)]
    sizes = store.sizes({name for change in changes for name in (change.old_id, change.new_id) if name.strip("0")})

    def version(mode: str, name: str) -> Version | None:
        return None if mode == NO_FILE else Version(mode, name, sizes.get(name, 0), store=store)

    def diff(top: str, change: FileChange) -> FileDiff:
        old, new = version(change.old_mode, change.old_id), version(change.new_mode, change.new_id)
        return FileDiff(frozen.short(f"{top}/{change.path}"), old, new)

    work = GitWork(
        store=store,
        refs=[ref_change(store, name, move) for name, move in history.refs.items()],
        stashes=_stash_changes(store),
        commits=[_new_commit(each, [diff(history.top, change) for change in each.files]) for each in commits],
        folded=len(folded),
        messages=[*_tag_messages(store, folded), *_unfinished_messages(store)],
        staged=[diff(top, change) for top, change in staged],
        lfs=[],
    )
    return work._replace(lfs=lfs.new_objects(history, frozen, work.diffs(), is_folded=bool(folded)))


def _large_fetch(store: ObjectStore, started_at: str, *, was_online: bool) -> set[str]:
    """The commits that are not the run's own work, if they would bury the rest.

    They are those that the user had, and those that a remote has and that are older than the run. A run can
    forge that, so it counts only if the run reached a server, and never for what the user's own branches gain.
    """
    if not _is_large(store.commits):
        return set()
    history = store.history
    new = store.walk(history.tips(), history.had)
    on_remote = set(store.walk(history.published, history.had)) if was_online else set()
    if history.repository:
        local = {name: move for name, move in history.refs.items() if name.startswith("refs/heads/")}
        on_remote -= store.walk(history._replace(refs=local).tips(), history.had).keys()
    began = int(datetime.fromisoformat(started_at).timestamp())
    others = [each for each in store.commits if each.id not in new or (each.id in on_remote and _time_of(each) < began)]
    return {commit.id for commit in others} if _is_large(others) else set()


def _is_large(commits: Sequence[Commit]) -> bool:
    return len(commits) > MAX_FETCHED_COMMITS or sum(len(commit.files) for commit in commits) > MAX_FETCHED_FILES


def _time_of(commit: Commit) -> int:
    found = re.search(r"> ?(\d{1,20})", commit.headers.get("committer", ""))
    return int(found[1]) if found else 0


def _new_commit(commit: Commit, files: list[FileDiff]) -> NewCommit:
    author, committer = (re.sub(r"> ?\d+ \S+$", ">", commit.headers.get(role, "")) for role in ("author", "committer"))
    message = os.fsdecode(commit.message)
    return NewCommit(commit.id, commit.parents, author, committer, commit.other_headers, message, files)


def ref_change(store: ObjectStore, name: str, move: Move) -> RefChange:
    if not (move.old and move.new):
        return RefChange(name, "new" if move.new else "deleted", *move)
    gained, dropped = len(store.walk([move.new], [move.old])), len(store.walk([move.old], [move.new]))
    is_forward = gained and not dropped
    return RefChange(name, "forward" if is_forward else "rewritten", move.old, move.new, gained, dropped)


def _stash_changes(store: ObjectStore) -> list[StashChange]:
    old, new = store.history.stash
    made = [StashChange("new", *each) for each in new if each not in old]
    return made + [StashChange("dropped", *each) for each in old if each not in new]


def _tag_messages(store: ObjectStore, folded: set[str]) -> Iterator[Message]:
    """With each tag's own headers. A tag may name another tag, and those of folded commits are folded too."""
    names = {move.new: name for name, move in store.history.refs.items() if move.new}
    while names:
        tags = {name: os.fsdecode(found.content) for name, found in store.read(names).items() if found.kind == "tag"}
        inner = {}
        for name, text in tags.items():
            target = text.split()[1]
            inner[target] = names[name]
            if target not in folded:
                yield Message(names[name], text)
        names = inner


def _unfinished_messages(store: ObjectStore) -> Iterator[Message]:
    for checkout in store.history.checkouts:
        for name, move in checkout.files.items():
            if name.endswith("_MSG") and move.new is not None:
                yield Message(f"the next commit in {checkout.top} ({name})", move.new)
