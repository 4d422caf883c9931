"""A review as plain data, for JSON, YAML and the API."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from cloche_sandbox.changes.model.change_set import Change, ChangeSet
from cloche_sandbox.changes.review.commits import NewCommit
from cloche_sandbox.changes.review.hunks import line_counts
from cloche_sandbox.changes.review.versions import Compared, FileDiff, Version, compare
from cloche_sandbox.changes.review.whole import Review


def as_data(review: Review) -> dict[str, Any]:
    """With the run's secrets masked or left out."""
    text = review.screen.text
    listed = [change for change in review.visible if change.before or not change.ignored or not review.folded]
    with_patch = {*review.rest.files, *(diff for work in review.git_work for diff in work.diffs())}
    files = {}
    for compared in compare(with_patch | set(map(review.diff_of, listed)), review.blobs, review.git):
        files[compared.diff] = summary(compared) | {
            "path": text(compared.diff.path),
            "protected": compared.diff.path in review.guarded,
            **(_patch(review, compared) if compared.diff in with_patch else {}),
        }
    data: dict[str, Any] = {
        "run_id": review.record.id,
        "state": review.state,
        **{name: [] for name in ("refs", "stashes", "commits", "folded", "messages", "staged", "lfs")},
        "uncommitted": [files[diff] for diff in review.rest.files],
        "changes": [_change(review, change, files[review.diff_of(change)]) for change in listed],
        "ignored": [_ignored(path, changes) for path, changes in review.folded.items()],
        "git": list(git_moves(review.frozen)),
        "notes": review.notes(),
        "warnings": review.warnings(),
    }
    for move in data["git"]:
        move["name"] = text(move["name"])
    for work in review.git_work:
        parts: dict[str, list[dict[str, Any]]] = {
            "refs": [ref._replace(name=text(ref.name))._asdict() for ref in work.refs],
            "stashes": [stash._replace(message=text(stash.message))._asdict() for stash in work.stashes],
            "commits": [_commit(review, commit, files) for commit in work.commits],
            "folded": [{"commits": work.folded}] if work.folded else [],
            "messages": [{"of": text(message.of), "text": text(message.text)} for message in work.messages],
            "staged": [files[diff] for diff in work.staged],
            "lfs": [files[diff] for diff in work.lfs],
        }
        for name, entries in parts.items():
            data[name] += [{"repository": work.top, **entry} for entry in entries]
    masked: dict[str, Any] = review.screen.redaction.masker.value(data)
    return masked


def summary(compared: Compared) -> dict[str, Any]:
    """One file's change, without its content."""
    diff = compared.diff
    added, removed = line_counts(compared.hunks) if compared.texts else (None, None)
    return {
        "path": diff.path,
        "change": diff.verb,
        "type": diff.sides[-1].type if diff.sides else "special",
        "size": diff.new.size if diff.new and diff.new.type == "file" else 0,
        "lines_added": added,
        "lines_removed": removed,
        "old_mode": _permissions(diff.old),
        "new_mode": _permissions(diff.new),
        "id": diff.new.id if diff.new and diff.new.type == "file" else None,
    }


def _permissions(version: Version | None) -> str | None:
    if version is None or version.type in ("link", "submodule"):
        return None
    return f"{version.node.mode:o}" if version.node else version.mode[3:]


def _patch(review: Review, compared: Compared) -> dict[str, str | None]:
    if secret := review.screen.withholds(compared):
        return {"patch": None, "withheld": secret}
    return {"patch": review.screen.patch(compared).decode(errors="backslashreplace")}


def _change(review: Review, change: Change, file: dict[str, Any]) -> dict[str, Any]:
    described = {name: value for name, value in file.items() if name not in ("patch", "withheld")}
    described["ignored"] = change.ignored
    described["committed"] = review.frozen.name(change) in review.rest.committed
    return described | ({"problem": change.problem} if change.problem else {})


def _ignored(path: str, changes: list[Change]) -> dict[str, Any]:
    return {"path": path, "count": len(changes), **Counter(change.verb for change in changes if change.before)}


def _commit(review: Review, commit: NewCommit, files: dict[FileDiff, dict[str, Any]]) -> dict[str, Any]:
    text = review.screen.text
    message = text(commit.message)
    return {
        "id": commit.id,
        "parents": list(commit.parents),
        "author": text(commit.author),
        "committer": text(commit.committer),
        "subject": message.partition("\n")[0],
        "message": message,
        "other_headers": text(commit.other_headers),
        "files": [files[diff] for diff in commit.files],
    }


def git_moves(frozen: ChangeSet) -> Iterator[dict[str, str]]:
    """Where each ref and HEAD ends. This is known even if the commits cannot be read."""
    for history in frozen.git:
        top = history.top
        for name, move in history.refs.items():
            yield {"repository": top, "kind": "ref", "name": name, "to": move.new}
        for checkout in history.checkouts:
            if checkout.head.new != checkout.head.old:
                made = "repository" if checkout.top == top else "worktree"
                kind = "head" if checkout.repository else made
                yield {"repository": top, "kind": kind, "name": checkout.top, "to": checkout.head.new}
