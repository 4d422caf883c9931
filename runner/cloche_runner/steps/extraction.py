"""Finds the JSON in a step's output."""

from __future__ import annotations

import re

from cloche_runner.shared.values import parse_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# Brackets inside a stray one's strings each need a scan of their own, so a wall of those is given up on.
MAX_SCANNED_TIMES = 5
_ALWAYS_SCANNED = 1_000_000  # characters, however short the text
_CODE_FENCE = r"(?s)```(?:json)?(.*?)```"
_OPENING_BRACKET = re.compile(r"[{\[]")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[{}\[\]]')  # a string that is not closed ends with its line


def extract(text: str) -> object:
    """Returns the JSON that is the whole text, or its first code fence, or else among its prose.

    Raises ValueError when there is none.
    """
    candidates = [text]
    if fence := re.search(_CODE_FENCE, text):
        candidates.append(fence[1])
    for candidate in candidates:
        try:
            return parse_json(candidate)
        except ValueError:
            continue
    return _among_prose(text)


def _among_prose(text: str) -> object:
    """Returns the first map or list of maps. Another list may be only a footnote's `[1]`, so it is the last resort."""
    other_list = None
    for span in _balanced_spans(text):
        if other_list is not None and "{" not in span:
            continue
        try:
            value = parse_json(span)
        except ValueError:
            continue
        if isinstance(value, dict) or _is_list_of_maps(value):
            return value
        if other_list is None:
            other_list = value
    if other_list is None:
        raise ValueError("no JSON found")
    return other_list


def _is_list_of_maps(items: list[object]) -> bool:
    return bool(items) and all(isinstance(item, dict) for item in items)


def _balanced_spans(text: str) -> Iterator[str]:
    """Yields the top-level balanced spans, from the left. A bracket that is never matched is stray: just prose."""
    limit = max(text.rfind("}"), text.rfind("]")) + 1
    is_stray = bytearray(limit)  # by position
    allowance = MAX_SCANNED_TIMES * limit + _ALWAYS_SCANNED
    position = 0
    while allowance > 0:
        bracket = _OPENING_BRACKET.search(text, position, limit)
        if not bracket:
            return
        start = bracket.start()
        position = bracket.end()
        if is_stray[start]:
            continue
        end = _scan(text, start, limit, is_stray)
        allowance -= end - start
        if not is_stray[start]:
            position = end
            yield text[start:end]


def _scan(text: str, start: int, limit: int, is_stray: bytearray) -> int:
    """Looks for the match of the bracket at `start`, and returns how far it read.

    If there is none, it marks every bracket that it left open as stray, so that none is scanned from again.
    """
    still_open = []
    end = limit
    for token in _STRING_OR_BRACKET.finditer(text, start, limit):
        position = token.start()
        mark = text[position]
        if mark == '"':
            continue
        if mark in "{[" and not is_stray[position]:
            still_open.append(position)
        elif text[still_open[-1]] + mark in ("{}", "[]"):
            still_open.pop()
            if not still_open:
                return token.end()
        else:  # a stray bracket, or the wrong closing one
            end = token.end()
            break
    for position in still_open:
        is_stray[position] = True
    return end
