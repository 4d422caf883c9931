"""Gives a review as plain data, for JSON, YAML and the API. The types here say what `runs diff -f json` prints."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NotRequired, TypedDict

from cloche_sandbox.changes.model.change_set import Change
from cloche_sandbox.changes.review.commits import GitWork, NewCommit, RefChange
from cloche_sandbox.changes.review.versions import Compared, FileDiff
from cloche_sandbox.changes.review.whole import Review


class FileSummary(TypedDict):
    """Describes one file's change, without its content."""

    path: str
    change: str  # added, modified or deleted
    type: str  # file, dir, link, submodule or special
    size: int
    lines_added: int | None  # None for a binary or very large file
    lines_removed: int | None
    old_mode: str | None
    new_mode: str | None
    id: str | None  # for `--content`
    protected: bool


class FileData(FileSummary):
    """Describes one file's change, with its patch."""

    patch: str | None
    withheld: NotRequired[str]  # the secret for which there is no patch


class ChangeData(FileSummary):
    """Describes what `apply` would do to one path of the workspace."""

    ignored: bool
    committed: bool
    problem: NotRequired[str]


class InRepository(TypedDict):
    """Names the repository that an entry is about, by its top."""

    repository: str


class GitFileData(InRepository, FileData):
    """Describes a staged change or an LFS object."""


class RefData(InRepository):
    """Describes what happens to one ref, with the fields of `RefChange`."""

    name: str
    change: Literal["new", "forward", "rewritten", "deleted"]
    old: str
    new: str
    gained: int
    dropped: int
    stays: bool
    set_aside: bool


class StashData(InRepository):
    """Describes a stash that the run made or dropped."""

    change: Literal["new", "dropped"]
    commit: str
    message: str


class CommitData(InRepository):
    """Describes one commit, with its changes against its first parent."""

    id: str
    parents: list[str]
    author: str
    committer: str
    subject: str
    message: str
    other_headers: str
    files: list[FileData]


class FoldedData(InRepository):
    """Counts the fetched commits that are not listed."""

    commits: int


class MessageData(InRepository):
    """Gives the message of a tag or of an unfinished merge."""

    of: str
    text: str


class MoveData(InRepository):
    """Says where a ref or a HEAD ends. This is known even if the commits cannot be read."""

    kind: Literal["ref", "head", "repository", "worktree"]
    name: str
    to: str


class IgnoredData(TypedDict):
    """Counts the git-ignored changes in one place."""

    path: str
    count: int
    modified: NotRequired[int]
    deleted: NotRequired[int]


class ReviewData(TypedDict):
    """Holds the whole review of one run."""

    run_id: str
    state: str
    refs: list[RefData]
    stashes: list[StashData]
    commits: list[CommitData]
    folded: list[FoldedData]
    messages: list[MessageData]
    staged: list[GitFileData]
    lfs: list[GitFileData]
    uncommitted: list[FileData]
    changes: list[ChangeData]
    ignored: list[IgnoredData]
    git: list[MoveData]
    notes: list[str]
    warnings: dict[str, str]  # by path


def as_data(review: Review) -> ReviewData:
    """Returns the whole review, with the run's secrets masked or left out."""
    # A new file that git ignores is only counted, unless each was asked for.
    listed = [change for change in review.visible if change.before or not change.ignored or not review.folded]
    with_patch = set(review.rest.files)
    for work in review.git_work:
        with_patch.update(work.diffs())
    summaries = {}
    files = {}
    for compared in review.compare(with_patch | set(map(review.diff_of, listed))):
        summary = _summary(review, compared)
        summaries[compared.diff] = summary
        if compared.diff in with_patch:
            files[compared.diff] = _with_patch(review, compared, summary)
    data: ReviewData = {
        "run_id": review.record.id,
        "state": review.state,
        "refs": [],
        "stashes": [],
        "commits": [],
        "folded": [],
        "messages": [],
        "staged": [],
        "lfs": [],
        "uncommitted": [files[diff] for diff in review.rest.files],
        "changes": [_change(review, change, summaries[review.diff_of(change)]) for change in listed],
        "ignored": [_ignored(path, changes) for path, changes in review.folded.items()],
        "git": _moves(review),
        "notes": review.notes(),
        "warnings": review.warnings(),
    }
    for work in review.git_work:
        _add_git_work(data, review, work, files)
    return review.screen.redaction.masker.value(data)


