"""Parses a condition in amplihack's dialect, by recursive descent, into a function of the context."""

from __future__ import annotations

import re

from cloche_runner.shared.conditions.operators import FUNCTIONS, METHODS, ORDERINGS, call_method, compare
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    Expression = Callable[[Mapping[str, object]], object]  # takes the context
    Accessor = Callable[[object, Mapping[str, object]], object]  # takes the value to its left, and the context

MAX_BYTES = 8192
MAX_NESTING = 32
_END = ""  # the mark after the last token
_KEYWORDS = ("and", "or", "not", "in")
_CONSTANTS = {"true": True, "True": True, "false": False, "False": False}
_ESCAPED_CHARACTER = r"(?s)\\(.)"
_ADVICE = {
    "=": "use == to compare",
    "!": "use 'not'",
    "{": "write the name without {{ }}",
    "'": "the string is not closed",
    '"': "the string is not closed",
}


def holds(text: str, context: Mapping[str, object]) -> bool:
    """Tells whether a condition is true. Raises StepError if it cannot be evaluated."""
    expression = Parser.parse(text)
    return bool(expression(context))


def unquote(literal: str) -> str:
    """Returns the text of a string literal."""
    return re.sub(_ESCAPED_CHARACTER, r"\1", literal[1:-1])


class Token:
    """A token's kind is the name of the group that matched it. Keywords and punctuation are both a `mark`."""

    def __init__(self, kind: str, text: str) -> None:
        self.kind = kind
        self.text = text


