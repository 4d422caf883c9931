"""Changes a tree all at once or not at all, even if the process is killed or the disk fills.

New files are built in a staging folder. They then change places with the old ones by rename, which needs no space and
can be reversed. A journal in the state directory says what to reverse; the run's record says whether to.
"""

import os
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from cloche_policy.folders import JOURNALS
from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.applying import transaction_files
from cloche_sandbox.changes.applying.transaction_files import FilePlan, GitPlan, Modes, Rename, Stages
from cloche_sandbox.changes.model.host_tree import Mark, mark_of
from cloche_sandbox.changes.repos import made, update
from cloche_sandbox.core.git import Git
from cloche_sandbox.records.files import write_record
from cloche_sandbox.records.state import ChangeState, RunState
from cloche_sandbox.records.store import Record

STAGE_PREFIX = ".cloche-"  # of a staging folder's name


class Overtaken(ClocheError):
    """Something else wrote a path between its judgement and its move."""


class Transaction:
    def __init__(self, record: Record, goal: ChangeState, git: Git, untrusted: Sequence[str]) -> None:
        """`goal` is the state of the record's changes once this has succeeded.

        `untrusted` has the folders from which `git` takes no program, for the command that settles this after a kill.
        """
        self.record, self.goal = record, goal
        self.git = git
        self._untrusted = untrusted
        self.journal = record.store_folder / JOURNALS / record.id
        self.stages: dict[int, str] = {}
        self.takes: list[tuple[str, str, bool]] = []  # a path, its place in a staging folder, whether with content
        self.expected: dict[str, Mark | None] = {}  # what a path to be taken had when it was judged
        self.output: set[str] = set()  # paths that a build may write at any moment, which then stay as it left them
        self.puts: list[tuple[str, str]] = []
        self.modes: dict[str, Modes] = {}  # by directory
        self.opened: dict[str, int] = {}  # the true mode of each directory that is open only while this lasts
        self.updates: list[update.Update] = []
        self.objects: list[tuple[list[made.Built], str]] = []  # each with the git directory that gets them
        self._count = 0

    def place_for(self, path: str, root: str) -> str:
        """An unused name on the same file system as `path`."""
        folder = os.path.dirname(path)
        while not os.path.isdir(folder) or os.path.islink(folder):
            folder = os.path.dirname(folder)
        if (device := os.stat(folder).st_dev) not in self.stages:
            while folder.startswith(f"{root}/") and os.stat(os.path.dirname(folder)).st_dev == device:
                folder = os.path.dirname(folder)
            self.stages[device] = f"{folder}/{STAGE_PREFIX}{self.record.id}"
            self.journal.mkdir(exist_ok=True)
            write_record(self.journal / transaction_files.STAGES, Stages(list(self.stages.values())), durable=True)
            os.mkdir(self.stages[device], 0o700)
        self._count += 1
        return f"{self.stages[device]}/{self._count}"

    def take(self, path: str, root: str, *, whole: bool = False) -> None:
        self.takes.append((path, self.place_for(path, root), whole))

    def open_if_closed(self, folder: str, mode: int) -> None:
        """Let the owner look into a directory that still has this mode. However the transaction ends, that ends too."""
        if mode & 0o500 == 0o500 or not _is_folder(folder):
            return
        info = os.lstat(folder)
        if stat.S_IMODE(info.st_mode) != mode or info.st_uid != os.geteuid():
            return
        self.opened[folder] = mode
        self.modes[folder] = Modes(mode, mode)
        self.journal.mkdir(exist_ok=True)
        write_record(self.journal / transaction_files.OPENED, FilePlan(self.goal, [], self.modes), durable=True)
        _chmod(folder, mode | 0o700)

    def disk_time(self) -> int:
        """The time by the workspace's own disk, which is what builds go by. Something must have been staged."""
        stage = next(iter(self.stages.values()))
        os.utime(stage)
        return os.stat(stage).st_mtime_ns

    def commit(self, state: RunState) -> None:
        """Nothing moves until git's locks are held. The record's new `state` is what makes it final."""
        self.journal.mkdir(exist_ok=True)
        plan = GitPlan(self.goal, self.updates, self._untrusted)
        write_record(self.journal / transaction_files.GIT, plan, durable=True)
        with update.locked(self.updates, self.record.id, self.git):
            self._move_files()
            for built, git_dir in self.objects:
                made.install(built, git_dir)
            for each in self.updates:
                update.put(each, self.git)
            _set_modes({folder: modes.after for folder, modes in self.modes.items()})
            self.record.write(state, durable=True)

    def _move_files(self) -> None:
        moves = [Rename(path, place, is_put=False) for path, place, _ in sorted(self.takes, reverse=True)]
        whole = {path for path, _, with_content in self.takes if with_content}
        moves += [Rename(path, place, is_put=True, mark=_mark(place)) for path, place in self.puts]
        for folder in {os.path.dirname(move.path) for move in moves} - self.modes.keys():
            with suppress(FileNotFoundError, NotADirectoryError):
                if (mode := stat.S_IMODE(os.lstat(folder).st_mode)) & 0o700 != 0o700:
                    self.modes[folder] = Modes(mode, mode)
        inside = [mark_of(info) for _, place in self.puts if _is_folder(place) for _, info in file_tree.walk(place)]
        plan = FilePlan(self.goal, moves, self.modes, inside)
        write_record(self.journal / transaction_files.MOVES, plan, durable=True)
        _open_up(self.modes)
        for move in moves:
            _check_parent(move.path)
            try:
                self._require_as_judged(move.path, is_put=move.is_put, is_whole=move.path in whole)
                if move.is_put:
                    os.rename(move.place, move.path)
                else:
                    os.rename(move.path, move.place)
            except (Overtaken, FileNotFoundError):
                if move.path not in self.output:
                    raise

    def _require_as_judged(self, path: str, *, is_put: bool, is_whole: bool) -> None:
        if is_put and os.path.lexists(path):
            raise Overtaken(f"{path} appeared while the changes were being made, so none were.")
        if not is_put and path in self.expected and _mark(path) != self.expected[path]:
            raise Overtaken(f"{path} changed while the changes were being made, so none were; try again.")
        if not is_put and not is_whole and _is_folder(path) and os.listdir(path):
            raise Overtaken(f"{path} got new files while the changes were being made, so none were.")


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _check_parent(path: str) -> None:
    if os.path.realpath(parent := os.path.dirname(path)) != parent:
        raise ClocheError(f"{parent} leads through a link, so nothing was changed.")


