"""Finds the lines that differ between two texts, by git's algorithm. No config or attributes file has a say."""

import os
import re
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.git import Git, GitError

_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_UNCONFIGURED = {
    **dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_DIR"), os.devnull),
    **dict.fromkeys(("GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"), "1"),
}


class Texts(NamedTuple):
    """Holds a file's content before and after. A side that has no file is empty."""

    old: bytes
    new: bytes


def between(pairs: Sequence[Texts], git: Git) -> list[bytes]:
    """Returns the hunks of each pair, from the first `@@` on. One git process serves them all."""
    edited = [pair for pair in pairs if pair.old and pair.new and pair.old != pair.new]
    try:
        found = iter(_by_git(edited, git) if edited else [])
    except (ClocheError, OSError):  # git is missing or too old, or the disk is full
        found = map(_by_libgit2, edited)
    hunks = []
    for pair in pairs:
        if pair.old == pair.new:
            hunks.append(b"")
        elif pair.old and pair.new:
            hunks.append(next(found))
        else:
            hunks.append(_whole(pair))
    return hunks


def _whole(pair: Texts) -> bytes:
    """Returns the one hunk of a pair with an empty side, for which there is nothing to match."""
    text = pair.new or pair.old
    sign = b"+" if pair.new else b"-"
    lines = text.removesuffix(b"\n")
    count = lines.count(b"\n") + 1
    span = b"1" if count == 1 else b"1,%d" % count
    header = b"@@ -0,0 +%s @@\n" % span if pair.new else b"@@ -%s +0,0 @@\n" % span
    ending = b"\n" if text.endswith(b"\n") else _NO_NEWLINE
    return header + sign + lines.replace(b"\n", b"\n" + sign) + ending


def _write_numbered(folder: str, texts: Sequence[bytes]) -> None:
    """Git goes through the files in the order of their names."""
    os.mkdir(folder)
    for number, text in enumerate(texts):
        with open(f"{folder}/{number:09}", "wb") as file:
            file.write(text)


def _by_git(pairs: Sequence[Texts], git: Git) -> list[bytes]:
    with tempfile.TemporaryDirectory(prefix="cloche-") as scratch:
        old = f"{scratch}/old"
        new = f"{scratch}/new"
        _write_numbered(old, [pair.old for pair in pairs])
        _write_numbered(new, [pair.new for pair in pairs])
        options = ("--no-index", "--text", "--no-renames", "--no-ext-diff", "--no-textconv")
        git.run(None, "diff", *options, f"--output={scratch}/patch", old, new, ok=(0, 1), variables=_UNCONFIGURED)
        with open(f"{scratch}/patch", "rb") as patch:
            printed = patch.read()
    # Each line of a hunk starts with a sign or a space, so no text can pass for the start of a file.
    ends = [*(found.start() + 1 for found in re.finditer(rb"\ndiff --git ", printed)), len(printed)]
    if not printed or len(ends) != len(pairs):
        raise GitError("git diff did not compare every file")
    return [_without_header(printed, start, end) for start, end in pairwise([0, *ends])]


def _by_libgit2(pair: Texts) -> bytes:
    """Compares without git. libgit2 has the same algorithm, but loading it takes longer than most diffs do."""
    import pygit2
    from pygit2.enums import DiffOption

    patch = pygit2.Patch.create_from(pair.old, pair.new, flag=DiffOption.FORCE_TEXT | DiffOption.INDENT_HEURISTIC)
    return _without_header(patch.data, 0, len(patch.data))


def _without_header(patch: bytes, start: int, end: int) -> bytes:
    return patch[patch.index(b"\n@@ ", start, end) + 1 : end]
