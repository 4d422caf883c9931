"""Words what a run did in git, for its review. What is said in short here is whole in the review's data."""

import re
from collections.abc import Iterator

from cloche_cli.display.diff_render import Part, Quoted
from cloche_cli.display.diff_text import MAX_NAMED, counted, with_renames
from cloche_sandbox.api.review import Checkout, GitWork, NewCommit, RefChange, Review, is_branch

_UNFINISHED = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "pick", "REVERT_HEAD": "revert"}
# A commit's header with a signature. One that has anything but base64 in it does not match, and so is shown.
_SIGNATURE = (
    r"(?m)^gpgsig(?:-sha256)? -----BEGIN (SSH SIGNATURE|PGP SIGNATURE|SIGNED MESSAGE)-----\n"
    r"(?: [A-Za-z0-9+/=]*\n)+ -----END \1-----(?:\n $)?$\n?"
)
_STASHED_INDEX_MESSAGE = r"index on .*\n?"  # which git does not translate


def in_git(review: Review) -> Iterator[Part]:
    """Yields what happens to each ref, and then all that the repositories would gain."""
    for work in review.git_work:
        for line in _moves(review, work):
            yield f"git: {line}"
    for work in review.git_work:
        yield from _gains(review, work)


def _place(review: Review, work: GitWork) -> str:
    """Names a repository, unless it is that of the main workspace."""
    return "" if work.top == review.frozen.main_area.path else f" in {work.top}"


def _moves(review: Review, work: GitWork) -> Iterator[str]:
    history = work.store.history
    shown = review.screen.text
    place = _place(review, work)
    for checkout in history.checkouts:
        yield from _head(review, checkout, work)
        yield from _unfinished(checkout)
    fetched = [ref for ref in work.refs if ref.change == "new" and ref.name.startswith(("refs/remotes/", "refs/tags/"))]
    unlisted = set(fetched[MAX_NAMED:]) if work.folded else set()
    for ref in work.refs:
        if ref not in unlisted:
            yield f"{shown(ref.name)}{place} {_what_happens(ref, review.record.id)}"
    if unlisted:
        yield f"{len(unlisted)} more tags and remote-tracking branches{place} are new; --fetched lists them"
    for stash in work.stashes:
        yield f"stash {stash.commit[:12]}{place} is {stash.change}: {shown(stash.message)}"
    for key, move in history.upstreams.items():
        setting = f"is set to {shown(move.new)}" if move.new else "is removed"
        yield f"{shown(key)}{place} {setting}"
    if work.folded:
        yield f"not shown{place}: {counted(work.folded, 'commit')} that the run fetched or you had; --fetched shows all"


def _what_happens(ref: RefChange, run_id: str) -> str:
    old = ref.old[:12]
    new = ref.new[:12]
    if ref.set_aside:
        return f"stays as you have it; the run's, at {new}, will be kept under refs/cloche/{run_id[:8]}/"
    if ref.stays:
        return f"stays as you have it; the run's is at {new}" if new else "stays as you have it; the run deleted it"
    return {
        "new": f"is new, at {new}",
        "forward": f"moves forward by {counted(ref.gained, 'commit')}, {old} -> {new}",
        "rewritten": f"is rewritten: it drops {counted(ref.dropped, 'commit')} and gains {ref.gained}, {old} -> {new}",
        "deleted": f"is deleted, and was at {old}",
    }[ref.change]


def _head(review: Review, checkout: Checkout, work: GitWork) -> Iterator[str]:
    head = review.screen.text(checkout.head.new) if is_branch(checkout.head.new) else checkout.head.new[:12]
    if checkout.repository is None:
        kind = "repository" if checkout.top == work.top else "worktree"
        yield f"new {kind} {checkout.top} -> {head}"
    elif checkout.top in work.staying_heads:
        yield f"HEAD of {checkout.top} stays as you have it; the run's went to {head}"
    elif checkout.head.new != checkout.head.old:
        yield f"HEAD of {checkout.top} -> {head}"


def _unfinished(checkout: Checkout) -> Iterator[str]:
    """Yields a line for each merge, pick, revert or rebase that the run left unfinished, or ended."""
    changed = {name: move.new or "" for name, move in checkout.files.items()}
    changed |= {name: move.new for name, move in checkout.refs.items()}
    for name, action in _UNFINISHED.items():
        if name not in changed:
            continue
        if commits := changed[name].split():
            yield f"{checkout.top} is left in an unfinished {action} of {', '.join(each[:12] for each in commits)}"
        else:
            yield f"your unfinished {action} in {checkout.top} is ended"
    if any(name.startswith("rebase-") for name in changed):
        yield f"your unfinished rebase in {checkout.top} is ended"


def _gains(review: Review, work: GitWork) -> Iterator[Part]:
    place = _place(review, work)
    left_out = _empty_stashed_indexes(work)
    for commit in work.commits:
        if commit.id not in left_out:
            yield from _commit(review, commit, place)
    for message in work.messages:
        yield from ("", f"Message of {review.screen.text(message.of)}:", Quoted(message.text))
    if work.lfs:
        yield from ("", f"LFS objects{place}:")
        yield from work.lfs
    if staged := [diff for diff in work.staged if diff not in review.rest.staged]:
        yield from ("", f"Staged{place}, and not among the changes to files:")
        yield from with_renames(staged)


def _empty_stashed_indexes(work: GitWork) -> set[str]:
    """Returns the commits in which git notes, for a stash, that nothing was staged. Each is a stash's second parent."""
    stashes = {stash.commit for stash in work.stashes}
    indexes = {commit.parents[1] for commit in work.commits if commit.id in stashes and len(commit.parents) > 1}
    empty = set()
    for commit in work.commits:
        has_content = commit.files or commit.other_headers
        if commit.id in indexes and not has_content and re.fullmatch(_STASHED_INDEX_MESSAGE, commit.message):
            empty.add(commit.id)
    return empty


def _commit(review: Review, commit: NewCommit, place: str) -> Iterator[Part]:
    yield from ("", f"commit {commit.id}{place}")
    if len(commit.parents) > 1:
        yield f"Merge: {' '.join(each[:12] for each in commit.parents)}, shown against the first"
    yield f"Author: {review.screen.text(commit.author)}"
    if commit.committer != commit.author:
        yield f"Committer: {review.screen.text(commit.committer)}"
    headers = review.screen.text(commit.other_headers)
    without_signature = re.sub(_SIGNATURE, "", headers)
    if without_signature != headers:
        yield "Signature: not checked; -f json has it"
    if without_signature:
        yield from ("Other headers:", Quoted(without_signature))
    yield from ("", Quoted(commit.message), "")
    yield from with_renames(commit.files)
