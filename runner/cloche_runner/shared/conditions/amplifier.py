"""Parses a condition in Amplifier's dialect, where a variable is `{{name}}` and a bare word is text."""

from __future__ import annotations

import re

from cloche_runner.shared.conditions.amplihack import Parser, unquote
from cloche_runner.shared.conditions.operators import ORDERINGS, compare
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import lookup, render, text_form, written_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from cloche_runner.shared.conditions.amplihack import Expression

_VARIABLE = r"\{\{(\w+(?:\.\w+)*)\}\}"  # such as {{review.score}}
_FALSE = ("", "0", "false", "False", "none", "None")


def holds(text: str, context: Mapping[str, object]) -> bool:
    """Tells whether a condition is true. Raises StepError if it cannot be evaluated."""
    expression = AmplifierParser.parse(text)
    for name in re.findall(_VARIABLE, text):
        value = lookup(context, name)
        placeholder = "{{" + name + "}}"
        if value is None:
            raise StepError(f"{placeholder} is undefined")
        if isinstance(value, list | dict):
            raise StepError(f"{placeholder} is a list or map")
    return bool(expression(context))


class AmplifierParser(Parser):
    """Reads `and`, `or` and `not` as in amplihack's dialect. Every value is text."""

    TOKEN = rf"""(?xs)\s*(?:
        (?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
      | (?P<variable>{_VARIABLE})
      | (?P<word>-?[\w.]+)
      | (?P<mark>==|!=|<=|>=|[<>()])
      | (?P<other>\S))"""

    def _comparison(self) -> Expression:
        left = self._atom()
        operator = self._take("==", "!=", *ORDERINGS)
        if operator is None:
            return lambda context: left(context) not in _FALSE
        right = self._atom()
        return lambda context: _compare_texts(operator, text_form(left(context)), text_form(right(context)))

    def _atom(self) -> Expression:
        if self._take("("):
            inner = self._group()
            return lambda context: text_form(bool(inner(context)))
        token = self._peek()
        if token.kind not in ("string", "variable", "word"):
            raise self._unexpected("a value")
        self._advance()
        template = unquote(token.text) if token.kind == "string" else token.text
        return lambda context: render(template, context)


def _compare_texts(operator: str, left: str, right: str) -> bool:
    """Compares them as numbers if both spell one."""
    left_number = written_number(left.strip())
    right_number = written_number(right.strip())
    if left_number is None or right_number is None:
        return compare(operator, left, right)
    return compare(operator, left_number, right_number)
