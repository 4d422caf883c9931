"""`cloche completion`, and what it completes."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from cloche_runner.shared.errors import ClocheError


def recipe_names(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from cloche_recipe import search

    folders = [*search.search_path(search.Places(Path.cwd(), Path.cwd(), os.environ)), search.PACKAGED]
    # A file's name may be a stranger's, and a shell puts it on the command line as it is.
    names = {
        path.stem for folder in folders for path in folder.glob("*.y*ml") if path.stem.replace("-", "_").isidentifier()
    }
    found = [CompletionItem(name) for name in sorted(names) if name.startswith(typed)]
    return found or [CompletionItem(typed, type="file")]


recipe_argument = click.argument("recipe", shell_complete=recipe_names)


def mode_names(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    from cloche_policy import modes

    return sorted(name for name in modes.files(os.environ) if name.startswith(typed))


def run_ids(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    from cloche_sandbox.records.store import Store

    with suppress(ClocheError, OSError):
        return [run_id[: max(len(typed), 8)] for run_id in Store(os.environ).ids() if run_id.startswith(typed)]
    return []


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, recipes and runs, as in: eval "$(cloche completion bash)"."""
    from click.shell_completion import get_completion_class

    if completer := get_completion_class(shell):
        click.echo(completer(context.find_root().command, {}, "cloche", "_CLOCHE_COMPLETE").source())
