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

    from cloche_runner.shared.plan import PlanStep

MAX_CHARACTERS = 1_000_000
_NOTHING = "${CLOCHE_NOTHING+}"  # expands to no word at all, and keeps the script's text on either side apart
_EMPTY_QUOTES = "''"
_PLAIN_WORD = r"[\w./:@%+=,-]+"
_NEEDS_ESCAPES = r"[^A-Za-z0-9_./:@%+-]+"
_WILDCARD = r"([*?\]]|\[[!^]?)"  # *, ?, or an end of a [set]
_OPERATOR = r"[;&|<>`$]"
_ESCAPE_IN_DOUBLE_QUOTES = r'\\(?:\n|([$`"\\]))'  # a line's continuation, or one of the four that it protects
_PIECE = re.compile(
    r"""(?xs)
        (?P<blank>[ \t\n]+)
      | '(?P<single>[^']*)'
      | "(?P<double>(?:[^"\\]|\\.)*+)"
      | \\(?P<escaped>.)
      | (?P<bare>[^ \t\n'"\\]+ | .)  # a quote that is never closed is only a character
    """
)


def with_words(step: PlanStep, values: Mapping[str, object]) -> PlanStep:
    """Returns a bash step with the words of its bare placeholders written out.

    A plain word, a list or a map stays whole.
    """
    script = step["script"].copy()
    for index, slot in enumerate(script["slots"]):
        if not slot.get("splits"):
            continue
        placeholder = slot["template"]
        value = lookup(values, placeholder.removeprefix("{{").removesuffix("}}"))
        if value is None:
            value = ""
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


def shell_words(value: str) -> str:
    """Returns shell text that gives the value's words, and can mean nothing else."""
    # As with `$(…)`: the newline that ends a step's output must not part `{{folder}}/build` in two.
    value = value.replace("\0", "").rstrip("\n")
    words = [""]
    for piece in _PIECE.finditer(value):
        kind = str(piece.lastgroup)
        if kind == "blank":
            words.append("")
        else:
            words[-1] += _shell_piece(kind, piece[kind], begins_word=not words[-1])
    # The empty quotes at each end keep a word from being a keyword, an assignment or a descriptor's number.
    return " ".join(word + _EMPTY_QUOTES if word else _NOTHING for word in words)


def _shell_piece(kind: str, text: str, *, begins_word: bool) -> str:
    if kind == "bare" and begins_word and (text == "~" or text.startswith("~/")):
        return '"$HOME"' + _pattern(text.removeprefix("~"))
    if kind == "bare":
        return _EMPTY_QUOTES + _pattern(text)
    if kind == "double":
        return _EMPTY_QUOTES + _literal(re.sub(_ESCAPE_IN_DOUBLE_QUOTES, r"\1", text))
    if kind == "escaped" and text == "\n":  # a line's continuation
        return ""
    return _EMPTY_QUOTES + _literal(text)


def _literal(text: str) -> str:
    """Returns shell text that stands for exactly this."""
    return re.sub(_NEEDS_ESCAPES, lambda match: _escapes(match[0]), text)


def _pattern(text: str) -> str:
    """Does as `_literal`, but the text still matches file names."""
    parts = re.split(_WILDCARD, text)
    return "".join(part if re.fullmatch(_WILDCARD, part) else _literal(part) for part in parts)


def _escapes(text: str) -> str:
    return "$'" + "".join(f"\\x{byte:02x}" for byte in encode(text)) + "'"


def _has_operators(value: str) -> bool:
    bare_pieces = (piece["bare"] for piece in _PIECE.finditer(value) if piece["bare"])
    return any(re.search(_OPERATOR, bare) for bare in bare_pieces)
