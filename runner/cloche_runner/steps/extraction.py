"""`parse_json`: finds the JSON in a step's output."""

from __future__ import annotations

import re

from cloche_runner.shared.values import parse_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Brackets inside a stray one's strings each need a scan of their own, so a wall of those is given up on.
MAX_SCANNED_TIMES = 5


def extract(text: str) -> Any:
    """Raises ValueError when there is none."""
    fence = re.search(r"(?s)```(?:json)?(.*?)```", text)
    for candidate in (text, fence[1] if fence else ""):
        try:
            return parse_json(candidate)
        except ValueError:
            continue
    other = None
    for span in _spans(text):
        if other is not None and "{" not in span:
            continue
        try:
            value = parse_json(span)
        except ValueError:
            continue
        if isinstance(value, dict) or (value and all(isinstance(item, dict) for item in value)):
            return value
        other = value if other is None else other
    if other is None:
        raise ValueError("no JSON found")
    return other


def _spans(text: str) -> Iterator[str]:
    """The top-level balanced spans, from the left. A bracket that is never matched is just prose."""
    opener, token = re.compile(r"[{\[]"), re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[{}\[\]]')
    limit = max(text.rfind("}"), text.rfind("]")) + 1
    stray = bytearray(limit)  # a failed scan marks every bracket that it left open, so none is scanned from again
    position, allowance = 0, MAX_SCANNED_TIMES * limit + 1_000_000
    while allowance > 0 and (first := opener.search(text, position, limit)):
        start, position = first.span()
        if stray[start]:
            continue
        pending, end = [], start
        for match in token.finditer(text, start, limit):
            at, end = match.span()
            if (mark := text[at]) in "{[":
                if stray[at]:
                    break
                pending.append(at)
            elif mark != '"':
                if text[pending[-1]] + mark not in ("{}", "[]"):
                    break
                pending.pop()
                if not pending:
                    position = end
                    yield text[start:end]
                    break
        else:
            end = limit
        allowance -= end - start
        for at in pending:
            stray[at] = 1
