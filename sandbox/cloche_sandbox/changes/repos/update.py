"""Changes one checkout's git state under git's own locks, in a way that can be reversed.

`locked` makes every check first, `put` makes the change, and `take_back` reverses one that was cut short.
"""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model.history import NOTHING, Entry, FileMove, Move, Staged, Stashed, StashMove
from cloche_sandbox.changes.model.host_tree import hand_over
from cloche_sandbox.changes.repos import locks, reading, writing
from cloche_sandbox.changes.repos.reading import Ask
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository

_NEXT_INDEX = "index.cloche"
_NO_MOVE = Move("", "")


class Update(NamedTuple):
    """Gives the old and the new value of everything that changes in one checkout. It is stored for `undo`."""

    repository: Repository
    refs: Mapping[str, Move] = NOTHING
    head: Move = _NO_MOVE
    staged: Mapping[str, Staged] = NOTHING
    stash: StashMove = StashMove()
    files: Mapping[str, FileMove] = NOTHING  # by path in the git directory
    config: Mapping[str, Move] = NOTHING

    @property
    def moves_head(self) -> bool:
        return self.head.old != self.head.new

    @property
    def is_empty(self) -> bool:
        return not (self.refs or self.moves_head or self.staged or self.stash.has_changed or self.files or self.config)

    def reversed(self) -> "Update":
        """Returns the update that undoes this one."""
        return Update(
            repository=self.repository,
            refs={name: Move(move.new, move.old) for name, move in self.refs.items()},
            head=Move(self.head.new, self.head.old),
            staged={path: Staged(staged.new, staged.old) for path, staged in self.staged.items()},
            stash=StashMove(self.stash.new, self.stash.old),
            files={name: FileMove(move.new, move.old) for name, move in self.files.items()},
            config={key: Move(move.new, move.old) for key, move in self.config.items()},
        )


def where_unchanged(update: Update, git: Git) -> Update:
    """Returns the part of an update whose old values are still those of the repository."""
    repository = update.repository
    ask = reading.on_host(repository, git)
    refs = _current_refs(update, ask)
    config = reading.upstreams(ask) if update.config else {}
    files = {name: reading.read_state(f"{repository.git_dir}/{name}") for name in update.files}
    is_head_unchanged = update.moves_head and reading.head(ask) == update.head.old
    return Update(
        repository=repository,
        refs={name: move for name, move in update.refs.items() if refs.get(name, "") == move.old},
        head=update.head if is_head_unchanged else _NO_MOVE,
        staged=_staged_where_unchanged(update.staged, ask),
        stash=_with_users_stashes(update.stash, ask),
        files={name: move for name, move in update.files.items() if files[name] == move.old},
        config={key: move for key, move in update.config.items() if config.get(key, "") == move.old},
    )


def _current_refs(update: Update, ask: Ask) -> dict[str, str]:
    if not update.refs:
        return {}
    refs = reading.refs(ask) or {}
    for name in update.refs:
        if not name.startswith("refs/"):  # a checkout's own, such as CHERRY_PICK_HEAD, which git does not list
            refs[name] = reading.resolve(ask, name)
    return refs


def _staged_where_unchanged(staged: Mapping[str, Staged], ask: Ask) -> dict[str, Staged]:
    if not staged:
        return {}
    current = (reading.index(ask) or reading.Index()).entries(set(staged))
    unchanged = {}
    for path, change in staged.items():
        if current[path].stages == change.old.stages:
            unchanged[path] = with_marks_of(current[path], change)
    return unchanged


def with_marks_of(current: Entry, staged: Staged) -> Staged:
    """Returns the change from the current entry to the new one. A mark that the change leaves alone stays as it is."""
    new = staged.new
    if current.stages and new.stages:
        if new.is_skipped == staged.old.is_skipped:
            new = new._replace(is_skipped=current.is_skipped)
        if new.is_assumed_unchanged == staged.old.is_assumed_unchanged:
            new = new._replace(is_assumed_unchanged=current.is_assumed_unchanged)
    return Staged(current, new)


def _with_users_stashes(move: StashMove, ask: Ask) -> StashMove:
    """The stashes that the user has made since stay on top, and those that they have dropped stay dropped."""
    if not move.has_changed:
        return StashMove()
    current = reading.stashes(ask)
    wanted = [each for each in move.new if each in current or each not in move.old]
    return StashMove(current, [*_stashed_since(move, current), *wanted])


def _stashed_since(move: StashMove, current: Sequence[Stashed]) -> list[Stashed]:
    return [each for each in current if each not in move.old and each not in move.new]


@contextmanager
def locked(updates: Sequence[Update], owner: str, git: Git) -> Iterator[None]:
    """Takes each index's lock and builds the next index, and raises ClocheError if a ref is locked or has moved.

    While the locks are held, git can neither commit nor check out there. `owner` marks them as one run's.
    """
    with ExitStack() as held:
        for repository in dict.fromkeys(update.repository for update in updates):
            locks.take(_index_lock(repository), owner)
            held.callback(release, repository, owner)
        for update in updates:
            _require_no_links(update)
            for lock in _locks_that_git_needs(update):
                locks.wait_until_free(lock)
            _require_unchanged(update, git)
            if update.staged:
                _build_next_index(update, git)
        yield


