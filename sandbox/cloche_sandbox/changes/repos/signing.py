"""Signs a run's commits on the host, where the user's git would have. The key never goes near the container."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model.history import History, Move, StashMove
from cloche_sandbox.changes.repos import reading
from cloche_sandbox.changes.repos.store import Commit, ObjectStore
from cloche_sandbox.core.git import GitError

# A checkout may be a stranger's, so it can ask for signing and name the key, but only the user's own config names the
# program. The private store has only that config.
_FROM_CHECKOUT = r"^(user\.signingkey|gpg\.format)$"


class Signed(NamedTuple):
    history: History
    notes: list[str]


def sign(store: ObjectStore, find_pinned: Callable[[], Collection[str]]) -> Signed:
    """The history with its new commits signed. `find_pinned` gives those that a parent repository names."""
    history = store.history
    ask = reading.on_host(history.repository or store.repository, store.git)
    if ask("config", "--type=bool", "commit.gpgsign") != b"true\n":
        return Signed(history, [])
    found = os.fsdecode(ask("config", "-z", "--get-regexp", _FROM_CHECKOUT) or b"")
    settings = [item.replace("\n", "=", 1) for item in found.split("\0")[:-1]]
    # Git signs neither stashes nor notes.
    branches = {name: move for name, move in history.refs.items() if not name.startswith("refs/notes/")}
    wanted = store.walk(history._replace(refs=branches, stash=StashMove()).tips(), history.had)
    pinned = find_pinned()
    kept = store.walk([*history.published, *pinned], history.had)
    new = store.walk(history.tips(), history.had)
    renamed: dict[str, str] = {}
    by_id = {commit.id: commit for commit in store.commits}
    for commit in (by_id[each] for each in new if each not in kept):
        has_new_parent = not renamed.keys().isdisjoint(commit.parents)
        if commit.id in wanted and (has_new_parent or not _is_signed(commit)):
            renamed[commit.id] = _write_again(store, commit, renamed, settings)
        elif has_new_parent:
            renamed[commit.id] = _write_again(store, commit, renamed, None)
    unsigned = [each for each in kept if each in wanted and not _is_signed(by_id[each])]
    return Signed(
        _renamed(history, renamed | _tags_again(store, renamed)),
        _notes(len(renamed.keys() & wanted.keys()), unsigned, pinned),
    )


def _notes(signed: int, unsigned: list[str], pinned: Collection[str]) -> list[str]:
    notes = (
        [f"Signed {signed} of the run's commits, as your git would have, which gave them new ids."] if signed else []
    )
    if unsigned:
        why = (
            "a parent repository names them" if set(pinned).intersection(unsigned) else "the run pushed or fetched them"
        )
        notes.append(f"{len(unsigned)} of the run's commits keep their ids and stay unsigned, since {why}.")
    return notes


def _is_signed(commit: Commit) -> bool:
    return any(name.startswith("gpgsig") for name in commit.headers)


def _write_again(store: ObjectStore, commit: Commit, renamed: Mapping[str, str], signing: list[str] | None) -> str:
    """The same tree, people, dates and message on its parents' new ids. With settings for `signing`, it is signed."""
    variables: dict[str, str] = {}
    for role in ("author", "committer"):
        person = re.fullmatch(r"(.*?) ?<(.*)> (\d+ [+-]\d{4})", commit.headers.get(role, ""))
        if not person:
            raise ClocheError(f"The run's commit {commit.id[:12]} cannot be signed, since its {role} is malformed.")
        parts = {"NAME": person[1], "EMAIL": person[2], "DATE": f"@{person[3]}"}
        variables |= {f"GIT_{role.upper()}_{name}": value for name, value in parts.items()}
    parents = [word for parent in commit.parents for word in ("-p", renamed.get(parent, parent))]
    arguments = ("commit-tree", "--no-gpg-sign" if signing is None else "--gpg-sign", *parents, commit.headers["tree"])
    settings = [*(signing or ()), f"i18n.commitEncoding={commit.headers.get('encoding', 'UTF-8')}"]
    # From the top of the checkout, where a key's relative path starts.
    place = (
        store.repository._replace(top=store.history.repository.top) if store.history.repository else store.repository
    )
    try:
        printed = store.git.run(
            place, *arguments, stdin=commit.message, variables=variables, settings=settings, may_ask=True
        )
    except GitError as error:
        raise ClocheError(
            f"Nothing was applied: your git signs commits, and could not sign the run's ({error}). "
            "Make the key available, or turn commit.gpgsign off."
        ) from None
    return printed.decode().strip()


def _tags_again(store: ObjectStore, renamed: Mapping[str, str]) -> dict[str, str]:
    """An annotated tag names its commit in its first line."""
    tags = {}
    for name, each in store.read(move.new for move in store.history.refs.values() if move.new).items():
        first, _, rest = each.content.partition(b"\n")
        if each.kind == "tag" and (target := renamed.get(first.decode().removeprefix("object "))):
            content = b"object %s\n%s" % (target.encode(), rest)
            tags[name] = store.run("hash-object", "-w", "-t", "tag", "--stdin", stdin=content).decode().strip()
    return tags


def _renamed(history: History, names: Mapping[str, str]) -> History:
    def moved(move: Move) -> Move:
        return Move(move.old, names.get(move.new, move.new))

    checkouts = []
    for checkout in history.checkouts:
        files = dict(checkout.files)
        if "MERGE_HEAD" in files and (merging := files["MERGE_HEAD"].new):
            files["MERGE_HEAD"] = files["MERGE_HEAD"]._replace(
                new="".join(f"{names.get(each, each)}\n" for each in merging.split())
            )
        refs = {name: moved(move) for name, move in checkout.refs.items()}
        commit = names.get(checkout.commit, checkout.commit)
        checkouts.append(checkout._replace(head=moved(checkout.head), commit=commit, refs=refs, files=files))
    stashes = [each._replace(commit=names.get(each.commit, each.commit)) for each in history.stash.new]
    refs = {name: moved(move) for name, move in history.refs.items()}
    return history._replace(refs=refs, checkouts=checkouts, stash=history.stash._replace(new=stashes))
