"""The review of one run."""

import threading
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model.change_set import EDITED, Change, load
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.model.secret_files import secrets_in
from cloche_sandbox.changes.repos.store import BadObjects, opened
from cloche_sandbox.changes.review import commits, outlook, patch
from cloche_sandbox.changes.review.commits import GitWork
from cloche_sandbox.changes.review.secrets import Screen
from cloche_sandbox.changes.review.uncommitted import Remainder, remainder
from cloche_sandbox.changes.review.versions import FileDiff, of_change
from cloche_sandbox.changes.rules import ignored, moved, protected
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.git import GitError
from cloche_sandbox.core.repository import read_small
from cloche_sandbox.records import audit
from cloche_sandbox.records.state import RunState
from cloche_sandbox.records.store import Record


@contextmanager
def review_of(
    record: Record,
    caller: Caller,
    *,
    with_ignored: bool = False,
    with_fetched: bool = False,
    is_terminal: bool = False,
) -> Iterator["Review"]:
    """Commits can be read until the context ends. Those that fail git's checks give a warning instead."""
    state = record.read()
    screen = Screen(state, caller.environ, is_terminal=is_terminal)
    review = Review(record, state, caller, screen, with_ignored=with_ignored)
    with ExitStack() as stores:
        for history in review.frozen.git:
            try:
                store = stores.enter_context(opened(history, review.blobs, review.git))
                review.git_work.append(
                    commits.read(
                        store, review.frozen, state.started_at, fold=not with_fetched, was_online=_was_online(record)
                    )
                )
                if review.can_look_ahead:
                    review.git_work[-1] = outlook.as_planned(review.git_work[-1], record.id)
            except (BadObjects, GitError, PermissionError) as error:
                review.unreadable[review.frozen.short(f"{history.top}/.git")] = str(error)
        yield review


def _is_found(record: Record, caller: Caller) -> bool:
    try:
        moved.places(record, caller)
    except ClocheError:  # a note of the review says so
        return False
    return True


def _was_online(record: Record) -> bool:
    """Whether any request reached a server, other than a model's."""
    return any(not (entry.refused or entry.failed or entry.model) for entry in audit.read(record))


class Review:
    def __init__(self, record: Record, state: RunState, caller: Caller, screen: Screen, *, with_ignored: bool) -> None:
        self.record, self.screen = record, screen
        if state.changes is None or not state.changes_are("held", "applied", "none"):
            raise ClocheError(f"Run {record.short_id} {state.about_changes()}.")
        self.state = state.changes.state
        self.blobs = Blobs(record.folder)
        as_run = load(record.folder)
        self.git = moved.git_for_reading(record, caller, as_run)
        self.frozen, self._on_place = moved.for_reading(record, caller, as_run)
        self.visible = self.frozen.visible()
        self.listed = [change for change in self.visible if with_ignored or not change.ignored]
        self.folded = {} if with_ignored else ignored.by_folder(self.frozen, self.git)
        self.git_work: list[GitWork] = []
        self.unreadable: dict[str, str] = {}  # why, by the path of the `.git`
        self.can_look_ahead = self.state == "held" and _is_found(record, caller)  # to what `apply` would do now

    def diff_of(self, change: Change) -> FileDiff:
        return of_change(change, self.frozen.name(change))

    @cached_property
    def rest(self) -> Remainder:
        """What the commits do not show."""
        return remainder([self.diff_of(change) for change in self.listed], self.git_work, self.frozen, self.blobs)

    @cached_property
    def guarded(self) -> dict[str, str]:
        return protected.find(self.frozen, self.frozen.changes, [work.store for work in self.git_work], self.git)

    @cached_property
    def _stops(self) -> dict[str, str]:
        try:
            return outlook.stops(self.frozen, [work.store for work in self.git_work]) if self.can_look_ahead else {}
        except (GitError, OSError) as error:  # `apply` would fail too, and the changes can still be read
            return {".": str(error)}

    @contextmanager
    def finding_warnings(self) -> Iterator[None]:
        """Has the warnings worked out while the caller waits for git."""

        def find() -> None:
            with suppress(Exception):  # the caller's own call of `warnings` raises it again
                self.warnings()

        worker = threading.Thread(target=find, daemon=True)
        worker.start()
        yield
        worker.join()

    def warnings(self) -> dict[str, str]:
        """The paths that `apply` would stop at, ignored ones too."""
        problems = {self.frozen.name(each): each.problem for each in self.frozen.changes if self._has_problem(each)}
        problems |= self._stops
        found = {path: f"protected: {why}" for path, why in self.guarded.items()}
        return found | {path: f"cannot be applied: {why}" for path, why in (problems | self.unreadable).items()}

    def _has_problem(self, change: Change) -> bool:
        """An edit from during the run may have been taken back, so the workspace decides where it was consulted."""
        if change.problem == EDITED:
            return not self.can_look_ahead and not change.ignored
        return bool(change.problem)

    def notes(self) -> list[str]:
        """On a workspace that has moved, and on what the run did in git that does not come back."""
        return [*self._on_place, *(note for history in self.frozen.git for note in history.notes)]

    def withheld(self, area: int) -> dict[str, str]:
        """The paths that a patch must leave out, each with a secret that it holds."""
        found = {
            change.path: change.secrets or secrets_in(change, self.blobs, self.screen.redaction.files)
            for change in self.listed
            if change.area == area
        }
        return {path: names[0] for path, names in found.items() if names}

    def exact(self, area: int, withheld: Container[str]) -> Iterator[bytes]:
        """A patch that `git apply` takes at the top of one workspace."""
        repository = self.frozen.areas[area].repository
        config = read_small(Path(repository.common_dir, "config")) if repository else ""
        diffs = (
            of_change(change, change.path)
            for change in self.listed
            if change.area == area and change.path not in withheld and not (change.problem and change.before is None)
        )
        return patch.exact(diffs, self.blobs, self.git, "sha256" if "objectformat = sha256" in config else "sha1")

    def content(self, prefix: str) -> Iterator[bytes]:
        """The exact bytes of one version of a file, by the id that the review gives it or the start of that."""
        diffs = [*map(self.diff_of, self.visible), *(diff for work in self.git_work for diff in work.diffs())]
        found = [
            (diff, side) for diff in diffs for side in diff.sides if side.type == "file" and side.id.startswith(prefix)
        ]
        if len({side.id for _, side in found}) != 1:
            count = "Several files of this run have" if found else "No file of this run has"
            raise ClocheError(f"{count} an id that starts with '{prefix}'; `cloche runs diff -f json` gives each id.")
        diff, version = found[0]
        if secrets := diff.secrets or self.screen.held_by(version, self.blobs):
            raise ClocheError(f"That file holds the secret {secrets[0]}; `apply` and `export` give it whole.")
        return version.pieces(self.blobs)
