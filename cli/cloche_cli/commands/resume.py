"""`cloche runs resume`, `approve` and `shell`."""

import os
import sys

import click

from cloche_cli.commands.policy_flags import flag_options
from cloche_cli.commands.recipe_run import follow, verbose_option
from cloche_cli.commands.runs import find, run_argument
from cloche_cli.display import output, progress, result_table
from cloche_policy.layers import Layer, settle
from cloche_policy.model import Policy, to_data
from cloche_recipe.context import parse_pairs
from cloche_sandbox import api
from cloche_sandbox.core.caller import Caller, Event
from cloche_sandbox.records.store import Record
from cloche_sandbox.run import resumption


def _policy(record: Record, choice: str | None, flags: list[Layer]) -> Policy:
    """The run's own, unless another is named; flags add to either."""
    own = None if choice else Layer("the run", to_data(resumption.saved_policy(record)))
    return settle(choice, flags, os.environ, own).policy


secret_option = click.option(
    "-c", "--context", "pairs", multiple=True, metavar="KEY=VALUE", help="Give again a context value that is a secret."
)


@click.command()
@run_argument
@secret_option
@flag_options
@output.format_option
@verbose_option
def resume(
    run: str | None,
    pairs: tuple[str, ...],
    policy_choice: str | None,
    flags: list[Layer],
    output_format: str,
    verbose: bool,
) -> None:
    """Go on from the first step that did not finish. Flags add to the run's policy."""
    record, context = find(run), parse_pairs(pairs)
    policy, view = _policy(record, policy_choice, flags), progress.for_stderr(verbose=verbose)
    follow(
        lambda stop: api.resume(
            record.id, context=context, policy=policy, on_event=view, confirm=view.confirm, stop=stop
        ),
        lambda result: result_table.show(result, output_format),
        view,
    )


@click.command()
@run_argument
@secret_option
@flag_options
def shell(run: str | None, pairs: tuple[str, ...], policy_choice: str | None, flags: list[Layer]) -> None:
    """Open a shell where the run stopped, with that step's files and environment."""
    from cloche_sandbox.run.shell import open_shell

    interactive = os.isatty(0) and os.isatty(1)
    lines = {stream: progress.Lines() for stream in ("stdout", "stderr")}

    def show(stream: str, texts: list[str]) -> None:
        output.write(getattr(sys, stream), (output.sanitise(text) + "\n" for text in texts))

    def listener(event: Event) -> None:
        if event["type"] == "shell" or (event["type"] == "notice" and event["text"].startswith("Warning")):
            output.warn(output.one_line(event["text"]))
        elif event["type"] == "output" and interactive:
            output.write(sys.stdout.buffer, [event["data"]])  # a terminal needs its escape sequences
        elif event["type"] == "output":
            show(event["stream"], lines[event["stream"]].feed(event["data"]))

    with find(run) as record:
        policy = _policy(record, policy_choice, flags)
        code = open_shell(record, policy, Caller.here(listener, None, None), parse_pairs(pairs))
    for stream, pending in lines.items():
        show(stream, pending.rest())
    sys.exit(code)


@click.command()
@run_argument
@click.option("-m", "--message", default="", help="Later steps get it as {{_approval_message}}.")
@click.option("--deny", is_flag=True, help="End the run instead.")
def approve(run: str | None, message: str, deny: bool) -> None:
    """Approve the stage that a run is waiting at. `resume` then goes on."""
    stage = output.one_line(api.approve(run_id := find(run).id, message, deny=deny))
    output.show([f"Denied '{stage}'." if deny else f"Approved '{stage}'. To go on: cloche runs resume {run_id[:8]}"])
