"""A change to one checkout's git state, made under git's own locks, and reversible."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model.history import NOTHING, Entry, FileMove, Move, Staged, Stashed, StashMove, is_branch
from cloche_sandbox.changes.model.host_tree import hand_over
from cloche_sandbox.changes.repos import reading
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository, read_small

LOCK_SECONDS = 2  # an editor's `git status` holds the index's lock for a moment
_REASON = ("-m", "cloche")
_NEXT_INDEX = "index.cloche"


class Update(NamedTuple):
    repository: Repository
    refs: Mapping[str, Move] = NOTHING
    head: Move = Move("", "")
    staged: Mapping[str, Staged] = NOTHING
    stash: StashMove = StashMove()
    files: Mapping[str, FileMove] = NOTHING  # by path in the git directory
    config: Mapping[str, Move] = NOTHING

    @property
    def moves_head(self) -> bool:
        return self.head.old != self.head.new

    @property
    def is_empty(self) -> bool:
        has_stashed = self.stash.has_changed
        return not (self.refs or self.moves_head or self.staged or has_stashed or self.files or self.config)

    def reversed(self) -> "Update":
        return Update(
            self.repository,
            {name: Move(move.new, move.old) for name, move in self.refs.items()},
            Move(self.head.new, self.head.old),
            {path: Staged(staged.new, staged.old) for path, staged in self.staged.items()},
            StashMove(self.stash.new, self.stash.old),
            {name: FileMove(move.new, move.old) for name, move in self.files.items()},
            {key: Move(move.new, move.old) for key, move in self.config.items()},
        )


def where_unchanged(update: Update, git: Git) -> Update:
    """The part of an update whose old values are still those of the repository."""
    repository, ask = update.repository, reading.on_host(update.repository, git)
    refs = (reading.refs(ask) or {}) if update.refs else {}
    refs |= {name: reading.resolve(ask, name) for name in update.refs if not name.startswith("refs/")}
    entries = (reading.index(ask) or reading.Index()).entries(set(update.staged)) if update.staged else {}
    config = reading.upstreams(ask) if update.config else {}
    files = {name: reading.read_state(f"{repository.git_dir}/{name}") for name in update.files}
    index = {path: with_marks_of(entries[path], each) for path, each in update.staged.items()}
    return Update(
        repository,
        {name: move for name, move in update.refs.items() if refs.get(name, "") == move.old},
        update.head if update.moves_head and reading.head(ask) == update.head.old else Move("", ""),
        {path: each for path, each in index.items() if entries[path].stages == update.staged[path].old.stages},
        _with_users_stashes(update.stash, reading.stashes(ask)) if update.stash.has_changed else StashMove(),
        {name: move for name, move in update.files.items() if files[name] == move.old},
        {key: move for key, move in update.config.items() if config.get(key, "") == move.old},
    )


def with_marks_of(current: Entry, staged: Staged) -> Staged:
    """From the current entry to the new one. A mark that the change itself leaves alone stays as the user has it."""
    old, new = staged
    if current.stages and new.stages and new.is_skipped == old.is_skipped:
        new = new._replace(is_skipped=current.is_skipped)
    if current.stages and new.stages and new.is_assumed_unchanged == old.is_assumed_unchanged:
        new = new._replace(is_assumed_unchanged=current.is_assumed_unchanged)
    return Staged(current, new)


def _with_users_stashes(move: StashMove, current: list[Stashed]) -> StashMove:
    """Those that the user has made since stay on top, and those that they have dropped stay dropped."""
    made = [each for each in current if each not in move.old and each not in move.new]
    wanted = [each for each in move.new if each in current or each not in move.old]
    return StashMove(current, [*made, *wanted])


@contextmanager
def locked(updates: Sequence[Update], owner: str, git: Git) -> Iterator[None]:
    """Takes each index's lock and builds the next index, and raises ClocheError if a ref is locked or has moved.

    While the locks are held, git can neither commit nor check out there. `owner` marks them as one run's.
    """
    with ExitStack() as held:
        for repository in dict.fromkeys(update.repository for update in updates):
            _take_lock(f"{repository.git_dir}/index.lock", owner)
            held.callback(release, repository, owner)
        for update in updates:
            _require_no_links(update)
            _require_free(update, git)
            if update.staged:
                _build_index(update, git)
        yield


def _mark(owner: str) -> str:
    return f"cloche is applying or undoing run {owner}\n"


def _in_use(lock: str) -> ClocheError:
    return ClocheError(
        f"{lock} exists, so git is at work there. Try again when it has ended; if none is running, remove that file."
    )


def _await_gone(lock: str) -> None:
    deadline = time.monotonic() + LOCK_SECONDS
    while os.path.lexists(lock):
        if time.monotonic() > deadline:
            raise _in_use(lock)
        time.sleep(0.02)


def _take_lock(lock: str, owner: str) -> None:
    _await_gone(lock)
    try:
        with open(lock, "x") as file:
            file.write(_mark(owner))
    except FileExistsError:
        raise _in_use(lock) from None


def release(repository: Repository, owner: str) -> None:
    """Remove a run's lock, also after its process has died. Anyone else's stays."""
    lock = Path(repository.git_dir, "index.lock")
    if read_small(lock) == _mark(owner):
        for name in (_NEXT_INDEX, f"{_NEXT_INDEX}.lock"):
            Path(repository.git_dir, name).unlink(missing_ok=True)
        lock.unlink()


def _require_no_links(update: Update) -> None:
    """A checkout may be a stranger's. Through a link for a reflog, git would append the run's text to any file."""
    own, common = update.repository.git_dir, update.repository.common_dir
    refs = [*update.refs, *(["refs/stash"] if update.stash.has_changed else [])]
    paths = [f"{own}/logs/HEAD", f"{own}/reftable", f"{common}/reftable", f"{common}/packed-refs"]
    for name in refs:
        folder = common if name.startswith("refs/") else own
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


def _require_free(update: Update, git: Git) -> None:
    own, common = update.repository.git_dir, update.repository.common_dir
    locks = [f"{own}/HEAD.lock", f"{own}/reftable/tables.list.lock", f"{common}/reftable/tables.list.lock"]
    locks += [f"{common if name.startswith('refs/') else own}/{name}.lock" for name in update.refs]
    if update.stash.has_changed:
        locks += [f"{common}/refs/stash.lock", f"{common}/packed-refs.lock"]
    if any(not move.new for move in update.refs.values()):
        locks.append(f"{common}/packed-refs.lock")
    if update.config:
        locks.append(f"{common}/config.lock")
    for lock in locks:
        _await_gone(lock)
    now = where_unchanged(update._replace(stash=StashMove()), git)
    moved = [*(update.refs.keys() - now.refs.keys()), *(update.staged.keys() - now.staged.keys())]
    if moved or now.moves_head != update.moves_head:
        raise ClocheError(f"{min(moved, default='HEAD')} changed in git just now, so nothing was changed; try again.")


def _build_index(update: Update, git: Git) -> None:
    repository = update.repository
    target = f"{repository.git_dir}/{_NEXT_INDEX}"
    Path(target).unlink(missing_ok=True)  # which a stranger's checkout may have made a link
    with suppress(FileNotFoundError):
        shutil.copy2(f"{repository.git_dir}/index", target)  # with its time, by which git tells what to read again
    write_entries(repository, target, {path: staged.new for path, staged in update.staged.items()}, git)


def write_entries(repository: Repository, index: str, entries: Mapping[str, Entry], git: Git) -> None:
    """Put entries in an index file. No file of the checkout is read."""
    settings = [
        *git.without_filters(repository),
        reading.RAW_MARKS,
        "core.splitIndex=false",
        "core.sparseCheckout=false",
    ]

    def run(place: Repository, *arguments: str, records: list[str]) -> None:
        if records:
            stdin = os.fsencode("".join(f"{record}\0" for record in records))
            git.run(place, *arguments, stdin=stdin, settings=settings, variables={"GIT_INDEX_FILE": index})

    # From the end, since git shifts every later entry for each one that it removes.
    run(repository, "update-index", "--force-remove", "-z", "--stdin", records=sorted(entries, reverse=True))
    stages = [f"{stage}\t{path}" for path, entry in entries.items() if not entry.is_intended for stage in entry.stages]
    run(repository, "update-index", "-z", "--index-info", records=stages)
    if intended := {path: entry for path, entry in entries.items() if entry.is_intended}:
        with _stand_ins(intended) as folder:
            adding = (
                "--literal-pathspecs",
                "add",
                "--intent-to-add",
                "--force",
                "--pathspec-from-file=-",
                "--pathspec-file-nul",
            )
            run(repository._replace(top=folder), *adding, records=list(intended))
        for blob in reading.EMPTY_BLOBS:  # which git has just stored
            hand_over(f"{repository.common_dir}/objects/{blob[:2]}", repository.common_dir)
    skipped = [path for path, entry in entries.items() if entry.is_skipped]
    run(repository, "update-index", "--skip-worktree", "-z", "--stdin", records=skipped)
    assumed = [path for path, entry in entries.items() if entry.is_assumed_unchanged]
    run(repository, "update-index", "--assume-unchanged", "-z", "--stdin", records=assumed)


@contextmanager
def _stand_ins(entries: Mapping[str, Entry]) -> Iterator[str]:
    """Empty files for `git add -N`, which is the only way to mark a path so, and wants to see one."""
    with tempfile.TemporaryDirectory(prefix="cloche-") as folder:
        for path, entry in entries.items():
            os.makedirs(os.path.dirname(f"{folder}/{path}"), exist_ok=True)
            Path(folder, path).touch(0o755 if entry.stages[0].startswith("100755") else 0o644)
        yield folder


def put(update: Update, git: Git) -> None:
    """Make the change, within `locked`."""
    repository = update.repository
    put_refs(repository, update.refs, git)
    if update.moves_head:
        put_head(repository, update.head.new, git)
    put_stashes(repository, update.stash, git)
    for key, move in update.config.items():
        git.run(repository, "config", "--local", *((key, move.new) if move.new else ("--unset-all", key)))
    for name, file in update.files.items():
        _put_file(repository, name, file.new)
    if update.staged:
        os.rename(f"{repository.git_dir}/{_NEXT_INDEX}", f"{repository.git_dir}/index")
    for name in ("refs", "logs", "reftable", "packed-refs", "config", "worktrees"):
        hand_over(f"{repository.common_dir}/{name}", repository.common_dir)
    for name in ("HEAD", "index", "logs", *update.files, *update.refs):
        hand_over(f"{repository.git_dir}/{name}", repository.common_dir)


def put_refs(repository: Repository, moves: Mapping[str, Move], git: Git) -> None:
    """Each moves only if it still has its old value. Git cannot delete `a` and make `a/b` in one transaction."""
    deletions, others = [], []
    for name, (old, new) in moves.items():
        if not new:
            deletions.append(f"delete {name} {old}")
        else:
            others.append(f"update {name} {new} {old}" if old else f"create {name} {new}")
    for commands in filter(None, (deletions, others)):
        git.run(repository, "update-ref", *_REASON, "--no-deref", "--stdin", stdin=reading.lines(commands))


def put_head(repository: Repository, head: str, git: Git) -> None:
    if is_branch(head):
        git.run(repository, "symbolic-ref", *_REASON, "HEAD", head)
    else:
        git.run(repository, "update-ref", *_REASON, "--no-deref", "HEAD", head)


def put_stashes(repository: Repository, move: StashMove, git: Git) -> None:
    """The list is the reflog of one ref. Entries are dropped down to those that stay, and the rest are added again."""
    old, new = list(move.old), list(move.new)
    while old and old != new[len(new) - len(old) :]:
        old.pop(0)
        if old:
            git.run(repository, "reflog", "delete", "--updateref", "--rewrite", "refs/stash@{0}")
        else:
            git.run(repository, "update-ref", "-d", "refs/stash")
    for commit, message in reversed(new[: len(new) - len(old)]):
        git.run(repository, "update-ref", "--create-reflog", "-m", message or "stash", "refs/stash", commit)


def _put_file(repository: Repository, name: str, text: str | None) -> None:
    """Write or remove one of git's own files. A folder that is left with none goes too."""
    path = Path(os.path.normpath(f"{repository.git_dir}/{name}"))
    if text is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.cloche")
        partial.unlink(missing_ok=True)  # which a stranger's checkout may have made a link
        partial.write_bytes(os.fsencode(text))
        partial.rename(path)
        return
    path.unlink(missing_ok=True)
    for folder in path.parents:
        if Path(repository.common_dir) not in folder.parents or any(each.is_file() for each in folder.rglob("*")):
            break
        file_tree.remove(str(folder))  # git takes even an empty folder for a rebase


def _stashes_put_back(done: StashMove, repository: Repository, git: Git) -> StashMove:
    """The list is rebuilt entry by entry, so a stash that is missing after a kill is not one that the user dropped."""
    current = reading.stashes(reading.on_host(repository, git))
    made_since = [each for each in current if each not in done.old and each not in done.new]
    return StashMove(current, [*made_since, *done.old])


def take_back(updates: Sequence[Update], owner: str, git: Git) -> None:
    """Reverse as much as was done of these, after a fault or a kill. What the user has changed since stays."""
    for update in reversed(updates):
        if os.path.isdir(update.repository.git_dir) and os.path.isdir(update.repository.top):
            release(update.repository, owner)
            back = where_unchanged(update.reversed(), git)
            if update.stash.has_changed:
                back = back._replace(stash=_stashes_put_back(update.stash, update.repository, git))
            if not back.is_empty:
                with locked([back], owner, git):
                    put(back, git)
