"""Takes from the changes to files what the commits have shown already, so that nothing is read twice."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.repos.store import is_sha256
from cloche_sandbox.changes.review import lfs
from cloche_sandbox.changes.review.commits import GitWork
from cloche_sandbox.changes.review.versions import MAX_TEXT_BYTES, FileDiff, Version, object_id

Stored = tuple[str, str] | None  # a file's mode and id in git, if there is a file


class Remainder(NamedTuple):
    files: list[FileDiff]  # each against its commit, where that was shown, and otherwise against the user's file
    committed: set[str]  # the paths whose files are as a commit has them
    with_crlf: list[str]  # those of them that have CRLF where the commit has LF
    not_written: list[str]  # the paths that a checkout's new commits change, and whose files the run left alone
    staged: set[FileDiff]  # what is staged just as the file is


def _stored(version: Version | None) -> Stored:
    return (version.mode, version.id) if version else None


def remainder(files: Sequence[FileDiff], works: Sequence[GitWork], frozen: ChangeSet, blobs: Blobs) -> Remainder:
    """`files` are the changes to the workspace that are to be shown."""
    left = {diff.path: diff for diff in files}
    rest = Remainder([], set(), [], [], set())
    written = set(map(frozen.name, frozen.changes)) if works else set()
    for work in works:
        known = lfs.Known(work.store.history, frozen, work.lfs)
        forms = _Forms(work, known, blobs)
        for staged in work.staged:
            if staged.path in left and _stored(staged.new) == forms.plain(left[staged.path].new):
                rest.staged.add(staged)
        at_head = _at_head(work, frozen)
        pointers = lfs.targets(head for path, (head, _) in at_head.items() if path in left)
        for path, (head, starts) in at_head.items():
            diff = left.get(path)
            if path not in written and starts.were_shown:
                rest.not_written.append(path)
            if diff is None or not _git_can_show(diff) or not forms.is_one_of(diff.old, starts.versions):
                continue
            is_same = forms.plain(diff.new) == _stored(head) or forms.is_known_in_lfs(diff.new, head)
            if is_same or forms.with_lf(diff.new) == _stored(head):
                del left[path]
                rest.committed.add(path)
                if not is_same:
                    rest.with_crlf.append(path)
            elif head and head.id in pointers and (content := known.version(pointers[head.id])):
                same_mode = lfs.with_mode_of(diff.new, content) if diff.new and diff.new.mode == head.mode else content
                left[path] = diff._replace(old=same_mode._replace(mode=head.mode))
            elif forms.plain(diff.old) in starts.versions:
                left[path] = diff._replace(old=head)
    return rest._replace(files=list(left.values()))


def _git_can_show(diff: FileDiff) -> bool:
    """A commit has no directories, and no permissions but the executable bit."""
    permissions = {side.node.mode & 0o666 for side in diff.sides if side.node and side.type == "file"}
    return all(side.mode for side in diff.sides) and len(permissions) < 2


class _Starts(NamedTuple):
    """The versions of a file from which the commits lead to a checkout's HEAD.

    If the user's file is none of them, as when it has edits that the run throws away, its own change must be shown.
    """

    versions: set[Stored]
    were_shown: bool


def _at_head(work: GitWork, frozen: ChangeSet) -> dict[str, tuple[Version | None, _Starts]]:
    """Each path whose version at a checkout's HEAD needs no second showing.

    That is one that a new commit made, and any in a checkout that the run made, whose files all come from git.
    """
    olds: dict[str, set[Stored]] = defaultdict(set)
    news: dict[str, set[Stored]] = defaultdict(set)
    for diff in (diff for commit in work.commits for diff in commit.files):
        olds[diff.path].add(_stored(diff.old))
        news[diff.path].add(_stored(diff.new))
    found: dict[str, tuple[Stored, _Starts]] = {}
    for checkout in work.store.history.checkouts:
        if not checkout.commit or (checkout.repository and not news):
            continue
        tree = {
            frozen.short(f"{checkout.top}/{path}"): (entry.mode, entry.id)
            for path, entry in work.store.tree(checkout.commit).items()
        }
        if checkout.repository is None:
            found |= {path: (head, _Starts({None}, False)) for path, head in tree.items()}
        elif checkout.top == work.top:
            for path, versions in news.items():
                head = tree.get(path)
                if head in versions:
                    found[path] = (head, _Starts(olds[path] | versions, head is not None))
    sizes = work.store.sizes({head[1] for head, _ in found.values() if head})
    return {
        path: (Version(*head, sizes.get(head[1], 0), store=work.store) if head else None, starts)
        for path, (head, starts) in found.items()
    }


class _Forms:
    """The forms in which a repository may store a file of the workspace."""

    def __init__(self, work: GitWork, known: lfs.Known, blobs: Blobs) -> None:
        self._algorithm = "sha256" if is_sha256(work.store.history) else "sha1"
        self._known = known
        self._blobs = blobs

    def _of(self, version: Version, content: bytes) -> Stored:
        return version.mode, object_id([content], len(content), self._algorithm)

    def plain(self, version: Version | None) -> Stored:
        if version is None:
            return None
        return version.mode, object_id(version.pieces(self._blobs), version.size, self._algorithm)

    def with_lf(self, version: Version | None) -> Stored:
        if version is None or version.size > MAX_TEXT_BYTES:
            return self.plain(version)
        return self._of(version, b"".join(version.pieces(self._blobs)).replace(b"\r\n", b"\n"))

    def _as_pointer(self, version: Version | None) -> Stored:
        return version and self._of(version, lfs.pointer(version.id, version.size))

    def is_one_of(self, version: Version | None, wanted: set[Stored]) -> bool:
        return any(form(version) in wanted for form in (self.plain, self.with_lf, self._as_pointer))

    def is_known_in_lfs(self, version: Version | None, pointer: Version | None) -> bool:
        """A pointer alone says nothing of the content, so the user must have the object, or have been shown it."""
        if version is None or version.type != "file":
            return False
        return self._as_pointer(version) == _stored(pointer) and self._known.has(version.id)
