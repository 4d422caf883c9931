"""Tells which changed files hold a run's secrets."""

import os

from cloche_sandbox.changes.model.change_set import Change
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.core.gaps import Cutter


def secrets_in(change: Change, blobs: Blobs, cutter: Cutter) -> list[str]:
    """The names of the secrets that a file holds, before or after, or that its path does."""
    files = [node for node in (change.before, change.after) if node and node.type == "file"]
    contents = [[os.fsencode(change.path)], *(blobs.pieces(node) for node in files)]
    contents += [[os.fsencode(node.content)] for node in (change.before, change.after) if node and node.type == "link"]
    return sorted({name for content in contents for name in cutter.held_in(content)})
