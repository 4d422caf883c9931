"""A change as a patch in git's format."""

import base64
import difflib
import hashlib
import os
import re
import zlib
from collections.abc import Iterator

from cloche_sandbox.changeset.changes import Change
from cloche_sandbox.changeset.nodes import Blobs, Node

CONTEXT = 3
MAX_TEXT_BYTES = 16 << 20
# difflib is quadratic at worst. Past this, a cruder linear match is used.
MAX_COMPARISONS = 200_000_000
# What a terminal or a CI runner would act on. A binary patch carries it exactly, and harmlessly.
_ACTIVE = (
    rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]"
    rb"|(?i:##(?:vso)?\[)|(?m:^[^\S\n]*::)"
)
_LENGTHS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def _quoted(path: str) -> str:
    if re.fullmatch(r"[\w./+,=@-]+", path, re.ASCII):
        return path
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\#' else f"\\{byte:03o}" for byte in os.fsencode(path)
    )
    return f'"{"".join(escaped)}"'


def _mode(node: Node) -> str:
    return "120000" if node.type == "link" else "100755" if node.mode & 0o100 else "100644"


def _pieces(node: Node | None, blobs: Blobs) -> Iterator[bytes]:
    if node:
        yield from [os.fsencode(node.content)] if node.type == "link" else blobs.pieces(node)


def _size(node: Node | None) -> int:
    return 0 if node is None else len(os.fsencode(node.content)) if node.type == "link" else node.size


def _object_id(node: Node | None, blobs: Blobs, algorithm: str) -> str:
    digest = hashlib.new(algorithm, b"blob %d\0" % _size(node))
    for piece in _pieces(node, blobs):
        digest.update(piece)
    return digest.hexdigest() if node else "0" * 2 * digest.digest_size


def _sides(change: Change) -> list[tuple[Node | None, Node | None]]:
    before, after = (node if node and node.type in ("file", "link") else None for node in (change.before, change.after))
    if before and after and before.type != after.type:
        return [(before, None), (None, after)]
    same = before and after and (_mode(before), before.content) == (_mode(after), after.content)
    return [(before, after)] if (before or after) and not same else []


def _hunks(before: Node | None, after: Node | None, blobs: Blobs) -> list[bytes] | None:
    """None if either side is not text."""
    if max(_size(before), _size(after)) > MAX_TEXT_BYTES:
        return None
    texts = [b"".join(_pieces(node, blobs)) for node in (before, after)]
    if any(b"\0" in text for text in texts):
        return None
    old, new = (re.findall(rb"[^\n]*\n|[^\n]+", text) for text in texts)
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    tail = next((n for n in range(shortest - head) if old[-1 - n] != new[-1 - n]), shortest - head)
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(middles[0]) * len(middles[1]) > MAX_COMPARISONS:
        blocks = _unique_anchors(*middles)
    else:
        blocks = [tuple(block) for block in difflib.SequenceMatcher(None, *middles).get_matching_blocks()]
    matched = [
        (0, 0, head),
        *((i + head, j + head, size) for i, j, size in blocks),
        (len(old) - tail, len(new) - tail, tail),
    ]
    matcher: difflib.SequenceMatcher[bytes] = difflib.SequenceMatcher(None, (), ())
    matcher.matching_blocks = [*_joined(matched), (len(old), len(new), 0)]  # type: ignore[attr-defined]
    lines = []
    for group in matcher.get_grouped_opcodes(CONTEXT):
        spans = ((group[0][1], group[-1][2]), (group[0][3], group[-1][4]))
        lines.append(
            b"@@ -%s +%s @@\n" % tuple(b"%d,%d" % (start + (end > start), end - start) for start, end in spans)
        )
        for tag, i1, i2, j1, j2 in group:
            lines += [(b" " if tag == "equal" else b"-") + line for line in old[i1:i2]]
            lines += [b"+" + line for line in new[j1:j2] if tag != "equal"]
    return [line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines]


def _unique_anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, ...]]:
    """A linear match for large files: runs of equal lines, picked up again at lines that each side has once."""
    first, last = {line: n for n, line in reversed(list(enumerate(new)))}, {line: n for n, line in enumerate(new)}
    blocks: list[tuple[int, ...]] = []
    j = 0
    for i, line in enumerate(old):
        if not (j < len(new) and new[j] == line):
            if first.get(line, -1) < j or first[line] != last[line]:
                continue
            j = first[line]
        blocks.append((i, j, 1))
        j += 1
    return blocks


def _joined(blocks: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    joined: list[tuple[int, int, int]] = []
    for i, j, size in blocks:
        if joined and (joined[-1][0] + joined[-1][2], joined[-1][1] + joined[-1][2]) == (i, j):
            joined[-1] = (*joined[-1][:2], joined[-1][2] + size)
        elif size:
            joined.append((i, j, size))
    return joined


def _base85(data: bytes) -> bytes:
    rows = (data[start : start + len(_LENGTHS)] for start in range(0, len(data), len(_LENGTHS)))
    return b"".join(_LENGTHS[len(row) - 1].encode() + base64.b85encode(row, pad=True) + b"\n" for row in rows)


def _literal(node: Node | None, blobs: Blobs) -> Iterator[bytes]:
    yield b"literal %d\n" % _size(node)
    packer, waiting = zlib.compressobj(1), b""
    for piece in _pieces(node, blobs):
        waiting += packer.compress(piece)
        whole = len(waiting) - len(waiting) % len(_LENGTHS)
        yield _base85(waiting[:whole])
        waiting = waiting[whole:]
    yield _base85(waiting + packer.flush())
    yield b"\n"


def line_counts(change: Change, blobs: Blobs) -> tuple[int, int] | None:
    """Lines added and removed; None if it is not text."""
    added = removed = 0
    for before, after in _sides(change):
        if (lines := _hunks(before, after, blobs)) is None:
            return None
        added += sum(line.startswith(b"+") for line in lines)
        removed += sum(line.startswith(b"-") for line in lines)
    return added, removed


def patch(change: Change, name: str, blobs: Blobs, *, exact: bool, algorithm: str = "sha1") -> Iterator[bytes]:
    """`exact` is for `git apply`; otherwise it is for reading, and leaves out what is not text."""
    for before, after in _sides(change):
        old, new = _quoted(f"a/{name}"), _quoted(f"b/{name}")
        header = [f"diff --git {old} {new}"]
        if before and after and _mode(before) != _mode(after):
            header += [f"old mode {_mode(before)}", f"new mode {_mode(after)}"]
        elif not (before and after):
            header += [f"{'new' if after else 'deleted'} file mode {_mode(node)}" for node in (before, after) if node]
        if before and after and before.content == after.content:
            yield "\n".join([*header, ""]).encode()
            continue
        lines = _hunks(before, after, blobs)
        if exact:
            ids = "..".join(_object_id(node, blobs, algorithm) for node in (before, after))
            header.append(f"index {ids}" + (f" {_mode(after)}" if len(header) == 1 and after else ""))
        if exact and (lines is None or re.search(_ACTIVE, b"".join(lines))):
            yield "\n".join([*header, "GIT binary patch\n"]).encode()
            yield from _literal(after, blobs)
        elif lines is None:
            yield "\n".join([*header, f"Binary or very large: {_size(before)} -> {_size(after)} bytes\n"]).encode()
        else:
            header += [f"--- {old if before else '/dev/null'}", f"+++ {new if after else '/dev/null'}"] if lines else []
            yield "\n".join([*header, ""]).encode() + b"".join(lines)
