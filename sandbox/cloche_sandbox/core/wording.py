"""Parts of messages."""

from collections.abc import Sequence

MAX_NAMED = 5


def name_some(names: Sequence[str]) -> str:
    """The first few names on one line, and how many more there are."""
    named = ", ".join(name.replace("\n", "\\n") for name in names[:MAX_NAMED])
    if len(names) > MAX_NAMED:
        return f"{named} and {len(names) - MAX_NAMED} more"
    return named
