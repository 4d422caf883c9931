"""A run's commits as a git bundle. `git bundle create` drops a ref that has no new commit, so we write the header."""

from pathlib import Path

from cloche_sandbox.changes.model.history import is_branch
from cloche_sandbox.changes.repos.reading import lines, object_ids
from cloche_sandbox.changes.repos.store import ObjectStore, is_sha256


def write_bundle(store: ObjectStore, path: Path) -> None:
    """Writes the run's refs, stashes and detached HEADs, or nothing if it left none to fetch."""
    history = store.history
    refs = {name: move.new for name, move in history.refs.items() if move.new}
    stashes = [each.commit for each in history.stash.new if each not in history.stash.old]
    refs |= {f"refs/stash-{number}" if number else "refs/stash": commit for number, commit in enumerate(stashes)}
    heads = (each.head for each in history.checkouts)
    detached = [new for old, new in heads if new != old and not is_branch(new)]
    refs |= {f"refs/detached-{number}" if number else "HEAD": commit for number, commit in enumerate(detached)}
    if not refs:
        return
    new = store.walk(refs.values(), history.had)
    tips = object_ids(store.run("rev-list", "--no-walk", "--stdin", stdin=lines(list(refs.values()))))
    needed = sorted({*tips, *(parent for parents in new.values() for parent in parents)} - new.keys())
    header = ["# v3 git bundle", "@object-format=sha256"] if is_sha256(history) else ["# v2 git bundle"]
    header += [*(f"-{commit} " for commit in needed), *(f"{commit} {name}" for name, commit in refs.items()), ""]
    revisions = [*refs.values(), *(f"^{commit}" for commit in needed)]
    pack = store.run("pack-objects", "--revs", "--stdout", "-q", stdin=lines(revisions))
    path.write_bytes(lines(header) + pack)
