"""`cloche runs resume`, `approve` and `shell`."""

import os
import sys

import click

from cloche_cli.commands.common import caller, run_argument
from cloche_cli.commands.following import follow, verbose_option, view_for_stderr
from cloche_cli.commands.policy_flags import choice_options
from cloche_cli.display import output, result_table
from cloche_cli.display.lines import Lines
from cloche_sandbox.api import Stop, events, policies, records, running
from cloche_sandbox.api.values import parse_pairs

_secret_option = click.option(
    "-c", "--context", "pairs", multiple=True, metavar="KEY=VALUE", help="Give again a context value that is a secret."
)


@click.command()
@run_argument
@_secret_option
@choice_options
@output.format_option
@verbose_option
def resume(
    run: str | None, pairs: tuple[str, ...], policy_choice: policies.Choice, output_format: str, verbose: bool
) -> None:
    """Go on from the first step that did not finish. Flags add to the run's policy."""
    secret_context = parse_pairs(pairs)
    follow(
        lambda controls: running.resume_run(run, secret_context, policy_choice, caller(), controls),
        lambda result: result_table.show(result, output_format),
        view_for_stderr(verbose=verbose),
    )


@click.command()
@run_argument
@_secret_option
@choice_options
def shell(run: str | None, pairs: tuple[str, ...], policy_choice: policies.Choice) -> None:
    """Open a shell where the run stopped, with that step's files and environment."""
    view = _ShellView()
    controls = events.Controls(view.show, None, Stop())
    code = running.open_shell(run, parse_pairs(pairs), policy_choice, caller(), controls)
    view.flush()
    sys.exit(code)


@click.command()
@run_argument
@click.option("-m", "--message", default="", help="Later steps get it as {{_approval_message}}.")
@click.option("--deny", is_flag=True, help="End the run instead.")
def approve(run: str | None, message: str, deny: bool) -> None:
    """Approve the stage that a run is waiting at. `resume` then goes on."""
    decided = records.decide(run, message, caller(), deny=deny)
    stage = output.one_line(decided.stage)
    if deny:
        output.show([f"Denied '{stage}'."])
    else:
        output.show([f"Approved '{stage}'. To go on: cloche runs resume {decided.short_id}"])


class _ShellView:
    """Shows what the shell prints and the run's warnings, and nothing of the steps that are replayed."""

    def __init__(self) -> None:
        self._is_interactive = os.isatty(0) and os.isatty(1)
        self._lines = {"stdout": Lines(), "stderr": Lines()}

    def show(self, event: events.RunEvent) -> None:
        if isinstance(event, events.ShellOpened) or (
            isinstance(event, events.Notice) and event.text.startswith("Warning")
        ):
            output.warn(output.one_line(event.text))
        elif isinstance(event, events.Output) and self._is_interactive:
            output.write(sys.stdout.buffer, [event.data])  # a terminal needs its escape sequences
        elif isinstance(event, events.Output):
            self._write(event.stream, self._lines[event.stream].feed(event.data))

    def flush(self) -> None:
        for stream, lines in self._lines.items():
            self._write(stream, lines.rest())

    def _write(self, stream: str, lines: list[str]) -> None:
        output.write(sys.stdout if stream == "stdout" else sys.stderr, (output.sanitise(line) + "\n" for line in lines))
