"""How the suite words a result."""

from cloche_sandbox.engines.base import Check


def verdict(promise: str, holds: bool) -> Check:
    """The check for a promise that has been tried."""
    if holds:
        return Check(promise, "ok", "holds")
    return Check(promise, "problem", "DID NOT HOLD. Run no stranger's recipe on this engine")