def _add_git_work(data: ReviewData, review: Review, work: GitWork, files: Mapping[FileDiff, FileData]) -> None:
    shown = review.screen.text
    top = work.top
    for ref in work.refs:
        data["refs"].append(_ref(review, top, ref))
    for stash in work.stashes:
        data["stashes"].append(
            {"repository": top, "change": stash.change, "commit": stash.commit, "message": shown(stash.message)}
        )
    for commit in work.commits:
        data["commits"].append(_commit(review, top, commit, files))
    if work.folded:
        data["folded"].append({"repository": top, "commits": work.folded})
    for message in work.messages:
        data["messages"].append({"repository": top, "of": shown(message.of), "text": shown(message.text)})
    for diff in work.staged:
        data["staged"].append({"repository": top, **files[diff]})
    for diff in work.lfs:
        data["lfs"].append({"repository": top, **files[diff]})


def _summary(review: Review, compared: Compared) -> FileSummary:
    diff = compared.diff
    new_file = diff.new if diff.new and diff.new.type == "file" else None
    return {
        "path": review.screen.text(diff.path),
        "change": diff.verb,
        "type": diff.type,
        "size": new_file.size if new_file else 0,
        "lines_added": compared.lines_added,
        "lines_removed": compared.lines_removed,
        "old_mode": diff.old.permissions if diff.old else None,
        "new_mode": diff.new.permissions if diff.new else None,
        "id": new_file.id if new_file else None,
        "protected": diff.path in review.guarded,
    }


def _with_patch(review: Review, compared: Compared, summary: FileSummary) -> FileData:
    if secret := review.screen.withholds(compared):
        return {**summary, "patch": None, "withheld": secret}
    patch = review.screen.patch(compared).decode(errors="backslashreplace")
    return {**summary, "patch": patch}  # type: ignore[typeddict-item]  # mypy wants the optional key after a `**`


def _change(review: Review, change: Change, summary: FileSummary) -> ChangeData:
    is_committed = review.frozen.name(change) in review.rest.committed
    data: ChangeData = {**summary, "ignored": change.ignored, "committed": is_committed}  # type: ignore[typeddict-item]
    if change.problem:
        data["problem"] = change.problem
    return data


def _ignored(path: str, changes: list[Change]) -> IgnoredData:
    data: IgnoredData = {"path": path, "count": len(changes)}
    for verb, count in Counter(change.verb for change in changes if change.before).items():
        if verb == "modified":
            data["modified"] = count
        else:
            data["deleted"] = count
    return data


def _ref(review: Review, top: str, ref: RefChange) -> RefData:
    return {
        "repository": top,
        "name": review.screen.text(ref.name),
        "change": ref.change,
        "old": ref.old,
        "new": ref.new,
        "gained": ref.gained,
        "dropped": ref.dropped,
        "stays": ref.stays,
        "set_aside": ref.set_aside,
    }


def _commit(review: Review, top: str, commit: NewCommit, files: Mapping[FileDiff, FileData]) -> CommitData:
    shown = review.screen.text
    message = shown(commit.message)
    subject, _, _ = message.partition("\n")
    return {
        "repository": top,
        "id": commit.id,
        "parents": list(commit.parents),
        "author": shown(commit.author),
        "committer": shown(commit.committer),
        "subject": subject,
        "message": message,
        "other_headers": shown(commit.other_headers),
        "files": [files[diff] for diff in commit.files],
    }


def _moves(review: Review) -> list[MoveData]:
    shown = review.screen.text
    moves: list[MoveData] = []
    for history in review.frozen.git:
        top = history.top
        for name, move in history.refs.items():
            moves.append({"repository": top, "kind": "ref", "name": shown(name), "to": move.new})
        for checkout in history.checkouts:
            if checkout.head.new == checkout.head.old:
                continue
            entry: MoveData = {"repository": top, "kind": "head", "name": shown(checkout.top), "to": checkout.head.new}
            if checkout.repository is None:
                entry["kind"] = "repository" if checkout.top == top else "worktree"
            moves.append(entry)
    return moves
