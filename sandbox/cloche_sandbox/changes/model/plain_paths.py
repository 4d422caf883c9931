"""Checks the paths that come out of the container."""

import os
import re


def is_git_path(path: str) -> bool:
    """In any spelling that some file system takes for `.git`."""
    plain = path if path.isascii() else re.sub("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]", "", path)
    return bool(re.search(r"(?i)(?:^|[/\\])(?:\.git|git~1)[. ]*(?:$|[/\\:])", plain))


def is_plain(path: str) -> bool:
    """Whether it is relative, and stays below where it starts."""
    try:
        parts = os.fsencode(path).split(b"/")
    except UnicodeEncodeError:
        return False
    return not any(part in (b"", b".", b"..") or b"\0" in part for part in parts)
