"""Words a review's cautions and its changes to files. `diff_git` words the commits, and `diff_render` writes both."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from cloche_cli.display.diff_render import Part, Renamed
from cloche_sandbox.api.review import Change, FileDiff, Key, Review, Version

MAX_NAMED = 10


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, such as `2 files`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def cautions(review: Review) -> Iterator[str]:
    """Yields what no patch shows: where `apply` would stop, what does not come back, and git-ignored changes."""
    for path, warning in review.warnings().items():
        yield f"! {review.screen.text(path)}: {warning}"
    for note in review.notes():
        yield f"Note: {note}"
    yield from _ignored_changes(review)


def _ignored_changes(review: Review) -> Iterator[str]:
    """What the user would lose comes first, and a build that is spread over many folders must not bury the rest."""
    not_rebuilt = review.not_rebuilt()
    to_name = {change.key for change in not_rebuilt}
    lost = {change.key for change in not_rebuilt if not change.after}

    def loses_nothing(place: str) -> bool:
        return not any(change.key in lost for change in review.folded[place])

    places = sorted(review.folded, key=loses_nothing)
    for place in places[:MAX_NAMED]:
        yield from _ignored_in(review, place, review.folded[place], to_name)
    others = places[MAX_NAMED:]
    if others:
        changes = [change for place in others for change in review.folded[place]]
        yield from _ignored_in(review, counted(len(others), "other place"), changes, to_name)
    if others or any(place.endswith("/") for place in places):
        yield "git-ignored: --ignored shows each file"


def _ignored_in(review: Review, place: str, changes: list[Change], to_name: set[Key]) -> Iterator[str]:
    users_files = [review.frozen.name(change) for change in changes if change.before]
    if users_files == [place]:
        yield f"git-ignored: {place} ({changes[0].verb})"
        return
    counts = Counter(change.verb for change in changes)
    amounts = [f"{counts[verb]} {verb}" for verb in ("added", "modified", "deleted") if counts[verb]]
    yield f"git-ignored: {place} ({', '.join(amounts)})"
    for verb in ("deleted", "modified"):
        names = [review.frozen.name(change) for change in changes if change.verb == verb and change.key in to_name]
        for name in names[:MAX_NAMED]:
            yield f"  {verb:8}  {name}"
        if len(names) > MAX_NAMED:
            yield f"  {verb:8}  {len(names) - MAX_NAMED} more"


def in_files(review: Review) -> Iterator[Part]:
    """Yields the changes to files that the commits have not shown."""
    rest = review.rest
    remarks = []
    if rest.committed:
        remarks.append(f"{counted(len(rest.committed), 'file')} as committed, and not shown again.")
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


def _named(review: Review, paths: Sequence[str]) -> str:
    text = ", ".join(map(review.screen.text, paths[:MAX_NAMED]))
    if len(paths) > MAX_NAMED:
        text += f" and {len(paths) - MAX_NAMED} more"
    return text


def with_renames(diffs: Sequence[FileDiff]) -> list[FileDiff | Renamed]:
    """Makes one rename of a deletion and an addition of the same file, in the addition's place."""
    deletions = defaultdict(list)
    for diff in reversed(diffs):  # so that `pop` gives the first
        if diff.old and diff.old.size and not diff.new:
            deletions[_content_and_mode(diff.old)].append(diff)
    sources = {}  # the deletion for each addition
    for diff in diffs:
        if diff.new and not diff.old:
            alike = deletions.get(_content_and_mode(diff.new))
            if alike:
                sources[diff] = alike.pop()
    paired_deletions = set(sources.values())
    parts: list[FileDiff | Renamed] = []
    for diff in diffs:
        if diff in sources:
            parts.append(Renamed(sources[diff].path, diff.path))
        elif diff not in paired_deletions:
            parts.append(diff)
    return parts


def _content_and_mode(version: Version) -> tuple[str, str, int | None]:
    """Returns a key that is the same for a file and its renamed copy."""
    return version.id, version.mode, version.node.mode if version.node else None
