"""The condition language: a recursive-descent parser that yields a function of the context."""

from __future__ import annotations

import re

from cloche_runner.shared.conditions.operators import FUNCTIONS, METHODS, call_method, compare
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Expression = Callable[[Mapping[str, Any]], Any]
    Accessor = Callable[[Any, Mapping[str, Any]], Any]

MAX_BYTES = 8192
MAX_NESTING = 32
_TOKEN = r"""(?xs)\s*(?:
    (?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
  | (?P<number>-?[0-9]+(?:\.[0-9]+)?(?![A-Za-z0-9_]))
  | (?P<name>[A-Za-z_](?:[A-Za-z0-9_]|-(?=[A-Za-z]))*)
  | (?P<mark>==|!=|<=|>=|&&|\|\||[<>()\[\],.])
  | (?P<other>\S))"""
_KEYWORDS = ("and", "or", "not", "in")
_CONSTANTS = {"true": True, "True": True, "false": False, "False": False}
_ADVICE = {
    "=": "use == to compare",
    "!": "use 'not'",
    "{": "write the name without {{ }}",
    "'": "the string is not closed",
    '"': "the string is not closed",
}


def holds(text: str, context: Mapping[str, Any]) -> bool:
    return bool(Parser.parse(text)(context))


def _safe(name: str) -> str:
    if "__" in name:
        raise StepError(f"Unsafe expression: '__' is not allowed in {name!r}")
    return name


def unquote(token: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", token[1:-1])


def _number(token: str) -> int | float:
    if (value := number(token)) is None:
        raise StepError(f"Parse error: the number {token[:20]}... is too long")
    return value


def _item(key: str | int) -> Accessor:
    def get(value: Any, _context: Mapping[str, Any]) -> Any:
        if isinstance(key, str):
            return value.get(key) if isinstance(value, dict) else None
        return value[key] if isinstance(value, list) and key < len(value) else None

    return get


class Parser:
    TOKEN = _TOKEN

    @classmethod
    def parse(cls, text: str) -> Expression:
        """Raises StepError for a condition that is not well formed."""
        if len(text.encode(errors="replace")) > MAX_BYTES:
            raise StepError(f"Parse error: the condition is longer than {MAX_BYTES} bytes")
        parser = cls(text)
        expression = parser.either()
        parser.expect("")
        return expression

    def __init__(self, text: str) -> None:
        tokens = [
            (str(match.lastgroup), match[str(match.lastgroup)]) for match in re.finditer(self.TOKEN, text.rstrip())
        ]
        self.tokens = [("mark", ""), *reversed([("mark", t) if t in _KEYWORDS else (kind, t) for kind, t in tokens])]
        self.depth = {")": 0, "]": 0}

    def take(self, *marks: str) -> str | None:
        kind, token = self.tokens[-1]
        return self.tokens.pop()[1] if kind == "mark" and token in marks else None

    def expect(self, mark: str) -> None:
        if self.take(mark) is None:
            raise self.unexpected(repr(mark) if mark else "the end")

    def unexpected(self, wanted: str) -> StepError:
        token = self.tokens[-1][1]
        advice = f"; {_ADVICE[token]}" if token in _ADVICE else ""
        return StepError(f"Parse error: expected {wanted}, found {repr(token[:40]) if token else 'the end'}{advice}")

    def either(self) -> Expression:
        parts = [self.both()]
        while self.take("or", "||"):
            parts.append(self.both())
        return parts[0] if len(parts) == 1 else lambda context: any(part(context) for part in parts)

    def both(self) -> Expression:
        parts = [self.negation()]
        while self.take("and", "&&"):
            parts.append(self.negation())
        return parts[0] if len(parts) == 1 else lambda context: all(part(context) for part in parts)

    def negation(self) -> Expression:
        count = 0
        while self.take("not"):
            count += 1
        operand = self.comparison()
        return (lambda context: bool(operand(context)) != bool(count % 2)) if count else operand

    def comparison(self) -> Expression:
        left = self.value()
        operator = self.take("==", "!=", "<", "<=", ">", ">=", "in", "not")
        if operator is None:
            return left
        if operator == "not":
            self.expect("in")
            operator = "not in"
        right = self.value()
        return lambda context: compare(operator, left(context), right(context))

    def value(self) -> Expression:
        atom = self.atom()
        accessors: list[Accessor] = []
        while mark := self.take(".", "["):
            accessors.append(self.member() if mark == "." else self.subscript())

        def evaluate(context: Mapping[str, Any]) -> Any:
            value = atom(context)
            for accessor in accessors:
                value = accessor(value, context)
            return value

        return evaluate if accessors else atom

    def member(self) -> Accessor:
        kind, name = self.tokens[-1]
        if kind != "name" and name not in _KEYWORDS:
            raise self.unexpected("a name after '.'")
        _safe(self.tokens.pop()[1])
        if not self.take("("):
            return _item(name)
        if name not in METHODS:
            raise StepError(f"Unsafe expression: unknown method '{name}'; there are {', '.join(METHODS)}")
        arguments = self.items(self.value, ")")
        return lambda value, context: call_method(name, value, [argument(context) for argument in arguments])

    def subscript(self) -> Accessor:
        kind, token = self.tokens[-1]
        if kind != "string" and not (kind == "number" and token.isdigit()):
            raise self.unexpected("a quoted key or a whole number from 0")
        self.tokens.pop()
        self.expect("]")
        return _item(_safe(unquote(token)) if kind == "string" else int(_number(token)))

    def nested(self, closer: str, change: int) -> None:
        self.depth[closer] += change
        if self.depth[closer] > MAX_NESTING:
            kind = "parentheses" if closer == ")" else "lists"
            raise StepError(f"Parse error: more than {MAX_NESTING} nested {kind}")

    def items(self, item: Callable[[], Expression], closer: str) -> list[Expression]:
        self.nested(closer, 1)
        found = []
        while not self.take(closer):
            found.append(item())
            if not self.take(","):
                self.expect(closer)
                break
        self.nested(closer, -1)
        return found

    def group(self) -> Expression:
        """After its opening parenthesis."""
        self.nested(")", 1)
        inner = self.either()
        self.expect(")")
        self.nested(")", -1)
        return inner

    def atom(self) -> Expression:
        if self.take("("):
            return self.group()
        if self.take("["):
            members = self.items(self.atom, "]")
            return lambda context: [member(context) for member in members]
        kind, token = self.tokens[-1]
        if kind not in ("string", "number", "name"):
            raise self.unexpected("a value")
        self.tokens.pop()
        if kind != "name" or token in _CONSTANTS:
            constant = unquote(token) if kind == "string" else _number(token) if kind == "number" else _CONSTANTS[token]
            return lambda _context: constant
        _safe(token)
        if not self.take("("):
            return lambda context: context.get(token)
        if token not in FUNCTIONS:
            raise StepError(f"Parse error: unknown function '{token}'; there are {', '.join(FUNCTIONS)}")
        arguments = self.items(self.value, ")")
        return lambda context: FUNCTIONS[token]([argument(context) for argument in arguments])
