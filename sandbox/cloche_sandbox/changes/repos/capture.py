"""Asks git inside the container, once the files are frozen, what the run did to each repository.

Only names, object ids, a few messages and a pack come out. All are checked before the host uses them.
"""

import os
import re
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.history import (
    Checkout,
    FileMove,
    History,
    Move,
    Staged,
    Stashed,
    StashMove,
    is_branch,
)
from cloche_sandbox.changes.model.nodes import Blobs, Node
from cloche_sandbox.changes.model.plain_paths import is_git_path
from cloche_sandbox.changes.repos import reading, start
from cloche_sandbox.changes.repos.reading import OBJECT_ID, REF, Ask, Index
from cloche_sandbox.changes.repos.start import Start, Starts
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository, read_small
from cloche_sandbox.guest.git_settings import PACKETS
from cloche_sandbox.workspace.areas import RESULTS
from cloche_sandbox.workspace.hiding.scanning import Scan

MAX_CHECKOUTS = 200
MAX_STATE_BYTES = 1 << 20
# Not replacements, which would change what the user's own commits seem to be.
RETURNED = ("refs/heads/", "refs/tags/", "refs/notes/", "refs/remotes/")
OWN_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "MERGE_AUTOSTASH")
_REF_STORE = r"(?:worktrees/[^/]+/)?(?:[A-Z_]+|packed-refs|reftable/.*|refs/.*|logs/refs/stash|rebase-.*|sequencer.*)"
# These come back, if their content has this form. They are data, and git runs nothing in them.
_STATE_FILES = {
    "MERGE_HEAD": f"(?:{OBJECT_ID}\n)+",
    "MERGE_MODE": "(?:no-ff)?",
    "MERGE_MSG": "(?s).*",
    "SQUASH_MSG": "(?s).*",
}
# These are only ever removed, when the run ends what the user began: a rebase's list of things to do can name commands.
_ENDED_ONLY = r"(?:rebase-merge|rebase-apply|sequencer)/.*|REBASE_HEAD|AUTO_MERGE|MERGE_RR"
# Left to search, git would answer for the repository around one that the run has removed.
_HERE = ("--git-dir=.", "--work-tree=.")
# Reflog messages for a commit that came from elsewhere.
_RECEIVED = r"clone: |fetch|initial pull|pull.*: Fast-forward"


class Inside(NamedTuple):
    """Git in the container. Each takes a directory, arguments and input, and gives None if git fails."""

    text: Callable[[str, list[str], bytes], bytes | None]
    stored: Callable[[str, list[str], bytes], Node | None]  # the output goes into the run's blobs

    def at(self, git_dir: str) -> Ask:
        """Asks about one git directory, whatever has become of its checkout."""

        def ask(*arguments: str, stdin: bytes = b"") -> bytes | None:
            return self.text(git_dir, [*_HERE, *arguments], stdin)

        return ask

    def pushed(self) -> list[str]:
        """What any step asked a remote to set a ref to. Git traces that only for a user who signs."""
        command = "> [0-9a-f]{40,64} [0-9a-f]{40,64} refs/"
        printed = self.text(RESULTS, ["grep", "--no-index", "-ahoE", command, "--", PACKETS], b"")
        return re.findall(f" ({OBJECT_ID}) refs/", os.fsdecode(printed or b""))

    def repository_at(self, top: str) -> Repository | None:
        """None if the folder's `.git` is no repository, as in a project's test data."""
        printed = self.text(top, ["--git-dir=.git", "rev-parse", "--git-dir", "--git-common-dir"], b"")
        places = os.fsdecode(printed or b"").split("\n")[:-1]
        if len(places) != 2 or any("\0" in place for place in places):
            return None
        return Repository(top, *(os.path.normpath(os.path.join(top, place)) for place in places))


