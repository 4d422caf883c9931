"""Times as records and logs spell them."""

import time


def timestamp(moment: float | None = None, *, seconds_only: bool = False) -> str:
    """A moment in UTC, by default now. Two of them sort as text in the order of time."""
    if moment is None:
        moment = time.time()
    fraction = "" if seconds_only else f".{int(moment % 1 * 1e6):06d}"
    return time.strftime(f"%Y-%m-%dT%H:%M:%S{fraction}Z", time.gmtime(moment))