def _mark(path: str) -> Mark | None:
    try:
        return mark_of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _chmod(folder: str, mode: int) -> None:
    if _is_folder(folder) and os.path.realpath(folder) == folder and stat.S_IMODE(os.lstat(folder).st_mode) != mode:
        os.chmod(folder, mode)


def _open_up(modes: Mapping[str, Modes]) -> None:
    for folder in sorted(modes):
        if _is_folder(folder):
            _chmod(folder, stat.S_IMODE(os.lstat(folder).st_mode) | 0o700)


def _set_modes(modes: Mapping[str, int | None]) -> None:
    for folder in sorted(modes, reverse=True):
        if (mode := modes[folder]) is not None:
            _chmod(folder, mode)


def roll_back(plan: FilePlan) -> None:
    """Reverse as much as was done of a journal's moves."""
    inside = set(plan.inside)

    def is_users(info: os.stat_result) -> bool:
        if plan.since is not None:
            return info.st_ctime_ns > plan.since
        return mark_of(info) not in inside

    _open_up(plan.modes)
    for move in reversed(plan.moves):
        if move.is_put and not os.path.lexists(move.place) and _mark(move.path) == move.mark:
            if _is_folder(move.path):
                _keep_strangers(move.path, is_users)
            os.rename(move.path, move.place)
        elif not move.is_put and os.path.lexists(move.place):
            # Anything that the user has put there since the crash stays, and the old file goes beside it.
            os.makedirs(os.path.dirname(move.path), exist_ok=True)
            os.rename(move.place, f"{move.path}.before-cloche" if os.path.lexists(move.path) else move.path)
    _set_modes({folder: modes.before for folder, modes in plan.modes.items()})


def _keep_strangers(folder: str, is_users: Callable[[os.stat_result], bool]) -> None:
    """Files that the user wrote in a new directory after the crash move to one beside it."""
    for path, info in list(file_tree.walk(folder)):
        if not stat.S_ISDIR(info.st_mode) and is_users(info) and ".git" not in path.split("/"):
            os.makedirs(os.path.dirname(kept := f"{folder}.kept-by-cloche/{path}"), exist_ok=True)
            os.rename(f"{folder}/{path}", kept)
