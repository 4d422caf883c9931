"""`cloche recipe plan`."""

from collections.abc import Iterator
from typing import Any

import click

from cloche_cli.commands.common import caller, recipe_argument
from cloche_cli.commands.policy_flags import policy_options
from cloche_cli.display.output import columns, emit, format_option, one_line, warn
from cloche_sandbox.api import Policy, planning
from cloche_sandbox.api.values import parse_pairs

_GRANTED = {True: "granted", False: "not granted", None: "cannot tell"}
_RETRY = {"transient": "if transient", "never": "never"}


@click.command("plan")
@recipe_argument
@click.option("-c", "--context", "pairs", multiple=True, metavar="KEY=VALUE", help="Set a context value.")
@click.option("-w", "--working-dir", default=".", metavar="DIR", help="Where steps would run.")
@policy_options
@format_option
def plan_command(recipe: str, pairs: tuple[str, ...], working_dir: str, policy: Policy, output_format: str) -> None:
    """Show what RECIPE appears to need, beside what the policy grants. Runs nothing."""
    plan = planning.plan(recipe, parse_pairs(pairs), working_dir, policy, caller())
    for warning in plan["warnings"]:
        warn(f"Warning: {one_line(warning.removeprefix('Warning: '))}")
    emit(plan, output_format, lambda: _lines(plan))


def _lines(plan: dict[str, Any]) -> Iterator[str]:
    yield f"Recipe: {one_line(plan['recipe'])}"
    yield from ("", "Steps:")
    rows = [
        (
            f"{s['recipe']}/{s['id']}",
            s["type"],
            f"{s['timeout']}s" if s["timeout"] else "none",
            _RETRY[s["retry"]],
            s["reason"],
        )
        for s in plan["steps"]
    ]
    yield from (f"  {line}" for line in columns([("STEP", "TYPE", "TIMEOUT", "RETRY", "REASON"), *rows]))
    lacking = False
    for section in ("hosts", "credentials", "programs", "agents"):
        yield from ("", f"{section.title()}:" if plan[section] else f"{section.title()}: none")
        items = [
            (item["name"], _GRANTED[item["granted"]], _users(item["steps"]), item["note"]) for item in plan[section]
        ]
        yield from (f"  {line}" for line in columns(items))
        lacking |= not all(item["granted"] for item in plan[section])
    yield ""
    if plan["flags"]:
        yield f"To grant the rest: {one_line(plan['flags'])}"
    else:
        yield "No flag is known to grant the rest." if lacking else "The policy grants all of this."
    yield plan["advice"]


def _users(steps: list[str]) -> str:
    return steps[0] + (f" and {len(steps) - 1} more" if steps[1:] else "")
