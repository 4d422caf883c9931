"""Defines `cloche mode list` and `cloche mode run`."""

import os
import sys

import click

from cloche_cli.commands.common import caller
from cloche_cli.commands.completion import mode_names
from cloche_cli.commands.policy_flags import policy_options
from cloche_cli.display import output, progress
from cloche_sandbox.api import ClocheError, Policy, modes

# -E and -P keep the working directory off the import path, as -I does, and still find a `pip install --user`.
MCP_COMMAND = [sys.executable, "-EP", "-c", "from cloche_cli.main import main; main()", "mcp"]


@click.group()
def mode() -> None:
    """List modes, or start your agent in one."""


@mode.command("list")
@output.format_option
def list_command(output_format: str) -> None:
    """List the built-in modes and your own."""
    listed = modes.list_modes(caller())
    output.emit(listed, output_format, lambda: _table(listed))


def _table(listed: list[modes.ListedMode]) -> list[str]:
    rows = [("NAME", "SOURCE", "DESCRIPTION")]
    for each in listed:
        description = f"does not parse: {each['error']}" if "error" in each else each["description"]
        rows.append((each["name"], each["source"], description))
    return output.columns(rows)


@mode.command("run")
@click.argument("choice", metavar="MODE", shell_complete=mode_names)
@click.argument("prompt", required=False)
@policy_options
def run_command(choice: str, prompt: str | None, policy: Policy) -> None:
    """Start your own agent on this machine in MODE, with the recipe tools attached.

    With no PROMPT it is interactive, or reads the prompt from a pipe. The flags set the policy of its recipe runs.
    """
    chosen = modes.load_mode(choice, caller())
    if prompt is None and not os.isatty(0):
        prompt = os.fsdecode(sys.stdin.buffer.read()) if sys.stdin else ""
    if prompt is not None and not prompt.strip():
        raise ClocheError("The prompt is empty. Give PROMPT, pipe it in, or start from a terminal.")

    def refused(reason: str) -> None:
        if prompt is not None:  # an interactive agent shows it, and owns the screen
            output.warn(output.one_line(reason))

    confirm = progress.PlainView(verbose=False).confirm
    ended = modes.run_agent(chosen, policy, caller(), prompt, MCP_COMMAND, confirm, refused)
    if ended.answer:
        output.show([ended.answer])
    if ended.error:
        output.warn(f"Error: {ended.error}")
    sys.exit(ended.status)
