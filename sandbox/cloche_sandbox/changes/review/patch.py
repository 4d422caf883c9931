"""Writes a change as a patch in git's format."""

import base64
import os
import re
import zlib
from collections.abc import Iterable, Iterator

from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.review.versions import Compared, FileDiff, Version, compare, object_id
from cloche_sandbox.core.git import Git

# What a terminal or a CI runner would act on, by a byte that it must have. A binary patch carries it harmlessly.
_ACTIVE = {
    b"\r": rb"\r(?!\n)",  # a return to the start of the line
    b"\xc2": rb"\xc2[\x80-\x9f]",  # the C1 controls
    b"\xe2": rb"\xe2(?:\x80[\xa8-\xae]|\x81[\xa6-\xa9])",  # line separators, and changes of writing direction
    b"#": rb"##(?i:vso)?\[",  # a command to a CI runner
    b"::": rb"\n[^\S\n]*::",  # a workflow command of GitHub's
}
_NO_CONTROLS = bytes([*b"\t\n\r", *range(32, 127), *range(128, 256)])
_PLAIN_PATH = r"[\w./+,=@-]+"
# A line of a binary patch starts with the letter for its number of bytes.
_LENGTHS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_LINE_BYTES = len(_LENGTHS)


def _is_active(hunks: bytes) -> bool:
    if hunks.translate(None, delete=_NO_CONTROLS):
        return True
    return any(clue in hunks and re.search(pattern, hunks) for clue, pattern in _ACTIVE.items())


def _quoted(path: str) -> str:
    if re.fullmatch(_PLAIN_PATH, path, re.ASCII):
        return path
    return '"' + "".join(map(_escaped, os.fsencode(path))) + '"'


def _escaped(byte: int) -> str:
    if 32 <= byte < 127 and byte not in b'"\\#':
        return chr(byte)
    return f"\\{byte:03o}"


def _as_git_sees(diff: FileDiff) -> FileDiff | None:
    """Git knows no directory, no special file, and no mode but the executable bit, so it may see no change."""
    old = diff.old if diff.old and diff.old.mode else None
    new = diff.new if diff.new and diff.new.mode else None
    if old is None and new is None:
        return None
    if old and new and old.mode == new.mode and old.id == new.id:
        return None
    return diff._replace(old=old, new=new)


def _name(prefix: str, diff: FileDiff) -> str:
    return _quoted(prefix + diff.path.lstrip("/"))


def _header(diff: FileDiff) -> list[str]:
    lines = [f"diff --git {_name('a/', diff)} {_name('b/', diff)}"]
    if diff.old and diff.new:
        if diff.old.mode != diff.new.mode:
            lines += [f"old mode {diff.old.mode}", f"new mode {diff.new.mode}"]
    elif diff.new:
        lines.append(f"new file mode {diff.new.mode}")
    elif diff.old:
        lines.append(f"deleted file mode {diff.old.mode}")
    return lines


def _before_hunks(diff: FileDiff) -> list[str]:
    old = _name("a/", diff) if diff.old else "/dev/null"
    new = _name("b/", diff) if diff.new else "/dev/null"
    return [f"--- {old}", f"+++ {new}"]


def _joined(lines: list[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()


def readable(compared: Compared) -> bytes:
    """Returns a patch for a person. It leaves out what is not text, and says how to get that."""
    diff = _as_git_sees(compared.diff)
    if diff is None:
        return b""
    lines = _header(diff)
    if compared.texts is None:
        line = f"Binary or very large: {_size(diff.old)} -> {_size(diff.new)} bytes"
        if diff.new and diff.new.type == "file":
            line += f"; --content {diff.new.id[:12]} prints it"
        lines.append(line)
    elif compared.hunks:
        lines += _before_hunks(diff)
    return _joined(lines) + compared.hunks


def _size(version: Version | None) -> int:
    return version.size if version else 0


def exact(diffs: Iterable[FileDiff], blobs: Blobs, git: Git, algorithm: str = "sha1") -> Iterator[bytes]:
    """Yields a patch for `git apply`, in a repository that names its objects with `algorithm`."""
    parts = []
    for diff in filter(None, map(_as_git_sees, diffs)):
        if diff.old and diff.new and diff.old.type != diff.new.type:  # which git writes as a deletion and an addition
            parts += [diff._replace(new=None), diff._replace(old=None)]
        else:
            parts.append(diff)
    for compared in compare(parts, blobs, git):
        yield from _exact_file(compared, blobs, algorithm)


def _exact_file(compared: Compared, blobs: Blobs, algorithm: str) -> Iterator[bytes]:
    diff = compared.diff
    lines = _header(diff)
    if diff.old and diff.new and diff.old.id == diff.new.id:  # only the mode changes
        yield _joined(lines)
        return
    lines.append(_index_line(compared, blobs, algorithm))
    if compared.texts is None or _is_active(compared.hunks):
        yield _joined([*lines, "GIT binary patch", f"literal {_size(diff.new)}"])
        yield from _packed(diff.new.pieces(blobs) if diff.new else ())
        return
    if compared.hunks:
        lines += _before_hunks(diff)
    yield _joined(lines)
    yield compared.hunks


def _index_line(compared: Compared, blobs: Blobs, algorithm: str) -> str:
    def id_of(version: Version | None, text: bytes | None) -> str:
        if version is None:
            return "0" * len(object_id((), 0, algorithm))
        return object_id(version.pieces(blobs) if text is None else [text], version.size, algorithm)

    diff = compared.diff
    old_id = id_of(diff.old, compared.texts.old if compared.texts else None)
    new_id = id_of(diff.new, compared.texts.new if compared.texts else None)
    if diff.old and diff.new and diff.old.mode == diff.new.mode:
        return f"index {old_id}..{new_id} {diff.new.mode}"
    return f"index {old_id}..{new_id}"


def _base85(data: bytes) -> bytes:
    rows = (data[start : start + _LINE_BYTES] for start in range(0, len(data), _LINE_BYTES))
    return b"".join(_LENGTHS[len(row) - 1].encode() + base64.b85encode(row, pad=True) + b"\n" for row in rows)


def _packed(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the body of a binary patch: the content compressed, in lines of base 85."""
    packer = zlib.compressobj(1)
    waiting = b""
    for piece in pieces:
        waiting += packer.compress(piece)
        whole_lines = len(waiting) - len(waiting) % _LINE_BYTES
        yield _base85(waiting[:whole_lines])
        waiting = waiting[whole_lines:]
    yield _base85(waiting + packer.flush())
    yield b"\n"
