"""Turns text into bytes, and shortens those without breaking a character."""

import os

_CONTINUATIONS = bytes(range(0x80, 0xC0))  # in UTF-8, every byte of a character but its first
_LONGEST_CHARACTER = 4


def head(data: bytes, size: int) -> bytes:
    """Returns at most the first `size` bytes."""
    if len(data) <= size:
        return data
    start = max(size + 1 - _LONGEST_CHARACTER, 0)
    # Through the first byte that does not fit, less the character that this byte belongs to.
    return data[:start] + data[start : size + 1].rstrip(_CONTINUATIONS)[:-1]


def tail(data: bytes, size: int) -> bytes:
    """Returns at most the last `size` bytes."""
    if len(data) <= size:
        return data
    start = len(data) - size
    end = start + _LONGEST_CHARACTER - 1
    return data[start:end].lstrip(_CONTINUATIONS) + data[end:]


def last_lines(data: bytes, size: int) -> bytes:
    """Returns the `tail`, less its start if that is a short rest of a line or a word.

    Half a secret could not be masked.
    """
    if len(data) <= size:
        return data
    kept = tail(data, size)
    for boundary in (b"\n", b" ", b'"'):
        found = kept.rstrip().find(boundary, 0, size // 4)
        if found >= 0:
            return kept[found + 1 :]
    return kept


def encode(text: str) -> bytes:
    """Returns text as a program receives it. Arguments that were not UTF-8 get their bytes back."""
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # JSON can spell half a surrogate pair
        return text.encode(errors="replace")
