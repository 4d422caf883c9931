"""Reads what a run did in one git repository from the private store."""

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
# In the header for an author or a committer, a time and its zone follow the address.
_SECONDS = r"> ?(\d{1,20})"
_DATE = r"> ?\d+ \S+$"


class NewCommit(NamedTuple):
    """Holds one commit as the review shows it."""

    id: str
    parents: Sequence[str]
    author: str
    committer: str
    other_headers: str  # such as a signature
    message: str
    files: list[FileDiff]  # against its first parent


class RefChange(NamedTuple):
    """Says what happens to one ref."""

    name: str
    change: Literal["new", "forward", "rewritten", "deleted"]
    old: str
    new: str
    gained: int = 0  # commits, where the ref is there before and after
    dropped: int = 0
    stays: bool = False  # `apply` would leave the user's ref as it is now
    set_aside: bool = False  # and would keep the run's under `refs/cloche/`


class StashChange(NamedTuple):
    """Names a stash that the run made or dropped."""

    change: Literal["new", "dropped"]
    commit: str
    message: str


class Message(NamedTuple):
    """Holds text that git keeps outside a commit."""

    of: str
    text: str


class GitWork(NamedTuple):
    """Holds all that the review shows of one repository."""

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
        """Returns every change to a file, be it committed, staged or in LFS."""
        committed = [diff for commit in self.commits for diff in commit.files]
        return [*committed, *self.staged, *self.lfs]

    def texts(self) -> Iterator[str]:
        """Yields all that the run could write freely, apart from files."""
        for commit in self.commits:
            yield from (commit.author, commit.committer, commit.other_headers, commit.message)
        yield from (stash.message for stash in self.stashes)
        yield from (message.text for message in self.messages)


def read(
    store: ObjectStore, frozen: ChangeSet, started_at: str, *, fold: bool = True, was_online: bool = False
) -> GitWork:
    """Reads one repository's work. With `fold`, a large fetch is only counted.

    `started_at` is when the run began, in ISO form, and `was_online` says whether it reached a server.
    """
    history = store.history
    folded = _large_fetch(store, started_at, was_online=was_online) if fold else set()
    commits = [commit for commit in store.commits if commit.id not in folded]
    staged = {checkout.top: store.staged(checkout) for checkout in history.checkouts}
    sizes = _sizes(store, [*(commit.files for commit in commits), *staged.values()])

    def version(mode: str, name: str) -> Version | None:
        return None if mode == NO_FILE else Version(mode, name, sizes.get(name, 0), store=store)

    def diff(top: str, change: FileChange) -> FileDiff:
        old = version(change.old_mode, change.old_id)
        new = version(change.new_mode, change.new_id)
        return FileDiff(frozen.short(f"{top}/{change.path}"), old, new)

    work = GitWork(
        store=store,
        refs=[ref_change(store, name, move) for name, move in history.refs.items()],
        stashes=_stash_changes(store),
        commits=[_new_commit(each, [diff(history.top, change) for change in each.files]) for each in commits],
        folded=len(folded),
        messages=[*_tag_messages(store, folded), *_unfinished_messages(store)],
        staged=[diff(top, change) for top, changes in staged.items() for change in changes],
        lfs=[],
    )
    return work._replace(lfs=lfs.new_objects(history, frozen, work.diffs(), is_folded=bool(folded)))


def _sizes(store: ObjectStore, groups: Sequence[Sequence[FileChange]]) -> dict[str, int]:
    names = set()
    for changes in groups:
        for change in changes:
            names |= {change.old_id, change.new_id}
    return store.sizes({name for name in names if name.strip("0")})  # a side with no file has no id, or only zeros


def _large_fetch(store: ObjectStore, started_at: str, *, was_online: bool) -> set[str]:
    """Returns the commits that are not the run's own work, if they would bury the rest.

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
    others = []
    for commit in store.commits:
        is_fetched = commit.id in on_remote and _time_of(commit) < began
        if is_fetched or commit.id not in new:
            others.append(commit)
    return {commit.id for commit in others} if _is_large(others) else set()


def _is_large(commits: Sequence[Commit]) -> bool:
    return len(commits) > MAX_FETCHED_COMMITS or sum(len(commit.files) for commit in commits) > MAX_FETCHED_FILES


def _time_of(commit: Commit) -> int:
    found = re.search(_SECONDS, commit.headers.get("committer", ""))
    return int(found[1]) if found else 0


def _new_commit(commit: Commit, files: list[FileDiff]) -> NewCommit:
    return NewCommit(
        id=commit.id,
        parents=commit.parents,
        author=re.sub(_DATE, ">", commit.headers.get("author", "")),
        committer=re.sub(_DATE, ">", commit.headers.get("committer", "")),
        other_headers=commit.other_headers,
        message=os.fsdecode(commit.message),
        files=files,
    )


def ref_change(store: ObjectStore, name: str, move: Move) -> RefChange:
    """Describes a ref's move, with the number of commits that it gains and drops."""
    if not move.new:
        return RefChange(name, "deleted", move.old, move.new)
    if not move.old:
        return RefChange(name, "new", move.old, move.new)
    gained = len(store.walk([move.new], [move.old]))
    dropped = len(store.walk([move.old], [move.new]))
    is_forward = gained and not dropped
    return RefChange(name, "forward" if is_forward else "rewritten", move.old, move.new, gained, dropped)


def _stash_changes(store: ObjectStore) -> list[StashChange]:
    stash = store.history.stash
    made = [StashChange("new", each.commit, each.message) for each in stash.new if each not in stash.old]
    dropped = [StashChange("dropped", each.commit, each.message) for each in stash.old if each not in stash.new]
    return made + dropped


def _tag_messages(store: ObjectStore, folded: set[str]) -> Iterator[Message]:
    """Yields each tag with its own headers. A tag may name another tag, and those of folded commits are folded too."""
    ref_by_object = {move.new: name for name, move in store.history.refs.items() if move.new}
    while ref_by_object:
        ref_by_target = {}
        for name, found in store.read(ref_by_object).items():
            if found.kind != "tag":
                continue
            text = os.fsdecode(found.content)
            target = text.split()[1]  # it starts with "object ID"
            ref_by_target[target] = ref_by_object[name]
            if target not in folded:
                yield Message(ref_by_object[name], text)
        ref_by_object = ref_by_target


def _unfinished_messages(store: ObjectStore) -> Iterator[Message]:
    for checkout in store.history.checkouts:
        for name, move in checkout.files.items():
            if name.endswith("_MSG") and move.new is not None:
                yield Message(f"the next commit in {checkout.top} ({name})", move.new)
