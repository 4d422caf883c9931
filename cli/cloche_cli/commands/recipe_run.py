"""`cloche recipe run`."""

import click

from cloche_cli.commands.common import caller, recipe_argument
from cloche_cli.commands.following import follow, verbose_option, view_for_stderr
from cloche_cli.commands.policy_flags import choice_options
from cloche_cli.display import output, result_table
from cloche_sandbox.api import ClocheError
from cloche_sandbox.api.policies import Choice, flag_keys_of, policy_of
from cloche_sandbox.api.running import CompileOptions, Request, start_run
from cloche_sandbox.api.values import parse_pairs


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
@choice_options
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
    policy_choice: Choice,
    output_format: str,
    verbose: bool,
) -> None:
    """Run RECIPE, a name or a path, in a disposable container."""
    policy = policy_of(policy_choice, caller())
    if asked_for_progress:
        raise ClocheError(
            "--progress is not an option: progress already goes to stderr, and --verbose only adds detail."
        )
    request = Request(
        recipe=recipe,
        context=parse_pairs(pairs),
        working_dir=working_dir,
        dry_run=dry_run,
        options=CompileOptions(_tags(include_tags), _tags(exclude_tags)),
        dialect=dialect,
        runner=runner,
        flag_keys=flag_keys_of(policy_choice, caller()),
    )
    follow(
        lambda controls: start_run(request, policy, caller(), controls),
        lambda result: result_table.show(result, output_format),
        view_for_stderr(verbose=verbose),
    )


def _tags(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(tag.strip() for value in values for tag in value.split(",") if tag.strip())
