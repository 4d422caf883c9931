"""A run with no sandbox: the test gives the runner's report of its files, and the real code freezes and applies it."""

import os
import subprocess
import threading
from contextlib import closing

from cloche_sandbox.changes import held
from cloche_sandbox.changes.applying.apply import apply
from cloche_sandbox.changes.applying.undo import undo
from cloche_sandbox.changes.freezing import noting
from cloche_sandbox.changes.freezing.baseline import Baseline
from cloche_sandbox.changes.freezing.freezer import Freezer
from cloche_sandbox.changes.model.change_set import load
from cloche_sandbox.channel.messages import FileEntry
from cloche_sandbox.core import redaction
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import Repository
from cloche_sandbox.records.directories import with_workspaces
from cloche_sandbox.records.state import RunState, RunStatus
from cloche_sandbox.records.store import Store
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.scanning import Scan

WORKSPACE, RESULTS = 0, 1
DATABASE = b"SQLite format 3\0".ljust(512, b"0")


def file(path, body=b"run", mode=0o644, area=WORKSPACE, **fields):
    return FileEntry(area, path, "file", mode, body=body, **fields)


def folder(path, mode=0o755, area=WORKSPACE, **fields):
    return FileEntry(area, path, "dir", mode, **fields)


def link(path, target):
    return FileEntry(WORKSPACE, path, "link", 0, target)


def gone(path):
    return FileEntry(WORKSPACE, path, "gone", 0)


class ReportedRun:
    """Has a workspace at `dir`, and a record."""

    def __init__(self, base):
        self.base = base.resolve()
        self.dir = self.base / "project"
        self.dir.mkdir()
        self.caller = Caller({"PATH": "/usr/bin:/bin", "HOME": str(self.base / "home")}, self.dir)
        self.git = Git(self.caller.environ, [])
        self.store = Store(self.caller.environ)
        self.repository = None
        with self.store.create("0123456789abcdef") as self.record:
            self.record.write(with_workspaces(RunState(self.record.id, RunStatus.SUCCESS), [str(self.dir)]))

    def write(self, files):
        for name, content in files.items():
            path = self.dir / name
            path.parent.mkdir(0o755, parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o644)

    def files(self):
        return {str(path.relative_to(self.dir)): path.read_bytes() for path in self.dir.rglob("*") if path.is_file()}

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.dir, env=self.caller.environ, check=True)

    def ignore(self, rules):
        """Makes the workspace a checkout with these rules."""
        self.sh("git init -q --template=")
        self.write({".gitignore": rules})
        self.repository = Repository(str(self.dir), f"{self.dir}/.git", f"{self.dir}/.git")

    def freeze(self, *report, meanwhile="", hidden=(), rewritten=None, disk=1 << 24, secrets=None, unreplaced=()):
        """Holds the changes, and returns them. `meanwhile` is what the user does during the run."""
        top = str(self.dir)
        areas = [Area(top, "workspace", top, self.repository), Area("/results", "results", None)]
        scans = [Scan(list(hidden), rewritten or {}, [""] if self.repository else [], {}), Scan([], {}, [], {})]
        baseline = Baseline(noting.note(top))
        list(baseline.hash_files(top, set(hidden), threading.Event()))
        if meanwhile:
            self.sh(meanwhile)
        secrets = secrets or {}
        known = redaction.from_names(list(secrets), [], "salt", secrets)
        with closing(Freezer(self.record.folder, areas, disk, known.files)) as freezer:
            for message in report:
                freezer.take(message)
            frozen = freezer.finish(scans, [baseline, Baseline()], 0, self.git, unreplaced)
        self.record.write(held.keep(self.record, self.record.read(), frozen, known, self.git))
        return load(self.record.folder)

    def stored(self):
        return (self.record.folder / "blobs").read_bytes()

    def apply(self, *exclude):
        return apply(self.record, self.caller, exclude)

    def undo(self, *exclude):
        return undo(self.record, self.caller, exclude)


def problems(frozen):
    return {change.path: change.problem for change in frozen.changes}


def mode_of(path):
    return os.lstat(path).st_mode & 0o7777
