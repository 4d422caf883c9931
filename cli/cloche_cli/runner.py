"""`cloche-runner`: the command line, exit codes and JSON of recipe-runner-rs, for amplihack to call."""

import sys
from typing import NoReturn

import click

from cloche_cli.commands.common import caller
from cloche_cli.commands.following import follow
from cloche_cli.display import output, progress
from cloche_cli.process import serve
from cloche_sandbox.api import drop_in
from cloche_sandbox.api.running import Result, start_run


class _View(progress.PlainView):
    def show_pointer(self, line: str) -> None:
        """amplihack writes those itself."""


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("argv", nargs=-1, type=click.UNPROCESSED)
def command(argv: tuple[str, ...]) -> None:
    """Runs the recipe that recipe-runner-rs's command line names."""
    try:
        asked = drop_in.read_invocation(list(argv), caller())
    except drop_in.EarlyExit as early_exit:
        output.write(sys.stdout, [output.sanitise(early_exit.stdout)])
        output.write(sys.stderr, [output.sanitise(early_exit.stderr)])
        sys.exit(early_exit.code)
    follow(
        lambda controls: start_run(asked.request, asked.policy, asked.caller, controls),
        lambda result: _show(result, asked.output_format),
        _View(verbose=False),
    )


def _show(result: Result, output_format: str) -> None:
    result.pop("log_pointer", None)
    if output_format == "json":
        output.show_json(result)
    else:
        output.show(
            drop_in.as_text(result["recipe_name"], result["success"], result["duration"], result["step_results"])
        )
    for note in result["notes"]:
        output.warn(note)


def main() -> NoReturn:
    """Runs `cloche-runner`, and ends the process."""
    serve(command, "cloche-runner")
