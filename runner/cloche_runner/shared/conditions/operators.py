"""What the operators, functions and methods of conditions mean."""

from __future__ import annotations

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.values import number, text_form, to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_TEXT = 100_000_000


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _comparable(left: Any, right: Any) -> tuple[Any, Any] | None:
    """The two as values of one ordered type, if they have one."""
    if not isinstance(left, str | int | float) or not isinstance(right, str | int | float):
        return None
    if isinstance(left, str) == isinstance(right, str):
        return left, right
    if isinstance(left, bool) or isinstance(right, bool):
        return text_form(left), text_form(right)
    left, right = (number(side.strip()) if isinstance(side, str) else side for side in (left, right))
    return None if left is None or right is None else (left, right)


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(left[key], right[key]) for key in left)
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def equal(left: Any, right: Any) -> bool:
    for one, other in ((left, right), (right, left)):
        if isinstance(one, str) and isinstance(other, bool):
            return one in (str(other), text_form(other))
        if isinstance(one, str) and _is_number(other):
            return bool(number(one.strip()) == other)
    return _same(left, right)


def _contains(item: Any, whole: Any) -> bool:
    if isinstance(whole, list) and isinstance(item, str):
        as_number = number(item.strip())  # once, since both the text and the list may be huge
        return any(as_number == member if _is_number(member) else equal(item, member) for member in whole)
    if isinstance(whole, list):
        return any(equal(item, member) for member in whole)
    if whole is None or isinstance(whole, dict):
        return False
    return (item if isinstance(item, str) else to_json(item)) in text_form(whole)


def compare(operator: str, left: Any, right: Any) -> bool:
    if operator in ("==", "!="):
        return equal(left, right) == (operator == "==")
    if operator in ("in", "not in"):
        return _contains(left, right) == (operator == "in")
    if (pair := _comparable(left, right)) is None:
        return False
    left, right = pair
    return bool({"<": left < right, "<=": left <= right, ">": left > right, ">=": left >= right}[operator])


def _convert(to: type[int] | type[float], value: Any) -> int | float:
    if isinstance(value, str):
        parsed = number(value.strip())
        if parsed is None or (to is int and not isinstance(parsed, int)):
            raise StepError(f"Parse error: {to.__name__}() cannot read {value[:40]!r}")
        value = parsed
    try:
        return to(value) if isinstance(value, int | float) else to(0)
    except (OverflowError, ValueError):
        raise StepError(f"Parse error: the number is out of range for {to.__name__}()") from None


def _extreme(name: str, operator: str, arguments: list[Any]) -> Any:
    if len(arguments) < 2:
        raise StepError(f"Parse error: {name}() needs at least two arguments")
    best = arguments[0]
    for candidate in arguments[1:]:
        if compare(operator, candidate, best):
            best = candidate
    return best


def _unary(function: Callable[[Any], Any]) -> Callable[[list[Any]], Any]:
    return lambda arguments: function(arguments[0] if arguments else None)


FUNCTIONS: dict[str, Callable[[list[Any]], Any]] = {
    "int": _unary(lambda value: _convert(int, value)),
    "float": _unary(lambda value: _convert(float, value)),
    "str": _unary(text_form),
    "bool": _unary(bool),
    "len": _unary(lambda value: len(value) if isinstance(value, str | list | dict) else 0),
    "min": lambda arguments: _extreme("min", "<", arguments),
    "max": lambda arguments: _extreme("max", ">", arguments),
}
METHODS = (
    *("strip", "lstrip", "rstrip", "lower", "upper", "title"),
    *("startswith", "endswith", "replace", "count", "find", "split", "join"),
)


def call_method(name: str, value: Any, arguments: list[Any]) -> Any:
    if isinstance(value, list | dict):
        raise StepError(f"Unsafe expression: .{name}() needs text, not a list or map")
    text = text_form(value)
    first, second = (argument if isinstance(argument, str) else None for argument in [*arguments, None, None][:2])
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
            _bound(len(text) + text.count(first or "") * len(second or ""))
            return text.replace(first or "", second or "")
        case "join":
            items = arguments[0] if arguments and isinstance(arguments[0], list) else []
            _bound(len(text) * len(items))
            return text.join(item for item in items if isinstance(item, str))
    return getattr(text, name)(first or "")


def _bound(size: int) -> None:
    if size > MAX_TEXT:
        raise StepError(f"Unsafe expression: it would build more than {MAX_TEXT} characters of text")
