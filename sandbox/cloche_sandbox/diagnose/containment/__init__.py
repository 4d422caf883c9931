"""The suite that every engine must pass, which `doctor --containment` runs on the operator's.

`guards` runs a hostile recipe, `sandboxes` starts sandboxes through the `Engine` protocol, and `runs` has real runs
change files and be stopped. None of them knows which engine it has.
"""

from collections.abc import Iterator

from cloche_policy.model import Policy
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.diagnose.containment import guards, runs, sandboxes
from cloche_sandbox.engines.base import Check
from cloche_sandbox.engines.choice import OpenEngine, open_engine


def checks(policy: Policy, caller: Caller, engine: OpenEngine = open_engine) -> Iterator[Check]:
    """Yields every check. Raises ClocheError if no run starts at all; a later error ends only its own part."""
    yield from guards.checks(policy, caller, engine)
    for name, part in (("sandboxes can be tried", sandboxes.checks), ("runs can be tried", runs.checks)):
        try:
            yield from part(policy, caller, engine)
        except ClocheError as error:
            yield Check(name, "problem", str(error))
