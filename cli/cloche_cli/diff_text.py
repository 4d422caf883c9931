"""A review as text. Every line that the run wrote is indented or signed, so none can pass for one of ours."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import click

from cloche_cli import output
from cloche_sandbox.changeset.changes import Change
from cloche_sandbox.changeset.repos.history import Checkout, is_branch
from cloche_sandbox.changeset.review.commits import GitWork, NewCommit, RefChange
from cloche_sandbox.changeset.review.data import summary
from cloche_sandbox.changeset.review.versions import Compared, FileDiff, compare
from cloche_sandbox.changeset.review.whole import Review

MAX_NAMED = 10
_UNFINISHED = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "pick", "REVERT_HEAD": "revert"}
_COLOURS = {"@": "cyan", "+": "green", "-": "red"}


class Quoted(NamedTuple):
    """Text of the run's, such as a commit's message."""

    text: str


Part = str | Quoted | FileDiff  # a plain string is one line of ours


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _named(review: Review, paths: Sequence[str]) -> str:
    more = f" and {len(paths) - MAX_NAMED} more" if len(paths) > MAX_NAMED else ""
    return ", ".join(map(review.screen.text, paths[:MAX_NAMED])) + more


def cautions(review: Review) -> Iterator[str]:
    """What no patch shows: git-ignored changes, what does not come back, and where `apply` would stop."""
    # What the user would lose comes first, and a build that is spread over many folders must not bury the rest.
    places = sorted(review.folded.items(), key=lambda item: all(change.after for change in item[1]))
    for place, changes in places[:MAX_NAMED]:
        yield from _ignored(review, place, changes)
    if others := places[MAX_NAMED:]:
        changes = [change for _, inside in others for change in inside]
        yield from _ignored(review, _count(len(others), "other place"), changes)
    for note in review.notes():
        yield f"Note: {note}"
    for path, warning in review.warnings().items():
        yield f"! {review.screen.text(path)}: {warning}"


def _ignored(review: Review, place: str, changes: list[Change]) -> Iterator[str]:
    """New files are only counted. Those that the user had are named, since git has no copy of them."""
    if [review.frozen.name(change) for change in changes if change.before] == [place]:
        yield f"git-ignored: {place} ({changes[0].verb})"
        return
    counts, rows = [], []
    for verb in ("deleted", "modified"):
        names = [review.frozen.name(change) for change in changes if change.verb == verb]
        if names:
            counts.append(f"{len(names)} {verb}")
            rows += [f"  {verb:8}  {name}" for name in names[:MAX_NAMED]]
        if len(names) > MAX_NAMED:
            rows.append(f"  {verb:8}  {len(names) - MAX_NAMED} more, which --ignored lists")
    of_yours = f": {' and '.join(counts)} that you had" if counts else ""
    yield f"git-ignored: {place} ({len(changes)} changed{of_yours})"
    yield from rows


def in_git(review: Review) -> Iterator[Part]:
    """What happens to each ref, and then all that the repositories would gain."""
    for work in review.git:
        yield from (f"git: {line}" for line in _moves(review, work))
    for work in review.git:
        place = _place(review, work)
        for commit in work.commits:
            yield from _commit(review, commit, place)
        for message in work.messages:
            yield from ("", f"Message of {review.screen.text(message.of)}:", Quoted(message.text))
        if work.lfs:
            yield from ("", f"LFS objects{place}:")
            yield from work.lfs
        if staged := [diff for diff in work.staged if diff not in review.rest.staged]:
            yield from ("", f"Staged{place}, and not among the changes to files:")
            yield from staged


def _place(review: Review, work: GitWork) -> str:
    return "" if work.top == review.frozen.areas[0].path else f" in {work.top}"


def _moves(review: Review, work: GitWork) -> Iterator[str]:
    history, text = work.store.history, review.screen.text
    place = _place(review, work)
    for checkout in history.checkouts:
        yield from _checkout(review, checkout, work.top)
    brought = [ref for ref in work.refs if ref.change == "new" and ref.name.startswith(("refs/remotes/", "refs/tags/"))]
    unlisted = set(brought[MAX_NAMED:]) if work.folded else set()
    for ref in work.refs:
        if ref not in unlisted:
            yield f"{text(ref.name)}{place} {_what_happens(ref)}"
    if unlisted:
        yield f"{len(unlisted)} more tags and remote-tracking branches{place} are new; --fetched lists them"
    for stash in work.stashes:
        yield f"stash {stash.commit[:12]}{place} is {stash.change}: {text(stash.message)}"
    for key, move in history.upstreams.items():
        setting = f"is set to {text(move.new)}" if move.new else "is removed"
        yield f"{text(key)}{place} {setting}"
    if work.folded:
        yield f"not shown{place}: {_count(work.folded, 'commit')} that the run fetched or you had; --fetched shows all"


def _what_happens(ref: RefChange) -> str:
    old, new, gained = ref.old[:12], ref.new[:12], _count(ref.gained, "commit")
    return {
        "new": f"is new, at {new}",
        "forward": f"moves forward by {gained}, {old} -> {new}",
        "rewritten": f"is rewritten: it drops {_count(ref.dropped, 'commit')} and gains {ref.gained}, {old} -> {new}",
        "deleted": f"is deleted, and was at {old}",
    }[ref.change]


def _checkout(review: Review, checkout: Checkout, top: str) -> Iterator[str]:
    head = review.screen.text(checkout.head.new) if is_branch(checkout.head.new) else checkout.head.new[:12]
    if checkout.repository is None:
        yield f"new {'repository' if checkout.top == top else 'worktree'} {checkout.top} -> {head}"
    elif checkout.head.new != checkout.head.old:
        yield f"HEAD of {checkout.top} -> {head}"
    marks = {name: move.new for name, move in checkout.files.items()}
    marks |= {name: move.new for name, move in checkout.refs.items()}
    for name, action in _UNFINISHED.items():
        if commits := (marks.get(name) or "").split():
            yield f"{checkout.top} is left in an unfinished {action} of {', '.join(each[:12] for each in commits)}"
        elif name in marks:
            yield f"your unfinished {action} in {checkout.top} is ended"
    if any(name.startswith("rebase-") for name in marks):
        yield f"your unfinished rebase in {checkout.top} is ended"


def _commit(review: Review, commit: NewCommit, place: str) -> Iterator[Part]:
    yield from ("", f"commit {commit.id}{place}")
    if len(commit.parents) > 1:
        yield f"Merge: {' '.join(each[:12] for each in commit.parents)}, shown against the first"
    yield f"Author: {review.screen.text(commit.author)}"
    if commit.committer != commit.author:
        yield f"Committer: {review.screen.text(commit.committer)}"
    if commit.other_headers:
        yield from ("Other headers:", Quoted(commit.other_headers))
    yield from ("", Quoted(commit.message), "")
    yield from commit.files


def in_files(review: Review) -> Iterator[Part]:
    """The changes to files that the commits have not shown."""
    rest = review.rest
    remarks = []
    if rest.committed:
        remarks.append(f"{_count(len(rest.committed), 'file')} as committed, and not shown again.")
    if rest.with_crlf:
        remarks.append(f"With CRLF where the commit has LF: {_named(review, rest.with_crlf)}")
    if rest.not_written:
        remarks.append(f"Committed, while the file stays as you have it: {_named(review, rest.not_written)}")
    if rest.staged:
        remarks.append(f"Staged as shown below: {_named(review, sorted(diff.path for diff in rest.staged))}")
    if remarks:
        yield from ("", *remarks)
    if review.git and rest.files:
        yield from ("", "Uncommitted, and other changes to your files:")
    yield from rest.files


def rendered(review: Review, parts: Iterable[Part], *, stat: bool = False, colour: bool = False) -> Iterator[str]:
    """Blocks of whole lines, masked and unable to drive a terminal."""
    parts = list(parts if stat else _without_repeats(review, parts))
    compared = compare((part for part in parts if isinstance(part, FileDiff)), review.blobs)
    for are_files, group in groupby(parts, lambda part: isinstance(part, FileDiff)):
        if not are_files:
            yield from (_words(review, part, colour=colour) for part in group if not isinstance(part, FileDiff))
        elif stat:
            rows = output.columns(_stat_row(review, next(compared)) for _ in group)
            yield from (escaped(row) + "\n" for row in rows)
        else:
            for _ in group:
                patch = escaped(review.screen.patch(next(compared)).decode(errors="backslashreplace"))
                yield _coloured(patch) if colour else patch


def _without_repeats(review: Review, parts: Iterable[Part]) -> Iterator[Part]:
    """A merge or a stash has the same changes as its parents."""
    seen: set[FileDiff] = set()
    for part in parts:
        if not isinstance(part, FileDiff):
            yield part
        elif part in seen:
            yield f"The same change as above: {review.screen.text(part.path)}"
        else:
            seen.add(part)
            yield part


def escaped(text: str) -> str:
    """Colour codes are shown, and not dropped as in logs: a reviewer must see every byte."""
    return output.sanitise(text.replace("\x1b", "\\x1b"))


def _words(review: Review, part: str | Quoted, *, colour: bool) -> str:
    if isinstance(part, Quoted):
        lines = escaped(review.screen.text(part.text)).rstrip("\n").split("\n")
        return "".join(f"    {line}\n" for line in lines)
    line = escaped(output.one_line(review.screen.text(part)))
    return (click.style(line, fg="yellow") if colour and line else line) + "\n"


def _stat_row(review: Review, compared: Compared) -> list[str]:
    file = summary(compared)
    if file["type"] != "file":
        amount = file["type"]
    elif file["lines_added"] is None:
        amount = f"binary, {output.size(file['size'])}"
    else:
        amount = f"+{file['lines_added']} -{file['lines_removed']}"
    if compared.diff.changes_mode:
        amount += f" mode {file['old_mode']} -> {file['new_mode']}"
    return [file["change"], review.screen.text(file["path"]), amount]


def _coloured(patch: str) -> str:
    header, marker, hunks = patch.partition("\n@@")
    starts = {sign: click.style("", fg=colour, reset=False) for sign, colour in _COLOURS.items()}
    bold = "".join(click.style(line, bold=True) + "\n" for line in header.splitlines())
    return bold + re.sub(r"(?m)^[@+-].*", lambda line: f"{starts[line[0][0]]}{line[0]}\x1b[0m", marker[1:] + hunks)
