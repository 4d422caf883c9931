"""What a run changed, for a person or a program to read."""

from collections.abc import Container, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cloche_runner.errors import ClocheError
from cloche_sandbox import git
from cloche_sandbox.changeset import changes, held, patch, protected
from cloche_sandbox.changeset.changes import Change, ChangeSet
from cloche_sandbox.changeset.nodes import Blobs, Node
from cloche_sandbox.changeset.repos.store import opened
from cloche_sandbox.channel.gaps import Cutter
from cloche_sandbox.channel.masking import Masker, without_tokens
from cloche_sandbox.store.records import Record


class Review:
    def __init__(self, record: Record, *, with_ignored: bool = False) -> None:
        self.record, self.blobs = record, Blobs(record.folder)
        self.state = record.read().get("changes", {}).get("state")
        if self.state not in ("held", "applied", "none"):
            raise ClocheError(f"Run {record.id[:8]} {changes.STATES.get(self.state, 'has no frozen changes yet')}.")
        self.frozen = changes.load(record.folder)
        self.listed = [change for change in self.frozen.visible() if with_ignored or not change.ignored]
        self.folded = {} if with_ignored else self.frozen.ignored_folders()
        self.guarded = self._protected()

    def _protected(self) -> dict[str, str]:
        with ExitStack() as held:
            stores = [held.enter_context(opened(history, self.blobs)) for history in self.frozen.git]
            return protected.find(self.frozen, self.frozen.changes, stores)

    def warnings(self) -> dict[str, str]:
        """The paths that `apply` would stop at, ignored ones too."""
        problems = {self.frozen.name(c): f"cannot be applied: {c.problem}" for c in self.frozen.changes if c.problem}
        return {path: f"protected: {why}" for path, why in self.guarded.items()} | problems

    def as_data(self) -> dict[str, Any]:
        return {
            "run_id": self.record.id,
            "state": self.state,
            "changes": [self._describe(change) for change in self.listed],
            "ignored": [{"path": path, "count": count} for path, count in self.folded.items()],
            "git": list(git_moves(self.frozen)),
            "warnings": self.warnings(),
        }

    def _describe(self, change: Change) -> dict[str, Any]:
        name, counts = self.frozen.name(change), patch.line_counts(change, self.blobs)
        node = change.after or change.before
        described = {
            "path": name,
            "change": change.verb,
            "type": node.type if node else "special",
            "size": change.after.size if change.after else 0,
            "lines_added": counts and counts[0],
            "lines_removed": counts and counts[1],
            "protected": name in self.guarded,
            "old_mode": _mode(change.before),
            "new_mode": _mode(change.after),
        }
        return described | ({"problem": change.problem} if change.problem else {})

    def readable(self, masker: Masker) -> Iterator[bytes]:
        """A patch for a person to read, with secrets masked."""
        for change in self.listed:
            for piece in patch.patch(change, self.frozen.name(change).lstrip("/"), self.blobs, exact=False):
                shown = masker.data(piece)
                yield without_tokens(shown) if change.secrets else shown

    def withheld(self, area: int, cutter: Cutter) -> dict[str, str]:
        """The paths that a patch must leave out, each with a secret that it holds. `cutter` knows those still set."""
        found = {
            change.path: change.secrets or held.secrets_in(change, self.blobs, cutter)
            for change in self.listed
            if change.area == area
        }
        return {path: names[0] for path, names in found.items() if names}

    def exact(self, area: int, withheld: Container[str]) -> Iterator[bytes]:
        """A patch that `git apply` takes at the top of one workspace."""
        repository = self.frozen.areas[area].repository
        config = git.read_small(Path(repository.common_dir, "config")) if repository else ""
        algorithm = "sha256" if "objectformat = sha256" in config else "sha1"
        for change in self.listed:
            if change.area == area and change.path not in withheld and not (change.problem and change.before is None):
                yield from patch.patch(change, change.path, self.blobs, exact=True, algorithm=algorithm)


def _mode(node: Node | None) -> str | None:
    return f"{node.mode:o}" if node and node.type != "link" else None


def git_moves(frozen: ChangeSet) -> Iterator[dict[str, str]]:
    for history in frozen.git:
        top = history.top
        for name, move in history.refs.items():
            yield {"repository": top, "kind": "ref", "name": name, "to": move.new}
        for checkout in history.checkouts:
            if checkout.head.new != checkout.head.old:
                kind = "head" if checkout.repository else "repository" if checkout.top == top else "worktree"
                yield {"repository": top, "kind": kind, "name": checkout.top, "to": checkout.head.new}
