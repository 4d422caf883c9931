"""Captures what a run did to one repository: its refs, stashes and upstreams, and a pack of the new objects."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cloche_sandbox.changes.model.history import Checkout, History, Move, StashMove, is_branch
from cloche_sandbox.changes.model.nodes import Node
from cloche_sandbox.changes.repos import reading, start
from cloche_sandbox.changes.repos.capture_checkout import CheckoutCapture, made_checkout
from cloche_sandbox.changes.repos.evidence import Evidence, is_runs_work
from cloche_sandbox.changes.repos.reading import OBJECT_ID, REF
from cloche_sandbox.changes.repos.start import Start
from cloche_sandbox.core.repository import Repository, read_small

# The refs that come back. Replacements do not, since they would change what the user's own commits seem to be.
RETURNED = ("refs/heads/", "refs/tags/", "refs/notes/", "refs/remotes/")
# How a reflog's message starts for a commit that came from elsewhere. Git does not translate these.
_RECEIVED = r"clone: |fetch|initial pull|pull.*: Fast-forward"
_LFS_OBJECT = "lfs/objects/../../[0-9a-f]{64}"


class HistoryCapture:
    """Compares one repository in the sandbox with how it stood at the start, and with how the user has it now.

    `existing` has the checkouts of it that the user had, and `made` those that the run made.
    """

    def __init__(
        self, common_dir: str, existing: Sequence[Repository], made: Sequence[Repository], evidence: Evidence
    ) -> None:
        self._common_dir = common_dir
        self._existing = existing
        self._made = made
        self._evidence = evidence
        self._written = evidence.written
        self._in_sandbox = evidence.inside.at(common_dir)
        self._repository = existing[0] if existing else None  # None: the run made it
        self._top = existing[0].top if existing else made[0].top
        self._notes: list[str] = []

    def history(self) -> History | None:
        """Returns the repository's history, or None if the run left nothing to bring back."""
        on_host = start.current(self._repository, self._evidence.git) if self._repository else Start({}, "", [])
        refs = reading.refs(self._in_sandbox)
        if on_host is None or refs is None:
            return self._unreadable()
        noted = self._evidence.starts.of(self._repository) if self._repository else None
        at_start = noted or on_host
        had = self._users_tips(at_start)
        # With none of the user's commits left, it is another repository in the same place.
        is_replaced = bool(at_start.refs) and not had
        knows_start = self._evidence.starts.are_whole and not is_replaced
        history = History(
            repository=self._repository,
            refs=self._ref_moves(refs, at_start, on_host, may_delete=knows_start),
            checkouts=self._checkouts(),
            pack=None,
            had=had,
            shallow=self._shallow(),
            stash=self._stash_move(at_start, on_host, may_drop=knows_start),
            upstreams=self._upstreams(refs),
            lfs=self._lfs_objects(),
            knows_start=knows_start,
        )
        if not history.checkouts or not _changes_anything(history):
            return None
        return self._with_pack(history)._replace(published=self._published(refs), notes=self._notes)

    def _unreadable(self) -> History | None:
        """If commits may be in a repository that git cannot read, `apply` must not pass it by."""
        objects = self._written.below(self._common_dir, "objects/.+/.+")
        if not any(self._written.nodes[f"{self._common_dir}/{path}"] for path in objects):
            return None
        checkout = Checkout(self._top, self._repository, head=Move("", ""))
        return History(self._repository, refs={}, checkouts=[checkout], pack=None)

    def _checkouts(self) -> list[Checkout]:
        checkouts = [made_checkout(each, self._evidence) for each in self._made]
        for repository in self._existing:
            capture = CheckoutCapture(repository, self._evidence, may_go=repository != self._repository)
            checkouts.append(capture.checkout())
            self._notes += capture.notes
        return [checkout for checkout in checkouts if checkout.head.new]

    def _users_tips(self, at_start: Start) -> list[str]:
        """Returns the user's refs, stashes and detached HEADs whose commits the sandbox still has."""
        tips = {*at_start.refs.values(), *(stash.commit for stash in at_start.stashes)}
        for each in (at_start, *map(self._evidence.starts.of, self._existing)):
            if each and each.head and not is_branch(each.head):
                tips.add(each.head)
        printed = self._in_sandbox("cat-file", "--batch-check", stdin=reading.lines(sorted(tips)))
        present = re.findall(f"(?m)^({OBJECT_ID}) (?:commit|tag)", reading.as_text(printed))
        return sorted(tips.intersection(present))

    def _ref_moves(
        self, refs: Mapping[str, str], at_start: Start, on_host: Start, *, may_delete: bool
    ) -> dict[str, Move]:
        names = set(refs)
        if may_delete:
            names.update(at_start.refs)
        moves = {}
        for name in sorted(names):
            if not name.startswith(RETURNED):
                continue
            move = Move(at_start.refs.get(name, ""), refs.get(name, ""))
            is_written = self._repository is None or self._has_written(name)
            if is_written and is_runs_work(move.new, at_start=move.old, on_host=on_host.refs.get(name, "")):
                moves[name] = move
        return moves

    def _has_written(self, ref: str) -> bool:
        return self._written.has_ref(self._common_dir, ref)

    def _stash_move(self, at_start: Start, on_host: Start, *, may_drop: bool) -> StashMove:
        if not (self._has_written("refs/stash") or self._has_written("logs/refs/stash")):
            return StashMove()
        made_by_user = [each for each in on_host.stashes if each not in at_start.stashes]
        new = [each for each in reading.stashes(self._in_sandbox) if each not in made_by_user]
        old = [each for each in at_start.stashes if may_drop or each in new]
        return StashMove(old, new) if new != old else StashMove()

    def _upstreams(self, refs: Mapping[str, str]) -> dict[str, Move]:
        """The run can give a branch with no upstream one of the user's own remotes, and drop that of a deleted one."""
        if self._repository is None or f"{self._common_dir}/config" not in self._written.nodes:
            return {}
        on_host = reading.on_host(self._repository, self._evidence.git)
        users = reading.upstreams(on_host)
        runs = reading.upstreams(self._in_sandbox)
        remotes = {".", *reading.as_text(on_host("remote")).splitlines()}
        moves: dict[str, Move] = {}
        for section in {key.rpartition(".")[0] for key in (*users, *runs)}:
            remote = f"{section}.remote"
            merge = f"{section}.merge"
            branch = reading.branch_of_setting(remote)
            is_valid = runs.get(remote) in remotes and re.fullmatch(REF, runs.get(merge, ""))
            if branch in refs and is_valid and remote not in users and merge not in users:
                moves |= {key: Move("", runs[key]) for key in (remote, merge)}
            elif branch not in refs and self._has_written(branch) and remote not in runs:
                moves |= {key: Move(users[key], "") for key in (remote, merge) if key in users}
        return moves

    def _published(self, refs: Mapping[str, str]) -> list[str]:
        """Returns the commits that another repository has too, and that signing must therefore leave as they are."""
        commits = {commit for name, commit in refs.items() if name.startswith("refs/remotes/")}
        for path in self._written.below(self._common_dir, ".*FETCH_HEAD"):
            commits.update(reading.ids_in(self._written.text(f"{self._common_dir}/{path}") or ""))
        commits.update(self._evidence.inside.pushed())
        reflogs = reading.as_text(self._in_sandbox("log", "--walk-reflogs", "--all", "--format=%H %gs"))
        commits.update(re.findall(f"(?m)^({OBJECT_ID}) (?:{_RECEIVED})", reflogs))
        if self._repository is None:  # a clone's tags have no reflog, but all that is committed in it has
            only_tagged = self._in_sandbox("rev-list", "--tags", "--not", "--reflog", "--branches")
            commits.update(reading.object_ids(only_tagged))
        return sorted(commits)

    def _shallow(self) -> list[str]:
        users = read_small(Path(self._common_dir, "shallow")) if self._repository else ""
        runs = self._written.text(f"{self._common_dir}/shallow") or ""
        return sorted({*reading.ids_in(users), *reading.ids_in(runs)})

    def _lfs_objects(self) -> list[Node]:
        """Returns only those whose content has the hash that they are named for."""
        objects = []
        for path in self._written.below(self._common_dir, _LFS_OBJECT):
            node = self._written.nodes[f"{self._common_dir}/{path}"]
            if node and node.type == "file" and node.content == os.path.basename(path):
                objects.append(node)
        return objects

    def _with_pack(self, history: History) -> History:
        """Adds the objects that the user lacks. What was only fetched is left behind if it cannot be packed."""
        pack = self._pack(history)
        local_refs = {name: move for name, move in history.refs.items() if not name.startswith("refs/remotes/")}
        if pack is None and local_refs != history.refs:
            self._notes.append(f"What the run fetched into {self._top} could not be kept; `git fetch` brings it again.")
            history = history._replace(refs=local_refs)
            pack = self._pack(history)
        return history._replace(pack=pack)

    def _pack(self, history: History) -> Node | None:
        blobs = history.staged_blobs()
        if self._repository and blobs:
            on_host = reading.on_host(self._repository, self._evidence.git)
            printed = on_host("cat-file", "--batch-check", stdin=reading.lines(blobs))
            blobs = re.findall(f"(?m)^({OBJECT_ID}) missing", reading.as_text(printed))
        # The run may have fetched older history, which the user's shallow commits do not stand for.
        edges = [f"--shallow {commit}" for commit in history.shallow]
        revisions = [*edges, *history.tips(), *blobs, *reading.excluding(history.had)]
        return self._evidence.inside.pack(self._common_dir, revisions)


def _changes_anything(history: History) -> bool:
    if history.refs or history.stash.has_changed or history.upstreams:
        return True
    return any(checkout.has_changed for checkout in history.checkouts)