def release(repository: Repository, owner: str) -> None:
    """Removes a run's lock and its unused index, also after its process has died. Anyone else's lock stays."""
    lock = _index_lock(repository)
    if locks.is_held_by(lock, owner):
        for name in (_NEXT_INDEX, f"{_NEXT_INDEX}.lock"):
            Path(repository.git_dir, name).unlink(missing_ok=True)
        os.unlink(lock)


def _index_lock(repository: Repository) -> str:
    return f"{repository.git_dir}/index.lock"


def _directory_of(ref: str, repository: Repository) -> str:
    """Returns the git directory that holds a ref: the shared one, or the checkout's own."""
    return repository.common_dir if ref.startswith("refs/") else repository.git_dir


def _require_no_links(update: Update) -> None:
    """A checkout may be a stranger's. Through a link for a reflog, git would append the run's text to any file."""
    own = update.repository.git_dir
    common = update.repository.common_dir
    refs = list(update.refs)
    if update.stash.has_changed:
        refs.append("refs/stash")
    paths = [f"{own}/logs/HEAD", f"{own}/reftable", f"{common}/reftable", f"{common}/packed-refs"]
    for name in refs:
        folder = _directory_of(name, update.repository)
        paths += [f"{folder}/{name}", f"{folder}/logs/{name}"]
    paths += [f"{own}/{name}" for name in update.files]
    if update.config:
        paths.append(f"{common}/config")
    for path in map(os.path.normpath, paths):
        if os.path.realpath(path) != path:
            raise ClocheError(
                f"{path} is a link or lies behind one, so nothing was changed. Put what it leads to in its place, "
                "or leave git out with --exclude .git."
            )


def _locks_that_git_needs(update: Update) -> list[str]:
    own = update.repository.git_dir
    common = update.repository.common_dir
    needed = [f"{own}/HEAD.lock", f"{own}/reftable/tables.list.lock", f"{common}/reftable/tables.list.lock"]
    needed += [f"{_directory_of(name, update.repository)}/{name}.lock" for name in update.refs]
    if update.stash.has_changed:
        needed += [f"{common}/refs/stash.lock", f"{common}/packed-refs.lock"]
    if any(not move.new for move in update.refs.values()):
        needed.append(f"{common}/packed-refs.lock")
    if update.config:
        needed.append(f"{common}/config.lock")
    return needed


def _require_unchanged(update: Update, git: Git) -> None:
    now = where_unchanged(update._replace(stash=StashMove()), git)
    moved = [*(update.refs.keys() - now.refs.keys()), *(update.staged.keys() - now.staged.keys())]
    if moved or now.moves_head != update.moves_head:
        raise ClocheError(f"{min(moved, default='HEAD')} changed in git just now, so nothing was changed; try again.")


def _build_next_index(update: Update, git: Git) -> None:
    repository = update.repository
    target = f"{repository.git_dir}/{_NEXT_INDEX}"
    Path(target).unlink(missing_ok=True)  # which a stranger's checkout may have made a link
    with suppress(FileNotFoundError):
        shutil.copy2(f"{repository.git_dir}/index", target)  # with its time, by which git tells what to read again
    writing.put_entries(repository, target, {path: staged.new for path, staged in update.staged.items()}, git)


def put(update: Update, git: Git) -> None:
    """Makes the change. It is called within `locked`."""
    repository = update.repository
    writing.put_refs(repository, update.refs, git)
    if update.moves_head:
        writing.put_head(repository, update.head.new, git)
    writing.put_stashes(repository, update.stash, git)
    for key, move in update.config.items():
        writing.put_setting(repository, key, move.new, git)
    for name, file in update.files.items():
        writing.put_file(repository, name, file.new)
    if update.staged:
        os.rename(f"{repository.git_dir}/{_NEXT_INDEX}", f"{repository.git_dir}/index")
    for name in ("refs", "logs", "reftable", "packed-refs", "config", "worktrees"):
        hand_over(f"{repository.common_dir}/{name}", repository.common_dir)
    for name in ("HEAD", "index", "logs", *update.files, *update.refs):
        hand_over(f"{repository.git_dir}/{name}", repository.common_dir)


def take_back(updates: Sequence[Update], owner: str, git: Git) -> None:
    """Reverses as much as was done of these updates, after a fault or a kill. What the user has changed since stays."""
    for update in reversed(updates):
        repository = update.repository
        if not (os.path.isdir(repository.git_dir) and os.path.isdir(repository.top)):
            continue
        release(repository, owner)
        back = where_unchanged(update.reversed(), git)
        if update.stash.has_changed:
            back = back._replace(stash=_stashes_put_back(update.stash, repository, git))
        if not back.is_empty:
            with locked([back], owner, git):
                put(back, git)


def _stashes_put_back(done: StashMove, repository: Repository, git: Git) -> StashMove:
    """The list is rebuilt entry by entry, so a stash that is missing after a kill is not one that the user dropped."""
    current = reading.stashes(reading.on_host(repository, git))
    return StashMove(current, [*_stashed_since(done, current), *done.old])
