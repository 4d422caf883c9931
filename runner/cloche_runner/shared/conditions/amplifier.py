"""Conditions in Amplifier's dialect: a variable is `{{name}}`, and a bare word is text."""

from __future__ import annotations

import re

from cloche_runner.shared.conditions.amplihack import Parser, unquote
from cloche_runner.shared.conditions.operators import compare
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import lookup, render, text_form, written_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from cloche_runner.shared.conditions.amplihack import Expression

_VARIABLE = r"\{\{(\w+(?:\.\w+)*)\}\}"
_FALSE = ("", "0", "false", "False", "none", "None")


class AmplifierParser(Parser):
    """`and`, `or` and `not` are as in amplihack's dialect. Every value is text."""

    TOKEN = rf"""(?xs)\s*(?:
        (?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*") | (?P<variable>{_VARIABLE}) | (?P<word>-?[\w.]+)
      | (?P<mark>==|!=|<=|>=|[<>()]) | (?P<other>\S))"""

    def comparison(self) -> Expression:
        left = self.atom()
        if not (operator := self.take("==", "!=", "<", "<=", ">", ">=")):
            return lambda context: left(context) not in _FALSE
        right = self.atom()

        def evaluate(context: Mapping[str, Any]) -> bool:
            texts = [left(context), right(context)]
            numbers = [written_number(text.strip()) for text in texts]
            return compare(operator, *(texts if None in numbers else numbers))

        return evaluate

    def atom(self) -> Expression:
        if self.take("("):
            inner = self.group()
            return lambda context: text_form(bool(inner(context)))
        kind, token = self.tokens[-1]
        if kind not in ("string", "variable", "word"):
            raise self.unexpected("a value")
        self.tokens.pop()
        return lambda context: render(unquote(token) if kind == "string" else token, context)


def holds(text: str, context: Mapping[str, Any]) -> bool:
    expression = AmplifierParser.parse(text)
    for name in re.findall(_VARIABLE, text):
        if (value := lookup(context, name)) is None or isinstance(value, list | dict):
            raise StepError(f"{{{{{name}}}}} is {'undefined' if value is None else 'a list or map'}")
    return bool(expression(context))
