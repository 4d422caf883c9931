"""Tells what a recipe needs, beside what a policy grants."""

from collections.abc import Mapping
from typing import Any

from cloche_policy.model import Policy
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.diagnose.needs import forecast
from cloche_sandbox.run.request import Request


def plan(recipe: str, context: Mapping[str, str], working_dir: str, policy: Policy, caller: Caller) -> dict[str, Any]:
    """What `cloche recipe plan -f json` prints. Nothing is run."""
    return forecast(Request(recipe, context, working_dir), policy, caller)
