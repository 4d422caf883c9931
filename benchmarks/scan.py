"""Measures what finding the hidden files costs in a tree of 100,000, for each ordinary kind of large tree."""

import os
import random
import string
from functools import partial
from pathlib import Path

from benchmarks.changes import checkout, fill
from benchmarks.timing import folder, race, report
from cloche_policy.model import WorkspacePolicy
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.repository import repository_at
from cloche_sandbox.workspace.hiding import scanning
from cloche_sandbox.workspace.hiding.listing import read_tree

FILES = 100_000


def with_ignored(path: Path, name: str, suffix: str) -> Path:
    """Makes a small checkout with a large folder that git ignores."""
    fill(checkout(path, 10) / name, FILES, suffix)
    (path / ".gitignore").write_text(f"{name}/\n")
    return path


def with_varied_names(path: Path) -> Path:
    """Makes the slowest kind of tree: no name is part of a numbered series, so each must be searched for clues."""
    chance = random.Random(1)
    for number in range(FILES):
        stem = "".join(chance.choices(string.ascii_lowercase, k=12))
        name = f"{stem}.{chance.choice(['py', 'c', 'h', 'md', 'json'])}"
        (folder(path / f"pkg{number // 2000}/mod{number // 40}") / name).write_text("value = 1\n")
    return path


def main(scratch: Path) -> None:
    """Times the scan of each kind of tree against merely listing one."""
    trees = {
        "tracked": checkout(scratch / "tracked", FILES),
        "in node_modules": with_ignored(scratch / "packages", "node_modules", "js"),
        "in an ignored data folder": with_ignored(scratch / "data", "data", "json"),
        "with no git": fill(scratch / "plain", FILES, "py"),
        "with no git, and varied names": with_varied_names(scratch / "varied"),
    }
    scans = {
        name: partial(
            scanning.scan, str(tree), repository_at(tree), WorkspacePolicy(), [], Git(os.environ, []), is_git_dir=False
        )
        for name, tree in trees.items()
    }
    listing = partial(read_tree, str(trees["with no git"]))
    report("The scan of 100,000 files", race({"listing alone": listing, **scans}, 15), base="listing alone")
