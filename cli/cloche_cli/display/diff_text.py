"""A review as text. Every line that the run wrote is indented or signed, so none can pass for one of ours."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import click

from cloche_cli.display import output
from cloche_cli.display.diff_folds import Renamed, empty_stash_parts, with_renames, without_signature
from cloche_sandbox.api.review import (
    Change,
    Checkout,
    Compared,
    FileDiff,
    GitWork,
    Key,
    NewCommit,
    RefChange,
    Review,
    compare,
    ignored_changes,
    is_branch,
    summary,
)

MAX_NAMED = 10
_UNFINISHED = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "pick", "REVERT_HEAD": "revert"}
_COLOURS = {"@": "cyan", "+": "green", "-": "red"}


class Quoted(NamedTuple):
    """Text of the run's, such as a commit's message."""

    text: str


Part = str | Quoted | FileDiff | Renamed  # a plain string is one line of ours


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _named(review: Review, paths: Sequence[str]) -> str:
    more = f" and {len(paths) - MAX_NAMED} more" if len(paths) > MAX_NAMED else ""
    return ", ".join(map(review.screen.text, paths[:MAX_NAMED])) + more


def cautions(review: Review) -> Iterator[str]:
    """What no patch shows: where `apply` would stop, what does not come back, and git-ignored changes."""
    for path, warning in review.warnings().items():
        yield f"! {review.screen.text(path)}: {warning}"
    for note in review.notes():
        yield f"Note: {note}"
    # What the user would lose comes first, and a build that is spread over many folders must not bury the rest.
    precious = list(ignored_changes.not_rebuilt(review.frozen, review.folded))
    deleted = {change.key for change in precious if not change.after}
    places = sorted(review.folded.items(), key=lambda item: not any(change.key in deleted for change in item[1]))
    to_name = {change.key for change in precious}
    for place, changes in places[:MAX_NAMED]:
        yield from _ignored(review, place, changes, to_name)
    if others := places[MAX_NAMED:]:
        changes = [change for _, inside in others for change in inside]
        yield from _ignored(review, _count(len(others), "other place"), changes, to_name)
    if any(place.endswith("/") for place, _ in places) or others:
        yield "git-ignored: --ignored shows each file"


def _ignored(review: Review, place: str, changes: list[Change], to_name: set[Key]) -> Iterator[str]:
    if [review.frozen.name(change) for change in changes if change.before] == [place]:
        yield f"git-ignored: {place} ({changes[0].verb})"
        return
    counts = Counter(change.verb for change in changes)
    amounts = [f"{counts[verb]} {verb}" for verb in ("added", "modified", "deleted") if counts[verb]]
    yield f"git-ignored: {place} ({', '.join(amounts)})"
    for verb in ("deleted", "modified"):
        names = [review.frozen.name(change) for change in changes if change.verb == verb and change.key in to_name]
        yield from (f"  {verb:8}  {name}" for name in names[:MAX_NAMED])
        if len(names) > MAX_NAMED:
            yield f"  {verb:8}  {len(names) - MAX_NAMED} more"


def in_git(review: Review) -> Iterator[Part]:
    """What happens to each ref, and then all that the repositories would gain."""
    for work in review.git_work:
        yield from (f"git: {line}" for line in _moves(review, work))
    for work in review.git_work:
        place = _place(review, work)
        empty = empty_stash_parts(work)
        for commit in work.commits:
            if commit.id not in empty:
                yield from _commit(review, commit, place)
        for message in work.messages:
            yield from ("", f"Message of {review.screen.text(message.of)}:", Quoted(message.text))
        if work.lfs:
            yield from ("", f"LFS objects{place}:")
            yield from work.lfs
        if staged := [diff for diff in work.staged if diff not in review.rest.staged]:
            yield from ("", f"Staged{place}, and not among the changes to files:")
            yield from with_renames(staged)


def _place(review: Review, work: GitWork) -> str:
    return "" if work.top == review.frozen.areas[0].path else f" in {work.top}"


def _moves(review: Review, work: GitWork) -> Iterator[str]:
    history, text = work.store.history, review.screen.text
    place = _place(review, work)
    for checkout in history.checkouts:
        yield from _checkout(review, checkout, work)
    brought = [ref for ref in work.refs if ref.change == "new" and ref.name.startswith(("refs/remotes/", "refs/tags/"))]
    unlisted = set(brought[MAX_NAMED:]) if work.folded else set()
    for ref in work.refs:
        if ref not in unlisted:
            yield f"{text(ref.name)}{place} {_what_happens(ref, review.record.id)}"
    if unlisted:
        yield f"{len(unlisted)} more tags and remote-tracking branches{place} are new; --fetched lists them"
    for stash in work.stashes:
        yield f"stash {stash.commit[:12]}{place} is {stash.change}: {text(stash.message)}"
    for key, move in history.upstreams.items():
        setting = f"is set to {text(move.new)}" if move.new else "is removed"
        yield f"{text(key)}{place} {setting}"
    if work.folded:
        yield f"not shown{place}: {_count(work.folded, 'commit')} that the run fetched or you had; --fetched shows all"


def _what_happens(ref: RefChange, run_id: str) -> str:
    old, new, gained = ref.old[:12], ref.new[:12], _count(ref.gained, "commit")
    if ref.set_aside:
        return f"stays as you have it; the run's, at {new}, will be kept under refs/cloche/{run_id[:8]}/"
    if ref.stays:
        return f"stays as you have it; the run's is at {new}" if new else "stays as you have it; the run deleted it"
    return {
        "new": f"is new, at {new}",
        "forward": f"moves forward by {gained}, {old} -> {new}",
        "rewritten": f"is rewritten: it drops {_count(ref.dropped, 'commit')} and gains {ref.gained}, {old} -> {new}",
        "deleted": f"is deleted, and was at {old}",
    }[ref.change]


def _checkout(review: Review, checkout: Checkout, work: GitWork) -> Iterator[str]:
    head = review.screen.text(checkout.head.new) if is_branch(checkout.head.new) else checkout.head.new[:12]
    if checkout.repository is None:
        yield f"new {'repository' if checkout.top == work.top else 'worktree'} {checkout.top} -> {head}"
    elif checkout.top in work.staying_heads:
        yield f"HEAD of {checkout.top} stays as you have it; the run's went to {head}"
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
    headers = review.screen.text(commit.other_headers)
    others = without_signature(headers)
    if others != headers:
        yield "Signature: not checked; -f json has it"
    if others:
        yield from ("Other headers:", Quoted(others))
    yield from ("", Quoted(commit.message), "")
    yield from with_renames(commit.files)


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
    if review.git_work and rest.files:
        yield from ("", "Uncommitted, and other changes to your files:")
    yield from with_renames(rest.files)


def rendered(review: Review, parts: Iterable[Part], *, stat: bool = False, colour: bool = False) -> Iterator[str]:
    """Blocks of whole lines, masked and unable to drive a terminal."""
    parts = list(parts if stat else _without_repeats(review, parts))
    compared = compare((part for part in parts if isinstance(part, FileDiff)), review.blobs, review.git)
    for are_rows, group in groupby(parts, lambda part: stat and isinstance(part, FileDiff | Renamed)):
        if are_rows:
            rows = (_stat_row(review, part if isinstance(part, Renamed) else next(compared)) for part in group)
            yield from (escaped(row) + "\n" for row in output.columns(rows))
            continue
        for part in group:
            if isinstance(part, FileDiff):
                patch = escaped(review.screen.patch(next(compared)).decode(errors="backslashreplace"))
                yield _coloured(patch) if colour else patch
            elif isinstance(part, Renamed):
                yield _words(review, f"Renamed, and otherwise the same: {_both_names(review, part)}", colour=colour)
            else:
                yield _words(review, part, colour=colour)


def _both_names(review: Review, renamed: Renamed) -> str:
    return f"{review.screen.text(renamed.old)} -> {review.screen.text(renamed.new)}"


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


def _stat_row(review: Review, compared: Compared | Renamed) -> list[str]:
    if isinstance(compared, Renamed):
        return ["renamed", _both_names(review, compared), ""]
    file = summary(compared)
    if file["type"] != "file":
        amount = file["type"]
    elif file["lines_added"] is None:
        amount = f"binary, {output.size(compared.diff.sides[-1].size)}"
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
