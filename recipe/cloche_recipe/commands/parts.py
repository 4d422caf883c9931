"""Defines the parts that a script is reduced to: what it runs, assigns and redirects."""

import re
from typing import Literal, NamedTuple

UNKNOWN = "${?}"  # stands for any expansion but a plain variable
TEMPORARY = "${?mktemp}"  # stands for `$(mktemp)`

_STAND_IN = r"\$\{(CLOCHE_VALUE_\d+|\?\w*)\}"  # a placeholder's slot or an unknown value, which the author never wrote


class Word(NamedTuple):
    """Holds one word of a command, and what bash may yet do to it."""

    text: str  # without quotes, and with `${NAME}` for each variable
    dynamic: bool = False  # its value is only known when it runs
    splits: bool = False  # it could become several words, and one of them an option
    globs: bool = False


class Command(NamedTuple):
    """Runs a program or a builtin."""

    words: list[Word]
    has_no_input: bool = False  # it plainly reads /dev/null, or a pipe from a bare `echo`


class Assignment(NamedTuple):
    """Sets a variable. A `for` loop sets it to each of several values."""

    name: str
    values: list[Word]


class Redirect(NamedTuple):
    """Opens a file for a command."""

    operator: str
    target: Word


class Block(NamedTuple):
    """Groups parts that leave nothing certain behind them. A capture's output is used; a branch runs on a condition."""

    kind: Literal["plain", "capture", "branch", "loop"]
    parts: list["Part"]


class Function(NamedTuple):
    """Defines a shell function."""

    name: str
    parts: list["Part"]


class Unreadable(NamedTuple):
    """Marks something that cannot be followed, and so makes the script unsafe to repeat."""

    reason: str = "its syntax cannot be read with certainty"


Part = Command | Assignment | Redirect | Block | Function | Unreadable


def shown(text: str) -> str:
    """Quotes script text for an objection, on one short line."""
    one_line = " ".join(text[:200].split())
    readable = re.sub(_STAND_IN, "…", one_line)
    if len(readable) > 40:
        return f"`{readable[:40]}…`"
    return f"`{readable}`"
