"""Writes a run's commits as a git bundle.

`git bundle create` drops a ref that has no new commit, so the header is written here.
"""

from pathlib import Path

from cloche_sandbox.changes.model.history import History, is_branch
from cloche_sandbox.changes.repos.reading import excluding, lines, object_ids
from cloche_sandbox.changes.repos.store import ObjectStore, is_sha256


def write_bundle(store: ObjectStore, path: Path) -> None:
    """Writes the run's refs, stashes and detached HEADs, or nothing if it left none to fetch."""
    history = store.history
    refs = _refs_to_fetch(history)
    if not refs:
        return
    new_commits = store.walk(refs.values(), history.had)
    named = set(object_ids(store.run("rev-list", "--no-walk", "--stdin", stdin=lines(refs.values()))))
    for parents in new_commits.values():
        named.update(parents)
    prerequisites = sorted(named.difference(new_commits))
    header = ["# v3 git bundle", "@object-format=sha256"] if is_sha256(history) else ["# v2 git bundle"]
    header += [f"-{commit} " for commit in prerequisites]
    header += [f"{commit} {name}" for name, commit in refs.items()]
    revisions = [*refs.values(), *excluding(prerequisites)]
    pack = store.run("pack-objects", "--revs", "--stdout", "-q", stdin=lines(revisions))
    path.write_bytes(lines([*header, ""]) + pack)


def _refs_to_fetch(history: History) -> dict[str, str]:
    refs = {name: move.new for name, move in history.refs.items() if move.new}
    stashes = [each.commit for each in history.stash.new if each not in history.stash.old]
    for number, commit in enumerate(stashes):
        refs[f"refs/stash-{number}" if number else "refs/stash"] = commit
    heads = [checkout.head for checkout in history.checkouts]
    detached = [head.new for head in heads if head.new != head.old and not is_branch(head.new)]
    for number, commit in enumerate(detached):
        refs[f"refs/detached-{number}" if number else "HEAD"] = commit
    return refs
