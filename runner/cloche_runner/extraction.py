"""`parse_json`: finds the JSON in a step's output."""

from __future__ import annotations

import re

from cloche_runner.values import parse_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# Each try costs up to the rest of the text, so a wall of brackets is given up on.
MAX_SCANNED_TIMES = 20


def extract(text: str) -> Any:
    """Raises ValueError when there is none."""
    fence = re.search(r"(?s)```(?:json)?(.*?)```", text)
    for candidate in (text, fence[1] if fence else ""):
        try:
            return parse_json(candidate)
        except ValueError:
            continue
    other = None
    for value in _bracketed(text):
        if isinstance(value, dict) or (value and all(isinstance(item, dict) for item in value)):
            return value
        other = value if other is None else other
    if other is None:
        raise ValueError("no JSON found")
    return other


def _bracketed(text: str) -> Iterator[Any]:
    """The values of the top-level bracketed spans, from the left."""
    opener, token = re.compile(r"[{\[]"), re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[{}\[\]]')
    position, allowance = 0, MAX_SCANNED_TIMES * len(text) + 1_000_000
    while allowance > 0 and (start := opener.search(text, position)):
        depth, end = 0, len(text)
        for match in token.finditer(text, start.start()):
            depth += (match[0] in "{[") - (match[0] in "}]")
            if not depth:
                end = match.end()
                break
        allowance -= end - start.start()
        try:
            yield parse_json(text[start.start() : end])
            position = end
        except ValueError:
            position = start.end()
