"""Tells which changed files hold a run's secrets."""

import os

from cloche_sandbox.changes.model.change_set import Change
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.core.gaps import Cutter


def secrets_in(change: Change, blobs: Blobs, cutter: Cutter) -> list[str]:
    """Names the secrets that a file holds, before or after, or that its path does."""
    names = set(cutter.held_in([os.fsencode(change.path)]))
    for node in (change.before, change.after):
        if node and node.type == "file":
            names.update(cutter.held_in(blobs.pieces(node)))
        elif node and node.type == "link":
            names.update(cutter.held_in([os.fsencode(node.content)]))
    return sorted(names)