class Written:
    """What the run wrote in git directories, by absolute path."""

    def __init__(self, frozen: ChangeSet, blobs: Blobs) -> None:
        in_git = (change for change in frozen.private if frozen.areas[change.area].role != "results")
        self.nodes = {f"{frozen.areas[change.area].path}/{change.path}": change.after for change in in_git}
        self._blobs = blobs
        # The files of the workspace that have a new size, with that size.
        self.resized = {
            f"{frozen.areas[change.area].path}/{change.path}": change.after.size
            for change in frozen.changes
            if change.before and change.after and change.before.size != change.after.size
        }
        self.removed_folders = {
            f"{frozen.areas[change.area].path}/{change.path}"
            for change in frozen.changes
            if change.before and change.before.type == "dir" and not change.after
        }

    def below(self, folder: str, pattern: str) -> list[str]:
        """The paths in a folder that match, relative to it."""
        inner = (path[len(folder) + 1 :] for path in self.nodes if path.startswith(f"{folder}/"))
        return [path for path in inner if re.fullmatch(pattern, path)]

    def has_ref(self, folder: str, name: str) -> bool:
        return any(f"{folder}/{file}" in self.nodes for file in (name, "packed-refs", "reftable/tables.list"))

    def text(self, path: str) -> str | None:
        node = self.nodes.get(path)
        if node is None or node.type != "file" or node.size > MAX_STATE_BYTES:
            return None
        return os.fsdecode(self._blobs.read(node))


def capture(
    frozen: ChangeSet, scans: Sequence[Scan], blobs: Blobs, starts: Starts, inside: Inside, git: Git
) -> list[History]:
    """A history for each repository that the run changed or made."""
    written, known = Written(frozen, blobs), start.repositories(frozen.areas, scans)
    groups: dict[str, list[Repository]] = {}  # git directory -> the checkouts that the run made of it
    unwritten = []
    for repository in known:
        moved_refs = bool(written.below(repository.common_dir, _REF_STORE))
        staged = f"{repository.git_dir}/index" in written.nodes
        if moved_refs or staged or f"{repository.common_dir}/config" in written.nodes:
            groups[repository.common_dir] = []
        unwritten.append((repository, not moved_refs, not staged))
    for top in _made(frozen)[:MAX_CHECKOUTS]:
        if new := inside.repository_at(top):
            groups.setdefault(new.common_dir, []).append(new)
    histories = []
    for common, made in sorted(groups.items()):
        made.sort(key=lambda each: each.git_dir != each.common_dir)  # a repository comes before its worktrees
        existing = [each for each in known if each.common_dir == common]
        existing.sort(key=lambda each: each.top in written.removed_folders)
        if history := _Capture(common, existing, made, written, starts, inside, git).history():
            histories.append(history)
    for repository, refs, index in unwritten:
        starts.forget(repository, refs=refs, index=index)
    _hand_over_removals(frozen, histories)
    return histories


def _hand_over_removals(frozen: ChangeSet, histories: Sequence[History]) -> None:
    """A removed worktree's `.git` is now its history's business, and no longer a private change that stays undone."""
    pointers = {f"{each.top}/.git" for history in histories for each in history.checkouts if each.removed_index}
    if pointers:
        frozen.private[:] = [
            change for change in frozen.private if f"{frozen.areas[change.area].path}/{change.path}" not in pointers
        ]


def _made(frozen: ChangeSet) -> list[str]:
    """The tops of the repositories and worktrees that the run made."""
    tops = []
    for change in frozen.private:
        area = frozen.areas[change.area]
        folder, _, name = change.path.rpartition("/")
        is_new = area.source is None or not os.path.lexists(f"{area.path}/{change.path}")
        if area.role == "workspace" and name == ".git" and change.after and not is_git_path(folder) and is_new:
            tops.append(os.path.normpath(f"{area.path}/{folder}"))
    return tops


def _is_runs(value: object, at_start: object, on_host: object) -> bool:
    """What the user changes during a run can show through, and is not the run's work."""
    return value != at_start and value != on_host