class Parser:
    """Has a method for each rule of the grammar, from the loosest binding to the tightest."""

    TOKEN = r"""(?xs)\s*(?:
        (?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
      | (?P<number>-?[0-9]+(?:\.[0-9]+)?(?![A-Za-z0-9_]))
      | (?P<name>[A-Za-z_](?:[A-Za-z0-9_]|-(?=[A-Za-z]))*)  # it may have a hyphen, before a letter
      | (?P<mark>==|!=|<=|>=|&&|\|\||[<>()\[\],.])
      | (?P<other>\S))"""

    @classmethod
    def parse(cls, text: str) -> Expression:
        """Returns the function that evaluates a condition. Raises StepError for one that is not well formed."""
        if len(text.encode(errors="replace")) > MAX_BYTES:
            raise StepError(f"Parse error: the condition is longer than {MAX_BYTES} bytes")
        parser = cls(text)
        expression = parser._disjunction()
        parser._expect(_END)
        return expression

    def __init__(self, text: str) -> None:
        self._tokens = []
        for match in re.finditer(self.TOKEN, text.rstrip()):
            kind = str(match.lastgroup)
            word = match[kind]
            self._tokens.append(Token("mark" if word in _KEYWORDS else kind, word))
        self._tokens.append(Token("mark", _END))
        self._tokens.reverse()  # so that the next one is popped off the end
        self._open_brackets = {")": 0, "]": 0}  # by the mark that closes them

    def _peek(self) -> Token:
        return self._tokens[-1]

    def _advance(self) -> None:
        self._tokens.pop()

    def _take(self, *marks: str) -> str | None:
        """Consumes the next token and returns its text, if it is one of these marks."""
        token = self._tokens[-1]
        if token.kind != "mark" or token.text not in marks:
            return None
        self._advance()
        return token.text

    def _expect(self, mark: str) -> None:
        if self._take(mark) is None:
            raise self._unexpected(_describe(mark))

    def _unexpected(self, wanted: str) -> StepError:
        found = self._peek().text
        message = f"Parse error: expected {wanted}, found {_describe(found)}"
        if found in _ADVICE:
            message += f"; {_ADVICE[found]}"
        return StepError(message)

    def _open(self, closer: str) -> None:
        self._open_brackets[closer] += 1
        if self._open_brackets[closer] > MAX_NESTING:
            kind = "parentheses" if closer == ")" else "lists"
            raise StepError(f"Parse error: more than {MAX_NESTING} nested {kind}")

    def _close(self, closer: str) -> None:
        self._open_brackets[closer] -= 1

    def _disjunction(self) -> Expression:
        parts = [self._conjunction()]
        while self._take("or", "||"):
            parts.append(self._conjunction())
        if len(parts) == 1:
            return parts[0]
        return lambda context: any(part(context) for part in parts)

    def _conjunction(self) -> Expression:
        parts = [self._negation()]
        while self._take("and", "&&"):
            parts.append(self._negation())
        if len(parts) == 1:
            return parts[0]
        return lambda context: all(part(context) for part in parts)

    def _negation(self) -> Expression:
        count = 0
        while self._take("not"):
            count += 1
        operand = self._comparison()
        if count == 0:
            return operand
        if count % 2 == 0:
            return lambda context: bool(operand(context))
        return lambda context: not operand(context)

    def _comparison(self) -> Expression:
        left = self._value()
        operator = self._take("==", "!=", *ORDERINGS, "in", "not")
        if operator is None:
            return left
        if operator == "not":
            self._expect("in")
            operator = "not in"
        right = self._value()
        return lambda context: compare(operator, left(context), right(context))

    def _value(self) -> Expression:
        """Reads an atom, and the members and subscripts that follow it."""
        atom = self._atom()
        accessors: list[Accessor] = []
        while mark := self._take(".", "["):
            accessors.append(self._member() if mark == "." else self._subscript())
        if not accessors:
            return atom

        def evaluate(context: Mapping[str, object]) -> object:
            value = atom(context)
            for accessor in accessors:
                value = accessor(value, context)
            return value

        return evaluate

    def _member(self) -> Accessor:
        """Reads a key or a method call, after its dot."""
        token = self._peek()
        if token.kind != "name" and token.text not in _KEYWORDS:
            raise self._unexpected("a name after '.'")
        self._advance()
        name = _safe(token.text)
        if not self._take("("):
            return _by_key(name)
        if name not in METHODS:
            raise StepError(f"Unsafe expression: unknown method '{name}'; there are {', '.join(METHODS)}")
        arguments = self._items(self._value, ")")
        return lambda value, context: call_method(name, value, [argument(context) for argument in arguments])

    def _subscript(self) -> Accessor:
        """Reads a key or an index, after its opening bracket."""
        token = self._peek()
        is_index = token.kind == "number" and token.text.isdigit()
        if token.kind != "string" and not is_index:
            raise self._unexpected("a quoted key or a whole number from 0")
        self._advance()
        self._expect("]")
        if is_index:
            return _by_index(int(_number(token.text)))
        return _by_key(_safe(unquote(token.text)))

    def _items(self, read_item: Callable[[], Expression], closer: str) -> list[Expression]:
        """Reads arguments or a list's members, after their opening bracket."""
        self._open(closer)
        items = []
        while not self._take(closer):
            items.append(read_item())
            if not self._take(","):
                self._expect(closer)
                break
        self._close(closer)
        return items

    def _group(self) -> Expression:
        """Reads a condition in parentheses, after the opening one."""
        self._open(")")
        inner = self._disjunction()
        self._expect(")")
        self._close(")")
        return inner

    def _atom(self) -> Expression:
        if self._take("("):
            return self._group()
        if self._take("["):
            members = self._items(self._atom, "]")
            return lambda context: [member(context) for member in members]
        token = self._peek()
        if token.kind not in ("string", "number", "name"):
            raise self._unexpected("a value")
        self._advance()
        if token.kind == "string":
            return _constant(unquote(token.text))
        if token.kind == "number":
            return _constant(_number(token.text))
        if token.text in _CONSTANTS:
            return _constant(_CONSTANTS[token.text])
        return self._variable_or_call(_safe(token.text))

    def _variable_or_call(self, name: str) -> Expression:
        if not self._take("("):
            return lambda context: context.get(name)
        if name not in FUNCTIONS:
            raise StepError(f"Parse error: unknown function '{name}'; there are {', '.join(FUNCTIONS)}")
        arguments = self._items(self._value, ")")
        return lambda context: FUNCTIONS[name]([argument(context) for argument in arguments])


def _describe(text: str) -> str:
    return "the end" if text == _END else repr(text[:40])


def _safe(name: str) -> str:
    if "__" in name:
        raise StepError(f"Unsafe expression: '__' is not allowed in {name!r}")
    return name


def _number(text: str) -> int | float:
    value = number(text)
    if value is None:
        raise StepError(f"Parse error: the number {text[:20]}... is too long")
    return value


def _constant(value: object) -> Expression:
    return lambda _context: value


def _by_key(key: str) -> Accessor:
    return lambda value, _context: value.get(key) if isinstance(value, dict) else None


def _by_index(index: int) -> Accessor:
    return lambda value, _context: value[index] if isinstance(value, list) and index < len(value) else None
