"""A change as a patch in git's format."""

import base64
import os
import re
import zlib
from collections.abc import Iterable, Iterator

from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.review.versions import Compared, FileDiff, compare, object_id
from cloche_sandbox.core.git import Git

# What a terminal or a CI runner would act on, by a byte that it must have. A binary patch carries it harmlessly.
_ACTIVE = {
    b"\r": rb"\r(?!\n)",
    b"\xc2": rb"\xc2[\x80-\x9f]",
    b"\xe2": rb"\xe2(?:\x80[\xa8-\xae]|\x81[\xa6-\xa9])",
    b"#": rb"##(?i:vso)?\[",
    b"::": rb"\n[^\S\n]*::",
}
_NO_CONTROLS = bytes([*b"\t\n\r", *range(32, 127), *range(128, 256)])
_LENGTHS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def _is_active(hunks: bytes) -> bool:
    if hunks.translate(None, delete=_NO_CONTROLS):
        return True
    return any(clue in hunks and re.search(pattern, hunks) for clue, pattern in _ACTIVE.items())


def _quoted(path: str) -> str:
    if re.fullmatch(r"[\w./+,=@-]+", path, re.ASCII):
        return path
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\#' else f"\\{byte:03o}" for byte in os.fsencode(path)
    )
    return f'"{"".join(escaped)}"'


def _as_git_sees(diff: FileDiff) -> FileDiff | None:
    """Git knows no directory, no special file, and no mode but the executable bit."""
    old, new = (side if side and side.mode else None for side in (diff.old, diff.new))
    is_same = (old and (old.mode, old.id)) == (new and (new.mode, new.id))
    return None if is_same else diff._replace(old=old, new=new)


def _names(diff: FileDiff) -> tuple[str, str]:
    path = diff.path.lstrip("/")
    return _quoted(f"a/{path}"), _quoted(f"b/{path}")


def _header(diff: FileDiff) -> list[str]:
    lines = ["diff --git " + " ".join(_names(diff))]
    if diff.old and diff.new:
        if diff.old.mode != diff.new.mode:
            lines += [f"old mode {diff.old.mode}", f"new mode {diff.new.mode}"]
    else:
        lines.append(f"{'new' if diff.new else 'deleted'} file mode {diff.sides[0].mode}")
    return lines


def _before_hunks(diff: FileDiff) -> list[str]:
    old, new = _names(diff)
    return [f"--- {old if diff.old else '/dev/null'}", f"+++ {new if diff.new else '/dev/null'}"]


def _joined(lines: list[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()


def readable(compared: Compared) -> bytes:
    """For a person. It leaves out what is not text, and says how to get that."""
    if not (diff := _as_git_sees(compared.diff)):
        return b""
    lines = _header(diff)
    if compared.texts is None:
        sizes = " -> ".join(str(side.size if side else 0) for side in (diff.old, diff.new))
        means = f"; --content {diff.new.id[:12]} prints it" if diff.new and diff.new.type == "file" else ""
        lines.append(f"Binary or very large: {sizes} bytes{means}")
    elif compared.hunks:
        lines += _before_hunks(diff)
    return _joined(lines) + compared.hunks


def exact(diffs: Iterable[FileDiff], blobs: Blobs, git: Git, algorithm: str = "sha1") -> Iterator[bytes]:
    """For `git apply`, in a repository that names its objects with `algorithm`."""
    parts = []
    for diff in filter(None, map(_as_git_sees, diffs)):
        if diff.old and diff.new and diff.old.type != diff.new.type:
            parts += [diff._replace(new=None), diff._replace(old=None)]
        else:
            parts.append(diff)
    for compared in compare(parts, blobs, git):
        diff, lines = compared.diff, _header(compared.diff)
        if diff.old and diff.new and diff.old.id == diff.new.id:
            yield _joined(lines)
            continue
        lines.append(_index_line(compared, blobs, algorithm))
        if compared.texts is None or _is_active(compared.hunks):
            yield _joined([*lines, "GIT binary patch", f"literal {diff.new.size if diff.new else 0}"])
            yield from _packed(diff.new.pieces(blobs) if diff.new else ())
        else:
            yield _joined(lines + _before_hunks(diff) if compared.hunks else lines)
            yield compared.hunks


def _index_line(compared: Compared, blobs: Blobs, algorithm: str) -> str:
    old, new = compared.diff.old, compared.diff.new
    ids = []
    for number, side in enumerate((old, new)):
        if side is None:
            ids.append("0" * len(object_id((), 0, algorithm)))
        else:
            pieces = [compared.texts[number]] if compared.texts else side.pieces(blobs)
            ids.append(object_id(pieces, side.size, algorithm))
    mode = f" {new.mode}" if old and new and old.mode == new.mode else ""
    return f"index {ids[0]}..{ids[1]}{mode}"


def _base85(data: bytes) -> bytes:
    rows = (data[start : start + len(_LENGTHS)] for start in range(0, len(data), len(_LENGTHS)))
    return b"".join(_LENGTHS[len(row) - 1].encode() + base64.b85encode(row, pad=True) + b"\n" for row in rows)


def _packed(pieces: Iterable[bytes]) -> Iterator[bytes]:
    packer, waiting = zlib.compressobj(1), b""
    for piece in pieces:
        waiting += packer.compress(piece)
        whole = len(waiting) - len(waiting) % len(_LENGTHS)
        yield _base85(waiting[:whole])
        waiting = waiting[whole:]
    yield _base85(waiting + packer.flush())
    yield b"\n"
