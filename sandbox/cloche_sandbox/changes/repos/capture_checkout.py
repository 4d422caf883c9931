"""Captures what a run did to one checkout: its HEAD, its index, and any merge or rebase that is under way in it."""

import os
import re
from collections.abc import Container

from cloche_sandbox.changes.model.history import Checkout, FileMove, Move, Staged
from cloche_sandbox.changes.repos import reading
from cloche_sandbox.changes.repos.evidence import Evidence, is_runs_work
from cloche_sandbox.changes.repos.reading import OBJECT_ID, Index
from cloche_sandbox.core.repository import Repository

OWN_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "MERGE_AUTOSTASH")
# These come back, if their content has this form. They are data, and git runs nothing in them.
_STATE_FILES = {
    "MERGE_HEAD": f"(?:{OBJECT_ID}\n)+",
    "MERGE_MODE": "(?:no-ff)?",
    "MERGE_MSG": "(?s).*",
    "SQUASH_MSG": "(?s).*",
}
# These are only ever removed, when the run ends what the user began: a rebase's list of things to do can name commands.
_ENDED_ONLY = r"(?:rebase-merge|rebase-apply|sequencer)/.*|REBASE_HEAD|AUTO_MERGE|MERGE_RR"
_SERIES_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")


def made_checkout(made: Repository, evidence: Evidence) -> Checkout:
    """Captures a repository or a worktree that the run made, with the whole of its index."""
    in_sandbox = evidence.inside.at(made.git_dir)
    staged = staged_by_run(reading.index(in_sandbox) or Index(), at_start=Index(), on_host=Index())
    head = Move("", reading.head(in_sandbox))
    return Checkout(made.top, repository=None, head=head, commit=reading.resolve(in_sandbox, "HEAD"), staged=staged)


def staged_by_run(index: Index, *, at_start: Index, on_host: Index) -> dict[str, Staged]:
    """Returns the entries of the sandbox's index that the run changed, and not the user meanwhile."""
    paths = index.differing(at_start)
    old = at_start.entries(paths)
    new = index.entries(paths)
    users = on_host.entries(paths)
    staged = {}
    for path in sorted(paths):
        if is_runs_work(new[path], at_start=old[path], on_host=users[path]):
            staged[path] = Staged(old[path], new[path])
    return staged


class CheckoutCapture:
    """Captures a checkout that the user had. `may_go` is false for the one that stands for its repository."""

    def __init__(self, repository: Repository, evidence: Evidence, *, may_go: bool) -> None:
        self._repository = repository
        self._may_go = may_go
        self._written = evidence.written
        self._starts = evidence.starts
        self._in_sandbox = evidence.inside.at(repository.git_dir)
        self._on_host = reading.on_host(repository, evidence.git)
        self.notes: list[str] = []  # for the user, on what does not come back

    def checkout(self) -> Checkout:
        """Returns what the run did there, and adds to `notes`."""
        repository = self._repository
        head_on_host = reading.head(self._on_host)
        at_start = self._starts.of(repository)
        old_head = at_start.head if at_start else head_on_host
        if self._is_given_up():
            return Checkout(repository.top, repository, Move(old_head, old_head), removed_index=self._removed_index())
        return Checkout(
            top=repository.top,
            repository=repository,
            head=self._head_move(old_head, head_on_host),
            commit=reading.resolve(self._in_sandbox, "HEAD"),
            staged=self._staged(),
            refs=self._own_ref_moves(),
            files=self._state_files(),
        )

    def _head_move(self, old: str, on_host: str) -> Move:
        new = reading.head(self._in_sandbox) if self._written.has_ref(self._repository.git_dir, "HEAD") else old
        if not new:
            return Move(old, old)
        if is_runs_work(new, at_start=old, on_host=on_host):
            return Move(old, new)
        return Move(new, new)

    def _own_ref_moves(self) -> dict[str, Move]:
        moves = {}
        for name in OWN_REFS:
            if self._written.has_ref(self._repository.git_dir, name):
                move = Move(reading.resolve(self._on_host, name), reading.resolve(self._in_sandbox, name))
                if move.old != move.new:
                    moves[name] = move
        return moves

    def _is_given_up(self) -> bool:
        """Tells whether a worktree's git directory has gone, or now belongs to a worktree in another place."""
        repository = self._repository
        link = f"{repository.git_dir}/gitdir"
        if repository.git_dir == repository.common_dir or link not in self._written.nodes:
            return False
        target = (self._written.text(link) or "").removesuffix("\n")
        return os.path.normpath(os.path.join(repository.git_dir, target)) != f"{repository.top}/.git"

    def _removed_index(self) -> str:
        """Returns the digest of the index that a removed worktree began with, or nothing if the worktree is to stay.

        It stays if its folder is still there, or the repository has no other checkout.
        """
        top = self._repository.top
        if not self._may_go or top not in self._written.removed_folders:
            return ""
        index = self._starts.index_of(self._repository)
        if index is None:
            return ""
        self.notes.append(f"The run removed or moved your worktree {top}.")
        return index.digest()

    def _staged(self) -> dict[str, Staged]:
        repository = self._repository
        if not self._written.nodes.get(f"{repository.git_dir}/index"):
            return {}
        index = reading.index(self._in_sandbox)
        on_host = reading.index(self._on_host)
        if index is None or on_host is None:
            self.notes.append(f"The index of {repository.top} could not be read, so it stays as you have it.")
            return {}
        staged = staged_by_run(index, at_start=self._starts.index_of(repository) or on_host, on_host=on_host)
        return self._checked_out_again(index, staged) | staged

    def _checked_out_again(self, index: Index, staged: Container[str]) -> dict[str, Staged]:
        """Git takes a file for modified if its size is not the one noted, as after a checkout that converts line ends.

        Where the run's git noted the new size, the user's entry is written afresh, which makes git compare content.
        """
        sizes = {}
        for absolute, size in self._written.resized.items():
            path = absolute.removeprefix(f"{self._repository.top}/")
            if path not in staged and not path.startswith("/"):
                sizes[path] = size
        noted = reading.noted_sizes(self._in_sandbox) if sizes else {}
        entries = index.entries({path for path, size in sizes.items() if noted.get(path) == size})
        return {path: Staged(entry, entry) for path, entry in entries.items() if entry.stages}

    def _state_files(self) -> dict[str, FileMove]:
        """Returns the changes to the files in which git keeps an unfinished merge or rebase."""
        git_dir = self._repository.git_dir
        moves = {}
        for name in self._written.below(git_dir, "|".join([*_STATE_FILES, _ENDED_ONLY])):
            path = f"{git_dir}/{name}"
            old = reading.read_state(path)
            new = self._written.text(path)
            if self._written.nodes[path] is None and old is not None:
                moves[name] = FileMove(old, None)
            elif name in _STATE_FILES and new is not None and new != old and re.fullmatch(_STATE_FILES[name], new):
                moves[name] = FileMove(old, new)
        if not any(self._written.nodes.get(f"{git_dir}/{name}") for name in _SERIES_FOLDERS):
            return moves
        self.notes.append(
            f"The run stopped in a rebase or a series of picks in {self._repository.top}. Its commits and files come "
            "back, but not the list of what was left to do."
        )
        return {name: move for name, move in moves.items() if name in _STATE_FILES}