class _Capture:
    """Of one repository, with all of its checkouts."""

    def __init__(
        self,
        common: str,
        existing: list[Repository],
        made: list[Repository],
        written: Written,
        starts: Starts,
        inside: Inside,
        git: Git,
    ) -> None:
        self.common, self.existing, self.made = common, existing, made
        self.written, self.starts, self.inside = written, starts, inside
        self.git = git
        self.repository = existing[0] if existing else None
        self.top = existing[0].top if existing else made[0].top
        self.ask = inside.at(common)
        self.notes: list[str] = []

    def history(self) -> History | None:
        now = start.current(self.repository, self.git) if self.repository else Start({}, "", [])
        refs = reading.refs(self.ask)
        if now is None or refs is None:
            return self._unreadable()
        first = (self.repository and self.starts.of(self.repository)) or now
        had = self._had(first)
        # With none of the user's commits left, it is another repository in the same place.
        knows_start = self.starts.are_whole and bool(had or not first.refs)
        checkouts = [self._new_checkout(each) for each in self.made] + [self._checkout(each) for each in self.existing]
        history = History(
            repository=self.repository,
            refs=self._moves(refs, first, now, may_delete=knows_start),
            checkouts=[checkout for checkout in checkouts if checkout.head.new],
            pack=None,
            had=had,
            shallow=self._shallow(),
            stash=self._stash(first, now, may_drop=knows_start),
            upstreams=self._upstreams(refs),
            lfs=self._lfs_objects(),
            knows_start=knows_start,
        )
        has_stashed = history.stash.has_changed
        changed = (
            history.refs or has_stashed or history.upstreams or any(each.has_changed for each in history.checkouts)
        )
        if not (history.checkouts and changed):
            return None
        return self._packed(history)._replace(published=self._published(refs), notes=self.notes)

    def _unreadable(self) -> History | None:
        """For a repository that git cannot read. If commits may be in it, `apply` must not pass it by."""
        objects = self.written.below(self.common, "objects/.+/.+")
        if not any(self.written.nodes[f"{self.common}/{path}"] for path in objects):
            return None
        return History(self.repository, {}, [Checkout(self.top, self.repository, Move("", ""))], pack=None)

    def _had(self, first: Start) -> list[str]:
        """The user's tips that the container still has."""
        starts = [first, *filter(None, map(self.starts.of, self.existing))]
        tips = {*first.refs.values(), *(each.commit for each in first.stashes)}
        tips |= {each.head for each in starts if each.head and not is_branch(each.head)}
        found = os.fsdecode(self.ask("cat-file", "--batch-check", stdin=reading.lines(sorted(tips))) or b"")
        return sorted(tips.intersection(re.findall(f"(?m)^({OBJECT_ID}) (?:commit|tag)", found)))

    def _moves(self, refs: Mapping[str, str], first: Start, now: Start, *, may_delete: bool) -> dict[str, Move]:
        moves = {}
        for name in sorted({*refs, *(first.refs if may_delete else ())}):
            move = Move(first.refs.get(name, ""), refs.get(name, ""))
            is_written = self.repository is None or self.written.has_ref(self.common, name)
            if name.startswith(RETURNED) and is_written and _is_runs(move.new, move.old, now.refs.get(name, "")):
                moves[name] = move
        return moves

    def _stash(self, first: Start, now: Start, *, may_drop: bool) -> StashMove:
        if not (
            self.written.has_ref(self.common, "refs/stash") or self.written.has_ref(self.common, "logs/refs/stash")
        ):
            return StashMove()
        users_own = [each for each in now.stashes if each not in first.stashes]
        stashes = [each for each in reading.stashes(self.ask) if each not in users_own]
        old: list[Stashed] = [each for each in first.stashes if may_drop or each in stashes]
        return StashMove(old, stashes) if stashes != old else StashMove()

    def _upstreams(self, refs: Mapping[str, str]) -> dict[str, Move]:
        """The run can give a branch with no upstream one of the user's own remotes, and drop that of a deleted one."""
        if self.repository is None or f"{self.common}/config" not in self.written.nodes:
            return {}
        on_host = reading.on_host(self.repository, self.git)
        users, runs = reading.upstreams(on_host), reading.upstreams(self.ask)
        remotes = {".", *os.fsdecode(on_host("remote") or b"").splitlines()}
        moves: dict[str, Move] = {}
        for section in {key.rpartition(".")[0] for key in (*users, *runs)}:
            remote, merge = f"{section}.remote", f"{section}.merge"
            branch = f"refs/heads/{section.removeprefix('branch.')}"
            is_valid = runs.get(remote) in remotes and re.fullmatch(REF, runs.get(merge, ""))
            if branch in refs and is_valid and remote not in users and merge not in users:
                moves |= {key: Move("", runs[key]) for key in (remote, merge)}
            elif branch not in refs and self.written.has_ref(self.common, branch) and remote not in runs:
                moves |= {key: Move(users[key], "") for key in (remote, merge) if key in users}
        return moves

    def _published(self, refs: Mapping[str, str]) -> list[str]:
        """The commits that another repository has too, and that signing must therefore leave as they are."""
        fetched = [
            self.written.text(f"{self.common}/{path}") for path in self.written.below(self.common, ".*FETCH_HEAD")
        ]
        commits = reading.object_ids(os.fsencode("\n".join(filter(None, fetched))))
        commits += self.inside.pushed()
        moves = os.fsdecode(self.ask("log", "--walk-reflogs", "--all", "--format=%H %gs") or b"")
        commits += re.findall(f"(?m)^({OBJECT_ID}) (?:{_RECEIVED})", moves)
        if self.repository is None:  # a clone's tags have no reflog, but all that is committed in it has
            commits += reading.object_ids(self.ask("rev-list", "--tags", "--not", "--reflog", "--branches"))
        return sorted({*commits, *(commit for name, commit in refs.items() if name.startswith("refs/remotes/"))})

    def _shallow(self) -> list[str]:
        users = read_small(Path(self.common, "shallow")) if self.repository else ""
        return sorted(
            set(reading.object_ids(os.fsencode(f"{users}\n{self.written.text(f'{self.common}/shallow') or ''}")))
        )

    def _lfs_objects(self) -> list[Node]:
        """Only those whose content has the hash that they are named for."""
        paths = self.written.below(self.common, "lfs/objects/../../[0-9a-f]{64}")
        nodes = ((path[-64:], self.written.nodes[f"{self.common}/{path}"]) for path in paths)
        return [node for name, node in nodes if node and node.type == "file" and node.content == name]

    def _new_checkout(self, made: Repository) -> Checkout:
        ask = self.inside.at(made.git_dir)
        index = _staged(reading.index(ask) or Index(), Index(), Index())
        return Checkout(made.top, None, Move("", reading.head(ask)), reading.resolve(ask, "HEAD"), index)

    def _checkout(self, repository: Repository) -> Checkout:
        ask, on_host, folder = (
            self.inside.at(repository.git_dir),
            reading.on_host(repository, self.git),
            repository.git_dir,
        )
        users_head = reading.head(on_host)
        first = self.starts.of(repository)
        old = first.head if first else users_head
        if self._is_given_up(repository):
            return Checkout(repository.top, repository, Move(old, old), removed_index=self._removed_index(repository))
        new = reading.head(ask) if self.written.has_ref(folder, "HEAD") else old
        head = Move(old, new) if new and _is_runs(new, old, users_head) else Move(new or old, new or old)
        touched = [name for name in OWN_REFS if self.written.has_ref(folder, name)]
        own = {name: Move(reading.resolve(on_host, name), reading.resolve(ask, name)) for name in touched}
        moved = {name: move for name, move in own.items() if move.old != move.new}
        index, files = self._index(repository), self._state_files(repository)
        return Checkout(repository.top, repository, head, reading.resolve(ask, "HEAD"), index, moved, files)

    def _is_given_up(self, repository: Repository) -> bool:
        """Whether a worktree's git directory has gone, or now belongs to a worktree in another place."""
        link = f"{repository.git_dir}/gitdir"
        if repository.git_dir == self.common or link not in self.written.nodes:
            return False
        target = (self.written.text(link) or "").removesuffix("\n")
        return os.path.normpath(os.path.join(repository.git_dir, target)) != f"{repository.top}/.git"

    def _removed_index(self, repository: Repository) -> str:
        """Nothing if the worktree is to stay: its folder is still there, or the repository has no other checkout."""
        if repository == self.repository or repository.top not in self.written.removed_folders:
            return ""
        if (index := self.starts.index_of(repository)) is None:
            return ""
        self.notes.append(f"The run removed or moved your worktree {repository.top}.")
        return index.digest()

    def _index(self, repository: Repository) -> dict[str, Staged]:
        if not self.written.nodes.get(f"{repository.git_dir}/index"):
            return {}
        runs, users = (
            reading.index(self.inside.at(repository.git_dir)),
            reading.index(reading.on_host(repository, self.git)),
        )
        if runs is None or users is None:
            self.notes.append(f"The index of {repository.top} could not be read, so it stays as you have it.")
            return {}
        staged = _staged(runs, self.starts.index_of(repository) or users, users)
        return self._checked_out_again(repository, runs, staged) | staged

    def _checked_out_again(self, repository: Repository, runs: Index, staged: Container[str]) -> dict[str, Staged]:
        """Git takes a file for modified if its size is not the one noted, as after a checkout that converts line ends.

        Where the run's git noted the new size, the user's entry is written afresh, which makes git compare content.
        """
        sizes = {path.removeprefix(f"{repository.top}/"): size for path, size in self.written.resized.items()}
        paths = {path for path in sizes if path not in staged and not path.startswith("/")}
        noted = reading.noted_sizes(self.inside.at(repository.git_dir)) if paths else {}
        entries = runs.entries({path for path in paths if noted.get(path) == sizes[path]})
        return {path: Staged(entry, entry) for path, entry in entries.items() if entry.stages}

    def _state_files(self, repository: Repository) -> dict[str, FileMove]:
        moves, folder = {}, repository.git_dir
        for name in self.written.below(folder, "|".join([*_STATE_FILES, _ENDED_ONLY])):
            path = f"{folder}/{name}"
            old, new = reading.read_state(path), self.written.text(path)
            if self.written.nodes[path] is None and old is not None:
                moves[name] = FileMove(old, None)
            elif name in _STATE_FILES and new is not None and new != old and re.fullmatch(_STATE_FILES[name], new):
                moves[name] = FileMove(old, new)
        if any(self.written.nodes.get(f"{folder}/{name}") for name in ("rebase-merge", "rebase-apply", "sequencer")):
            self.notes.append(
                f"The run stopped in a rebase or a series of picks in {repository.top}. Its commits and files come "
                "back, but not the list of what was left to do."
            )
            moves = {name: move for name, move in moves.items() if name in _STATE_FILES}
        return moves

    def _packed(self, history: History) -> History:
        """With the objects that the user lacks. What was only fetched is left behind if it cannot be packed."""
        pack = self._pack(history)
        own = {name: move for name, move in history.refs.items() if not name.startswith("refs/remotes/")}
        if pack is None and own != history.refs:
            self.notes.append(f"What the run fetched into {self.top} could not be kept; `git fetch` brings it again.")
            history = history._replace(refs=own)
            pack = self._pack(history)
        return history._replace(pack=pack)

    def _pack(self, history: History) -> Node | None:
        blobs = history.staged_blobs()
        if self.repository and blobs:
            found = reading.on_host(self.repository, self.git)("cat-file", "--batch-check", stdin=reading.lines(blobs))
            blobs = re.findall(f"(?m)^({OBJECT_ID}) missing", os.fsdecode(found or b""))
        # The run may have fetched older history, which the user's shallow commits do not stand for.
        edges = [f"--shallow {commit}" for commit in history.shallow]
        revisions = [*edges, *history.tips(), *blobs, *(f"^{commit}" for commit in history.had)]
        arguments = [*_HERE, "pack-objects", "--revs", "--stdout", "-q"]
        return self.inside.stored(self.common, arguments, reading.lines(revisions))


def _staged(runs: Index, at_start: Index, on_host: Index) -> dict[str, Staged]:
    paths = runs.differing(at_start)
    old, new, users = at_start.entries(paths), runs.entries(paths), on_host.entries(paths)
    return {path: Staged(old[path], new[path]) for path in sorted(paths) if _is_runs(new[path], old[path], users[path])}
