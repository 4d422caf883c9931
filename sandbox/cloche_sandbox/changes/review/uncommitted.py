"""Takes from the changes to files what the commits have shown already, so that nothing is read twice."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.repos.store import TreeEntry, object_format
from cloche_sandbox.changes.review import lfs
from cloche_sandbox.changes.review.commits import GitWork
from cloche_sandbox.changes.review.versions import MAX_TEXT_BYTES, FileDiff, Version, object_id

Stored = TreeEntry | None  # a file's mode and id in git, if there is a file
_READ_AND_WRITE_BITS = 0o666


class Remainder(NamedTuple):
    """Holds the changes to files that are left to show, and says what became of the others."""

    files: list[FileDiff]  # each against its commit, where that was shown, and otherwise against the user's file
    committed: set[str]  # the paths whose files are as a commit has them
    with_crlf: list[str]  # those of them that have CRLF where the commit has LF
    not_written: list[str]  # the paths that a checkout's new commits change, and whose files the run left alone
    staged: set[FileDiff]  # what is staged just as the file is


class _Committed(NamedTuple):
    """Says what the commits have shown of one path."""

    head: Version | None  # the file at the checkout's HEAD
    # The versions from which the commits lead there. If the user's file is none of them, as when it has edits that the
    # run throws away, its own change must be shown.
    starts: set[Stored]
    was_shown: bool  # whether `head` is a file that the review shows in a commit


def remainder(files: Sequence[FileDiff], works: Sequence[GitWork], frozen: ChangeSet, blobs: Blobs) -> Remainder:
    """Works out what is left to show of `files`, the changes to the workspace, after the commits."""
    left = {diff.path: diff for diff in files}
    rest = Remainder(files=[], committed=set(), with_crlf=[], not_written=[], staged=set())
    for work in works:
        _take_out_shown(work, left, rest, frozen, blobs)
    return rest._replace(files=list(left.values()))


def _take_out_shown(work: GitWork, left: dict[str, FileDiff], rest: Remainder, frozen: ChangeSet, blobs: Blobs) -> None:
    """Takes what one repository's commits show out of `left`, and accounts for it in `rest`."""
    written = set(map(frozen.name, frozen.changes))
    known = lfs.Known(work.store.history, frozen, work.lfs)
    forms = _Forms(work, known, blobs)
    for staged in work.staged:
        if staged.path in left and _stored(staged.new) == forms.plain(left[staged.path].new):
            rest.staged.add(staged)
    by_path = _committed_paths(work, frozen)
    pointers = lfs.targets(committed.head for path, committed in by_path.items() if path in left)
    for path, committed in by_path.items():
        if committed.was_shown and path not in written:
            rest.not_written.append(path)
        diff = left.get(path)
        if diff is None or not _git_can_show(diff) or not forms.is_one_of(diff.old, committed.starts):
            continue
        head = committed.head
        is_same = forms.plain(diff.new) == _stored(head) or forms.is_known_in_lfs(diff.new, head)
        if is_same or forms.with_lf(diff.new) == _stored(head):
            del left[path]
            rest.committed.add(path)
            if not is_same:
                rest.with_crlf.append(path)
            continue
        lfs_content = known.version(pointers[head.id]) if head and head.id in pointers else None
        if head and lfs_content:
            left[path] = _against_lfs_content(diff, head, lfs_content)
        elif forms.plain(diff.old) in committed.starts:
            left[path] = diff._replace(old=head)


def _against_lfs_content(diff: FileDiff, pointer: Version, content: Version) -> FileDiff:
    if diff.new and diff.new.mode == pointer.mode:
        content = lfs.with_mode_of(diff.new, content)
    return diff._replace(old=content._replace(mode=pointer.mode))


def _stored(version: Version | None) -> Stored:
    return TreeEntry(version.mode, version.id) if version else None


def _git_can_show(diff: FileDiff) -> bool:
    """A commit has no directories, and no permissions but the executable bit."""
    permissions = {side.node.mode & _READ_AND_WRITE_BITS for side in diff.sides if side.node and side.type == "file"}
    return all(side.mode for side in diff.sides) and len(permissions) < 2


def _committed_paths(work: GitWork, frozen: ChangeSet) -> dict[str, _Committed]:
    """Returns each path whose version at a checkout's HEAD needs no second showing.

    That is one that a new commit made, and any in a checkout that the run made, whose files all come from git.
    """
    olds: dict[str, set[Stored]] = defaultdict(set)
    news: dict[str, set[Stored]] = defaultdict(set)
    for commit in work.commits:
        for diff in commit.files:
            olds[diff.path].add(_stored(diff.old))
            news[diff.path].add(_stored(diff.new))
    found: dict[str, _Committed] = {}
    for checkout in work.store.history.checkouts:
        is_made = checkout.repository is None
        has_new_commits = checkout.top == work.top and bool(news)
        if not checkout.commit or not (is_made or has_new_commits):
            continue
        entries = work.store.tree(checkout.commit)
        tree = {frozen.short(f"{checkout.top}/{path}"): entry for path, entry in entries.items()}
        if is_made:
            for path, entry in tree.items():
                found[path] = _Committed(_in_store(entry, work), starts={None}, was_shown=False)
            continue
        for path, versions in news.items():
            head = tree.get(path)
            if head in versions:
                found[path] = _Committed(_in_store(head, work), olds[path] | versions, was_shown=head is not None)
    return _with_sizes(found, work)


def _in_store(entry: Stored, work: GitWork) -> Version | None:
    """Its size is filled in later, for all at once."""
    return Version(entry.mode, entry.id, size=0, store=work.store) if entry else None


def _with_sizes(found: dict[str, _Committed], work: GitWork) -> dict[str, _Committed]:
    sizes = work.store.sizes({committed.head.id for committed in found.values() if committed.head})
    for path, committed in found.items():
        if committed.head:
            found[path] = committed._replace(head=committed.head._replace(size=sizes.get(committed.head.id, 0)))
    return found


class _Forms:
    """Gives the forms in which a repository may store a file of the workspace."""

    def __init__(self, work: GitWork, known: lfs.Known, blobs: Blobs) -> None:
        self._algorithm = object_format(work.store.history)
        self._known = known
        self._blobs = blobs

    def plain(self, version: Version | None) -> Stored:
        """Returns the file as git stores it unchanged."""
        if version is None:
            return None
        return TreeEntry(version.mode, object_id(version.pieces(self._blobs), version.size, self._algorithm))

    def with_lf(self, version: Version | None) -> Stored:
        """Returns the file as git stores it when it converts line ends."""
        if version is None or version.size > MAX_TEXT_BYTES:
            return self.plain(version)
        return self._with_content(version, b"".join(version.pieces(self._blobs)).replace(b"\r\n", b"\n"))

    def is_one_of(self, version: Version | None, wanted: set[Stored]) -> bool:
        """Tells whether the file is among these in any of its forms."""
        return any(form(version) in wanted for form in (self.plain, self.with_lf, self._as_pointer))

    def is_known_in_lfs(self, version: Version | None, pointer: Version | None) -> bool:
        """Tells whether a pointer stands for the file, and the user has the object or has been shown it.

        A pointer alone says nothing of the content.
        """
        if version is None or version.type != "file":
            return False
        return self._as_pointer(version) == _stored(pointer) and self._known.has(version.id)

    def _as_pointer(self, version: Version | None) -> Stored:
        if version is None:
            return None
        return self._with_content(version, lfs.pointer(version.id, version.size))

    def _with_content(self, version: Version, content: bytes) -> TreeEntry:
        return TreeEntry(version.mode, object_id([content], len(content), self._algorithm))
