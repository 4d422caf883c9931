"""Splits the value of a bare placeholder into words, in Amplifier's dialect.

Amplifier pastes a value into the script, so blanks part its words, quotes group them, and `*` and `~/` expand. All of
that holds here. But every other character is written as an escape, so no value can be an operator or a substitution.
"""

from __future__ import annotations

import re

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.text import encode
from cloche_runner.shared.values import lookup, slot_name
from cloche_runner.system import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from cloche_runner.shared.plan import PlanStep

MAX_CHARACTERS = 1_000_000
_NOTHING = "${CLOCHE_NOTHING+}"  # expands to no word at all, and keeps the script's text on either side apart
_PLAIN_WORD = r"[\w./:@%+=,-]+"
_WILDCARD = r"([*?\]]|\[[!^]?)"
_PIECE = re.compile(
    r"""(?xs) (?P<blank>[ \t\n]+) | '(?P<single>[^']*)' | "(?P<double>(?:[^"\\]|\\.)*+)" | \\(?P<escaped>.)
    | (?P<bare>[^ \t\n'"\\]+ | .)"""  # a quote that is never closed is only a character
)


def _escapes(text: str) -> str:
    return "$'" + "".join(f"\\x{byte:02x}" for byte in encode(text)) + "'"


def _literal(text: str) -> str:
    """Shell text that stands for exactly this."""
    return re.sub(r"[^A-Za-z0-9_./:@%+-]+", lambda match: _escapes(match[0]), text)


def _pattern(text: str) -> str:
    """As `_literal`, but it still matches file names."""
    return "".join(part if re.fullmatch(_WILDCARD, part) else _literal(part) for part in re.split(_WILDCARD, text))


def shell_words(value: str) -> str:
    """Shell text that gives the value's words, and can mean nothing else."""
    # As with `$(…)`: the newline that ends a step's output must not part `{{folder}}/build` in two.
    value = value.replace("\0", "").rstrip("\n")
    words = [""]
    for piece in _PIECE.finditer(value):
        kind = piece.lastgroup
        text = piece[kind or 0]
        if kind == "blank":
            words.append("")
        elif kind == "bare" and not words[-1] and (text == "~" or text.startswith("~/")):
            words[-1] = '"$HOME"' + _pattern(text[1:])
        elif kind == "bare":
            words[-1] += "''" + _pattern(text)
        elif kind == "double":
            words[-1] += "''" + _literal(re.sub(r'\\(?:\n|([$`"\\]))', r"\1", text))
        elif (kind, text) != ("escaped", "\n"):
            words[-1] += "''" + _literal(text)
    # The empty quotes at each end keep a word from being a keyword, an assignment or a descriptor's number.
    return " ".join(f"{word}''" if word else _NOTHING for word in words)


def _has_operators(value: str) -> bool:
    return any(piece["bare"] and re.search(r"[;&|<>`$]", piece["bare"]) for piece in _PIECE.finditer(value))


def with_words(step: PlanStep, values: Mapping[str, Any]) -> PlanStep:
    """A bash step with the words of its bare placeholders written out. A plain word, a list or a map stays whole."""
    script = step["script"].copy()
    for index, slot in enumerate(script["slots"]):
        if not slot.get("splits"):
            continue
        placeholder = slot["template"]
        value = lookup(values, placeholder[2:-2])
        value = "" if value is None else value
        if not isinstance(value, str) or re.fullmatch(_PLAIN_WORD, value):
            continue
        reference = '"${' + slot_name(index) + '}"'
        if len(value) * script["text"].count(reference) > MAX_CHARACTERS:
            raise StepError(f'{placeholder} is too long to split into words; write "{placeholder}"')
        if _has_operators(value):
            channel.note(
                f"Warning: the shell operators in {placeholder} are plain text to step '{step['id']}'. "
                f'To run them, write eval "{placeholder}"'
            )
        script["text"] = script["text"].replace(reference, shell_words(value))
    return {**step, "script": script}
