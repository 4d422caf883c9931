"""Signs a run's commits on the host, where the user's git would have. The key never goes near the sandbox."""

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
# The header for an author or a committer.
_PERSON = r"(?P<name>.*?) ?<(?P<email>.*)> (?P<date>\d+ [+-]\d{4})"


class Signed(NamedTuple):
    """Holds a history after signing, and what the user is told of that."""

    history: History
    notes: list[str]


def sign(store: ObjectStore, find_pinned: Callable[[], Collection[str]]) -> Signed:
    """Signs a history's new commits, if the user's git would. `find_pinned` gives those that a parent names."""
    history = store.history
    ask = reading.on_host(history.repository or store.repository, store.git)
    if ask("config", "--type=bool", "commit.gpgsign") != b"true\n":
        return Signed(history, [])
    items = reading.as_items(ask("config", "-z", "--get-regexp", _FROM_CHECKOUT))
    settings = [item.replace("\n", "=", 1) for item in items]
    # Git signs neither stashes nor notes.
    branches = {name: move for name, move in history.refs.items() if not name.startswith("refs/notes/")}
    to_sign = store.walk(history._replace(refs=branches, stash=StashMove()).tips(), history.had)
    pinned = find_pinned()
    keeping_ids = store.walk([*history.published, *pinned], history.had)
    commits = {commit.id: commit for commit in store.commits}
    new_ids: dict[str, str] = {}
    for old_id in store.walk(history.tips(), history.had):
        if old_id in keeping_ids:
            continue
        commit = commits[old_id]
        has_new_parent = any(parent in new_ids for parent in commit.parents)
        if old_id in to_sign and (has_new_parent or not _is_signed(commit)):
            new_ids[old_id] = _write_again(store, commit, new_ids, signing=settings)
        elif has_new_parent:
            new_ids[old_id] = _write_again(store, commit, new_ids, signing=None)
    unsigned = [each for each in keeping_ids if each in to_sign and not _is_signed(commits[each])]
    notes = _notes(len(new_ids.keys() & to_sign.keys()), unsigned, pinned)
    return Signed(_with_new_ids(history, new_ids | _write_tags_again(store, new_ids)), notes)


def _notes(signed: int, unsigned: list[str], pinned: Collection[str]) -> list[str]:
    notes = []
    if signed:
        notes.append(f"Signed {signed} of the run's commits, as your git would have, which gave them new ids.")
    if unsigned:
        are_pinned = not set(pinned).isdisjoint(unsigned)
        why = "a parent repository names them" if are_pinned else "the run pushed or fetched them"
        notes.append(f"{len(unsigned)} of the run's commits keep their ids and stay unsigned, since {why}.")
    return notes


def _is_signed(commit: Commit) -> bool:
    return any(name.startswith("gpgsig") for name in commit.headers)


def _write_again(store: ObjectStore, commit: Commit, new_ids: Mapping[str, str], *, signing: list[str] | None) -> str:
    """Writes the same tree, people, dates and message on the parents' new ids. Given `signing` settings, it signs."""
    arguments = ["commit-tree", "--no-gpg-sign" if signing is None else "--gpg-sign"]
    for parent in commit.parents:
        arguments += ["-p", new_ids.get(parent, parent)]
    variables = _people_as_variables(commit)
    arguments.append(commit.headers["tree"])
    settings = [*(signing or ()), f"i18n.commitEncoding={commit.headers.get('encoding', 'UTF-8')}"]
    place = store.repository
    if store.history.repository:  # a key's relative path starts at the top of the checkout
        place = place._replace(top=store.history.repository.top)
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


def _people_as_variables(commit: Commit) -> dict[str, str]:
    variables = {}
    for role in ("author", "committer"):
        person = re.fullmatch(_PERSON, commit.headers.get(role, ""))
        if not person:
            raise ClocheError(f"The run's commit {commit.id[:12]} cannot be signed, since its {role} is malformed.")
        variables[f"GIT_{role.upper()}_NAME"] = person["name"]
        variables[f"GIT_{role.upper()}_EMAIL"] = person["email"]
        variables[f"GIT_{role.upper()}_DATE"] = f"@{person['date']}"
    return variables


def _write_tags_again(store: ObjectStore, new_ids: Mapping[str, str]) -> dict[str, str]:
    """Returns a new id for each annotated tag whose commit has one. A tag names its commit in its first line."""
    tags = {}
    for old_id, found in store.read(move.new for move in store.history.refs.values() if move.new).items():
        if found.kind != "tag":
            continue
        first_line, _, rest = found.content.partition(b"\n")
        if target := new_ids.get(first_line.decode().removeprefix("object ")):
            content = b"object %s\n%s" % (target.encode(), rest)
            tags[old_id] = store.run("hash-object", "-w", "-t", "tag", "--stdin", stdin=content).decode().strip()
    return tags


def _with_new_ids(history: History, new_ids: Mapping[str, str]) -> History:
    def renamed(name: str) -> str:
        return new_ids.get(name, name)

    def moved(move: Move) -> Move:
        return Move(move.old, renamed(move.new))

    checkouts = []
    for checkout in history.checkouts:
        files = dict(checkout.files)
        merge = files.get("MERGE_HEAD")
        if merge and merge.new:
            files["MERGE_HEAD"] = merge._replace(new="".join(f"{renamed(each)}\n" for each in merge.new.split()))
        own_refs = {name: moved(move) for name, move in checkout.refs.items()}
        checkouts.append(
            checkout._replace(head=moved(checkout.head), commit=renamed(checkout.commit), refs=own_refs, files=files)
        )
    stashes = [each._replace(commit=renamed(each.commit)) for each in history.stash.new]
    refs = {name: moved(move) for name, move in history.refs.items()}
    return history._replace(refs=refs, checkouts=checkouts, stash=history.stash._replace(new=stashes))
