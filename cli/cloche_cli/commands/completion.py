"""`cloche completion`, and what it completes. Every command imports this, so its own imports wait for a tab."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from cloche_sandbox.api import Caller, ClocheError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

SHORT_ID = 8


def recipe_names(_context: click.Context, _parameter: click.Parameter, typed: str) -> "list[CompletionItem]":
    """The recipes on the search path, or else files."""
    from click.shell_completion import CompletionItem

    from cloche_sandbox.api import recipes

    # A file's name may be a stranger's, and a shell puts it on the command line as it is.
    plain = [name for name in recipes.recipe_names(Caller.here()) if name.replace("-", "_").isidentifier()]
    found = [CompletionItem(name) for name in sorted(plain) if name.startswith(typed)]
    return found or [CompletionItem(typed, type="file")]


def mode_names(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    """The modes whose names begin as typed."""
    from cloche_sandbox.api import modes

    return [name for name in modes.mode_names(Caller.here()) if name.startswith(typed)]


def run_ids(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    """The runs whose ids begin as typed, in their short form."""
    from cloche_sandbox.api import records

    with suppress(ClocheError):
        matches = [run_id for run_id in records.run_ids(Caller.here()) if run_id.startswith(typed)]
        return [run_id[: max(len(typed), SHORT_ID)] for run_id in matches]
    return []


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, recipes and runs, as in: eval "$(cloche completion bash)"."""
    from click.shell_completion import get_completion_class

    if completer := get_completion_class(shell):
        click.echo(completer(context.find_root().command, {}, "cloche", "_CLOCHE_COMPLETE").source())
