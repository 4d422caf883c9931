"""`cloche doctor`."""

import os
import sys

import click

from cloche_cli.commands.policy_flags import policy_options
from cloche_cli.display import output
from cloche_policy.layers import Settled

_MARKS = {"ok": "✓", "warning": "!", "problem": "✗"}


@click.command()
@click.option("--containment", is_flag=True, help="Try the guards on your engine, against canaries that it sets up.")
@policy_options
@output.format_option
def doctor(containment: bool, settled: Settled, output_format: str) -> None:
    """Check the engine, images and agent CLIs. Exits 1 if there is a problem."""
    from cloche_sandbox.diagnose import containment as guards
    from cloche_sandbox.diagnose import doctor as machine

    checks = list((guards.checks if containment else machine.checks)(settled.policy, os.environ))
    rows = [(_MARKS[check.state], check.name, check.detail) for check in checks]
    output.emit([check._asdict() for check in checks], output_format, lambda: output.columns(rows))
    sys.exit(any(check.state == "problem" for check in checks))
