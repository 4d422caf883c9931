"""`cloche recipe run`."""

import signal
import sys
from collections.abc import Callable
from contextlib import closing
from typing import NoReturn

import click

from cloche_cli.commands.completion import recipe_argument
from cloche_cli.commands.policy_flags import policy_options
from cloche_cli.display import output, progress, result_table
from cloche_policy.layers import Settled
from cloche_recipe.context import parse_pairs
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox import api
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.records.results import Result

verbose_option = click.option("-v", "--verbose", is_flag=True, help="Show each step's output as it comes.")


def tags(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(tag.strip() for value in values for tag in value.split(",") if tag.strip())


def follow(start: Callable[[Stop], Result], show: Callable[[Result], None], view: progress.Plain) -> NoReturn:
    """Show a run's progress and result, stop it on a signal, and exit as it did."""
    stop = Stop()
    signals: list[int] = []

    def on_signal(number: int, _frame: object) -> None:
        # `timeout` and CI runners signal both the process and its group; only a person's second Ctrl-C insists.
        if not signals or number == signal.SIGINT == signals[0]:
            stop.request(f"the run was interrupted by {signal.Signals(number).name}")
        signals.append(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, on_signal)
    with closing(view):
        result = start(stop)
    show(result)
    sys.exit(_exit_status(result, signals))


def _exit_status(result: Result, signals: list[int]) -> int:
    """0 if, and only if, the result says that the run succeeded."""
    if result["success"]:
        return 0
    if signals:
        return 128 + signals[0]
    return 3 if "stage_name" in result else 1


@click.command("run")
@recipe_argument
@click.option("-c", "--context", "pairs", multiple=True, metavar="KEY=VALUE", help="Set a context value.")
@click.option("--dry-run", is_flag=True, help="Show what would run, and run nothing.")
@click.option("-w", "--working-dir", default=".", metavar="DIR", help="Where steps run.")
@click.option("--include-tags", multiple=True, metavar="A,B", help="Of the tagged steps, run only these.")
@click.option("--exclude-tags", multiple=True, metavar="A,B", help="Skip steps with these tags.")
@click.option("--progress", "asked_for_progress", is_flag=True, hidden=True)
@output.dialect_option
@click.option(
    "--runner", type=click.Choice(["cloche", "external"]), default="cloche", help="external: recipe-runner-rs."
)
@policy_options
@output.format_option
@verbose_option
def run_command(
    recipe: str,
    pairs: tuple[str, ...],
    dry_run: bool,
    working_dir: str,
    include_tags: tuple[str, ...],
    exclude_tags: tuple[str, ...],
    asked_for_progress: bool,
    dialect: str | None,
    runner: str,
    settled: Settled,
    output_format: str,
    verbose: bool,
) -> None:
    """Run RECIPE, a name or a path, in a disposable container."""
    if asked_for_progress:
        raise ClocheError(
            "--progress is not an option: progress already goes to stderr, and --verbose only adds detail."
        )
    context, view = parse_pairs(pairs), progress.for_stderr(verbose=verbose)

    def start(stop: Stop) -> Result:
        return api.run(
            recipe,
            context,
            working_dir=working_dir,
            policy=settled.policy,
            dry_run=dry_run,
            include_tags=tags(include_tags),
            exclude_tags=tags(exclude_tags),
            dialect=dialect,
            runner=runner,
            on_event=view,
            confirm=view.confirm,
            stop=stop,
        )

    follow(start, lambda result: result_table.show(result, output_format), view)
