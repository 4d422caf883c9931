"""Finds the known name that an unknown one is likely a misspelling of."""

from collections.abc import Collection, Iterable

_MAX_CANDIDATES = 1000  # comparing names is slow


def nearest(name: str, known: Iterable[str], cutoff: float) -> str | None:
    """Returns the known name most like this one, in any case. `cutoff` is the least likeness, from 0 to 1."""
    from difflib import get_close_matches  # a recipe without mistakes never needs it

    by_lower_case = {other.lower(): other for other in known}
    close = get_close_matches(name[:80].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[close[0]] if close else None


def suggestion(name: str, known: Collection[str], cutoff: float = 0.75) -> str:
    """Returns the end of a warning that offers the nearest name. It is empty if none is near."""
    if len(known) >= _MAX_CANDIDATES:
        return ""
    close = nearest(name, sorted(known), cutoff)
    return f"; did you mean '{close}'?" if close else ""
