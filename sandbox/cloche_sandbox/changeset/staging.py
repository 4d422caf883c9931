"""Builds a change's new files beside the old ones, ready for a transaction to swap them in."""

import os

from cloche_sandbox.changeset.changes import Change, ChangeSet
from cloche_sandbox.changeset.conflicts import is_folder
from cloche_sandbox.changeset.host_tree import hand_over
from cloche_sandbox.changeset.nodes import Blobs
from cloche_sandbox.changeset.repos.made import Built
from cloche_sandbox.changeset.transaction import Transaction

MAX_SYNCED_SINGLY = 200


def stage(transaction: Transaction, frozen: ChangeSet, changes: list[Change], blobs: Blobs) -> dict[str, str]:
    """Build what is new and list what goes. Returns where each new directory is being built."""
    places: dict[str, str] = {}
    owners = {index: os.stat(frozen.areas[index].path) for index in {change.area for change in changes}}
    for change in changes:
        root = frozen.areas[change.area].path
        path, before, after = f"{root}/{change.path}", change.before, change.after
        if is_folder(before) or is_folder(after):
            transaction.modes[path] = [node.mode if node and node.type == "dir" else None for node in (before, after)]
        if after and not (is_folder(before) and is_folder(after)):
            parent, name = os.path.split(path)
            place = f"{places[parent]}/{name}" if parent in places else transaction.place_for(path, root)
            blobs.write(after, place, sync=len(changes) <= MAX_SYNCED_SINGLY)
            if os.geteuid() == 0:
                owner = os.lstat(path) if before else owners[change.area]
                os.chown(place, owner.st_uid, owner.st_gid, follow_symlinks=False)
            if is_folder(after):
                places[path] = place
            if parent not in places:
                transaction.puts.append((path, place))
    going = {path for path, _, _ in transaction.takes}
    for change in reversed(changes):
        root = frozen.areas[change.area].path
        path = f"{root}/{change.path}"
        if not change.before or (is_folder(change.before) and is_folder(change.after)):
            continue
        if is_folder(change.before) and not all(f"{path}/{name}" in going for name in os.listdir(path)):
            transaction.modes[path][1] = change.before.mode  # it keeps what the run did not see, and so stays
        else:
            transaction.take(path, root)
            going.add(path)
    if len(changes) > MAX_SYNCED_SINGLY:
        os.sync()
    return places


def stage_built(transaction: Transaction, made: Built, places: dict[str, str], root: str) -> None:
    """A git directory or a `.git` file goes into a new directory while that is built, or else in a move of its own."""
    built, target = made
    parent, name = os.path.split(target)
    if parent in places:
        os.rename(built, f"{places[parent]}/{name}")
        return
    if name != ".git" and not os.path.isdir(parent):  # a repository's first worktree
        os.mkdir(parent)
        hand_over(parent, root)
    transaction.puts.append((target, built))
