"""`cloche doctor`."""

import sys

import click

from cloche_cli.commands.common import caller
from cloche_cli.commands.policy_flags import policy_options
from cloche_cli.display import output
from cloche_sandbox.api import Policy, machine

_MARKS = {"ok": "✓", "warning": "!", "problem": "✗"}


@click.command()
@click.option("--containment", is_flag=True, help="Try the guards on your engine, against canaries that it sets up.")
@policy_options
@output.format_option
def doctor(containment: bool, policy: Policy, output_format: str) -> None:
    """Check the engine, images and agent CLIs. Exits 1 if there is a problem."""
    check = machine.check_containment if containment else machine.check_machine
    checks = check(policy, caller())
    rows = [(_MARKS[each.state], each.name, each.detail) for each in checks]
    output.emit([each._asdict() for each in checks], output_format, lambda: output.columns(rows))
    if any(each.state == "problem" for each in checks):
        sys.exit(1)
