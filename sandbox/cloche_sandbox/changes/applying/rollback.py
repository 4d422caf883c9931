"""Reverses the renames of a transaction that did not finish, and keeps what the user has written since."""

import os
import stat
from collections.abc import Callable

from cloche_runner.shared import file_tree
from cloche_sandbox.changes.applying import on_disk
from cloche_sandbox.changes.applying.transaction_files import FilePlan
from cloche_sandbox.changes.model.host_tree import mark_of


def roll_back(plan: FilePlan) -> None:
    """Reverses as much as was done of a plan's moves."""
    inside = set(plan.inside)

    def is_users(info: os.stat_result) -> bool:
        if plan.since is not None:
            return info.st_ctime_ns > plan.since
        return mark_of(info) not in inside

    on_disk.open_up(plan.modes)
    for move in reversed(plan.moves):
        if move.is_put and not os.path.lexists(move.place) and on_disk.mark(move.path) == move.mark:
            if on_disk.is_folder(move.path):
                _rescue_users_files(move.path, is_users)
            os.rename(move.path, move.place)
        elif not move.is_put and os.path.lexists(move.place):
            # Anything that the user has put there since the crash stays, and the old file goes beside it.
            os.makedirs(os.path.dirname(move.path), exist_ok=True)
            if os.path.lexists(move.path):
                os.rename(move.place, _unused(f"{move.path}.before-cloche"))
            else:
                os.rename(move.place, move.path)
    on_disk.set_modes({folder: modes.before for folder, modes in plan.modes.items()})


def _rescue_users_files(folder: str, is_users: Callable[[os.stat_result], bool]) -> None:
    """Moves the files that the user wrote in a new directory after the crash to one beside it."""
    for path, info in list(file_tree.walk(folder)):
        if not stat.S_ISDIR(info.st_mode) and is_users(info) and ".git" not in path.split("/"):
            kept = f"{folder}.kept-by-cloche/{path}"
            os.makedirs(os.path.dirname(kept), exist_ok=True)
            os.rename(f"{folder}/{path}", _unused(kept))


def _unused(path: str) -> str:
    """Gives the path, with a number after it if it is taken, as by a file that an earlier rollback put aside."""
    candidate = path
    number = 1
    while os.path.lexists(candidate):
        number += 1
        candidate = f"{path}-{number}"
    return candidate
