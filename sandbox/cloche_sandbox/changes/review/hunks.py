"""The lines that differ between two texts, by git's algorithm. No config or attributes file has a say."""

import os
import re
import tempfile
from collections.abc import Sequence
from itertools import pairwise

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.git import Git, GitError

Texts = tuple[bytes, bytes]  # old and new

_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_UNCONFIGURED = {
    **dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_DIR"), os.devnull),
    **dict.fromkeys(("GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"), "1"),
}


def between(pairs: Sequence[Texts], git: Git) -> list[bytes]:
    """The hunks of each pair, from the first `@@` on. One git process serves them all."""
    edited = [(old, new) for old, new in pairs if old and new and old != new]
    try:
        found = iter(_by_git(edited, git) if edited else [])
    except (ClocheError, OSError):  # git is missing or too old, or the disk is full
        found = map(_by_libgit2, edited)
    hunks = []
    for old, new in pairs:
        if old == new:
            hunks.append(b"")
        elif old and new:
            hunks.append(next(found))
        else:
            hunks.append(_whole(old, new))
    return hunks


def line_counts(hunks: bytes) -> tuple[int, int]:
    """Lines added and removed."""
    return hunks.count(b"\n+"), hunks.count(b"\n-")


def _whole(old: bytes, new: bytes) -> bytes:
    """One side is empty, so there is nothing to match."""
    text, sign = (new, b"+") if new else (old, b"-")
    lines = text.removesuffix(b"\n")
    count = lines.count(b"\n") + 1
    span = b"1" if count == 1 else b"1,%d" % count
    header = b"@@ -0,0 +%s @@\n" % span if new else b"@@ -%s +0,0 @@\n" % span
    return header + sign + lines.replace(b"\n", b"\n" + sign) + (b"\n" if text.endswith(b"\n") else _NO_NEWLINE)


def _by_git(pairs: Sequence[Texts], git: Git) -> list[bytes]:
    with tempfile.TemporaryDirectory(prefix="cloche-") as scratch:
        folders = f"{scratch}/old", f"{scratch}/new"
        for side, folder in enumerate(folders):
            os.mkdir(folder)
            for number, pair in enumerate(pairs):
                with open(f"{folder}/{number:09}", "wb") as file:  # git goes through them in the order of their names
                    file.write(pair[side])
        options = ("--no-index", "--text", "--no-renames", "--no-ext-diff", "--no-textconv")
        git.run(None, "diff", *options, f"--output={scratch}/patch", *folders, ok=(0, 1), variables=_UNCONFIGURED)
        with open(f"{scratch}/patch", "rb") as patch:
            printed = patch.read()
    # Each line of a hunk starts with a sign or a space, so no text can pass for the start of a file.
    ends = [*(found.start() + 1 for found in re.finditer(rb"\ndiff --git ", printed)), len(printed)]
    if not printed or len(ends) != len(pairs):
        raise GitError("git diff did not compare every file")
    return [_without_header(printed, start, end) for start, end in pairwise([0, *ends])]


def _by_libgit2(pair: Texts) -> bytes:
    """It has the same algorithm, but loading it takes longer than most diffs do."""
    import pygit2
    from pygit2.enums import DiffOption

    patch = pygit2.Patch.create_from(*pair, flag=DiffOption.FORCE_TEXT | DiffOption.INDENT_HEURISTIC)
    return _without_header(patch.data, 0, len(patch.data))


def _without_header(patch: bytes, start: int, end: int) -> bytes:
    return patch[patch.index(b"\n@@ ", start, end) + 1 : end]
