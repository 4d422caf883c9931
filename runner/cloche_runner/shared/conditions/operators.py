"""Says what the operators, functions and methods of conditions mean."""

from __future__ import annotations

from operator import ge, gt, le, lt

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import number, text_form, to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Function = Callable[[list[object]], object]  # takes the arguments

MAX_TEXT = 100_000_000
ORDERINGS = {"<": lt, "<=": le, ">": gt, ">=": ge}


def compare(operator: str, left: object, right: object) -> bool:
    """Applies `==`, `!=`, `in`, `not in` or one of the orderings."""
    match operator:
        case "==":
            return equal(left, right)
        case "!=":
            return not equal(left, right)
        case "in":
            return _is_in(left, right)
        case "not in":
            return not _is_in(left, right)
    return _is_ordered(operator, left, right)


def equal(left: object, right: object) -> bool:
    """Tells whether two values are equal. Text equals the number or the truth value that it spells."""
    for one, other in ((left, right), (right, left)):
        if isinstance(one, str) and isinstance(other, bool):
            return one in (str(other), text_form(other))
        if isinstance(one, str) and _is_number(other):
            return number(one.strip()) == other
    return _is_same(left, right)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_same(left: object, right: object) -> bool:
    """Compares as Python does, except that no number is true or false."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_is_same, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_is_same(left[key], right[key]) for key in left)
    return isinstance(left, bool) == isinstance(right, bool) and left == right


def _is_in(item: object, whole: object) -> bool:
    if isinstance(whole, list) and isinstance(item, str):
        as_number = number(item.strip())  # once, since both the text and the list may be huge
        return any(as_number == member if _is_number(member) else equal(item, member) for member in whole)
    if isinstance(whole, list):
        return any(equal(item, member) for member in whole)
    if whole is None or isinstance(whole, dict):
        return False
    part = item if isinstance(item, str) else to_json(item)
    return part in text_form(whole)


def _is_ordered(operator: str, left: object, right: object) -> bool:
    """Compares the two as values of one ordered type. If they have none, every ordering is false."""
    ordering = ORDERINGS[operator]
    if not isinstance(left, str | int | float) or not isinstance(right, str | int | float):
        return False
    if isinstance(left, str) == isinstance(right, str):
        return bool(ordering(left, right))
    if isinstance(left, bool) or isinstance(right, bool):
        return bool(ordering(text_form(left), text_form(right)))
    left_number = _as_number(left)
    right_number = _as_number(right)
    if left_number is None or right_number is None:
        return False
    return bool(ordering(left_number, right_number))


def _as_number(value: str | int | float) -> int | float | None:
    return number(value.strip()) if isinstance(value, str) else value


def _convert(to: type[int] | type[float], value: object) -> int | float:
    if isinstance(value, str):
        parsed = number(value.strip())
        if parsed is None or (to is int and not isinstance(parsed, int)):
            raise StepError(f"Parse error: {to.__name__}() cannot read {value[:40]!r}")
        value = parsed
    if not isinstance(value, int | float):
        return to(0)
    try:
        return to(value)
    except (OverflowError, ValueError):
        raise StepError(f"Parse error: the number is out of range for {to.__name__}()") from None


def _length(value: object) -> int:
    return len(value) if isinstance(value, str | list | dict) else 0


def _extreme(name: str, operator: str, arguments: list[object]) -> object:
    if len(arguments) < 2:
        raise StepError(f"Parse error: {name}() needs at least two arguments")
    best, *others = arguments
    for candidate in others:
        if compare(operator, candidate, best):
            best = candidate
    return best


def _argument(arguments: list[object], index: int) -> object:
    """A missing argument is None."""
    return arguments[index] if index < len(arguments) else None


def _text_argument(arguments: list[object], index: int) -> str | None:
    """An argument that is not text counts as missing."""
    argument = _argument(arguments, index)
    return argument if isinstance(argument, str) else None


def _unary(function: Callable[[object], object]) -> Function:
    return lambda arguments: function(_argument(arguments, 0))


FUNCTIONS: dict[str, Function] = {
    "int": _unary(lambda value: _convert(int, value)),
    "float": _unary(lambda value: _convert(float, value)),
    "str": _unary(text_form),
    "bool": _unary(bool),
    "len": _unary(_length),
    "min": lambda arguments: _extreme("min", "<", arguments),
    "max": lambda arguments: _extreme("max", ">", arguments),
}
METHODS = (
    *("strip", "lstrip", "rstrip", "lower", "upper", "title"),
    *("startswith", "endswith", "replace", "count", "find", "split", "join"),
)


def call_method(name: str, value: object, arguments: list[object]) -> object:
    """Calls one of `METHODS` on a value's text."""
    if isinstance(value, list | dict):
        raise StepError(f"Unsafe expression: .{name}() needs text, not a list or map")
    text = text_form(value)
    first = _text_argument(arguments, 0)
    match name:
        case "lower" | "upper":
            return getattr(text, name)()
        case "strip" | "lstrip" | "rstrip":
            return getattr(text, name)(first)
        case "title":
            return " ".join(word[:1].upper() + word[1:].lower() for word in text.split())
        case "split":
            return text.split(first or None)
        case "replace":
            return _replace(text, first or "", _text_argument(arguments, 1) or "")
        case "join":
            return _join(text, _argument(arguments, 0))
    return getattr(text, name)(first or "")  # startswith, endswith, count or find


def _replace(text: str, old: str, new: str) -> str:
    _check_size(len(text) + text.count(old) * len(new))
    return text.replace(old, new)


def _join(separator: str, items: object) -> str:
    if not isinstance(items, list):
        return ""
    _check_size(len(separator) * len(items))
    return separator.join(item for item in items if isinstance(item, str))


def _check_size(size: int) -> None:
    if size > MAX_TEXT:
        raise StepError(f"Unsafe expression: it would build more than {MAX_TEXT} characters of text")
