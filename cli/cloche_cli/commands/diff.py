"""Defines `cloche runs diff`, which chooses how to show a run's review."""

import codecs
import os
import sys

import click

from cloche_cli.commands.common import caller, run_argument
from cloche_cli.display import output
from cloche_cli.display.diff_render import Part, escaped, rendered
from cloche_cli.display.diff_text import cautions, in_files
from cloche_sandbox.api import ClocheError
from cloche_sandbox.api.review import Review, as_data, reviewing


@click.command()
@run_argument
@click.option("--stat", is_flag=True, help="One line per path.")
@click.option("--ignored", is_flag=True, help="Show git-ignored changes one by one too.")
@click.option("--fetched", is_flag=True, help="Show the commits of a large clone or fetch too.")
@click.option("--content", metavar="ID", help="Print one file whole, such as a binary one, by its id in the review.")
@click.option("--workspace", metavar="DIR", help="In a pipe, the patch for this second workspace.")
@output.format_option
def diff(
    run: str | None,
    stat: bool,
    ignored: bool,
    fetched: bool,
    content: str | None,
    workspace: str | None,
    output_format: str,
) -> None:
    """Show a run's commits, and then its other changes. In a pipe, a patch that `git apply` takes."""
    is_terminal = sys.stdout.isatty() and output_format == "table"
    with reviewing(run, caller(), ignored=ignored, fetched=fetched or bool(content), is_terminal=is_terminal) as review:
        if content is not None:
            _print_content(review, content)
        elif output_format != "table":
            output.emit(as_data(review), output_format, list)
        elif review.state == "none":
            output.warn("The run changed nothing.")
        elif stat:
            output.write(sys.stdout, rendered(review, _all_parts(review), stat=True))
        elif is_terminal:
            _page(review)
        else:
            _pipe(review, _area(review, workspace))


def _all_parts(review: Review) -> list[Part]:
    return [*cautions(review), *_git_parts(review), *in_files(review)]


def _git_parts(review: Review) -> list[Part]:
    if not review.git_work:
        return []
    from cloche_cli.display.diff_git import in_git  # a run that left git alone does without it

    return list(in_git(review))


def _print_content(review: Review, prefix: str) -> None:
    pieces = review.content(prefix)
    if sys.stdout.isatty():
        output.write(sys.stdout, map(escaped, codecs.iterdecode(pieces, "utf-8", "backslashreplace")))
    else:
        output.write(sys.stdout.buffer, pieces)


def _page(review: Review) -> None:
    colour = not os.environ.get("NO_COLOR")
    os.environ.setdefault("LESS", "FRX")
    click.echo_via_pager(rendered(review, _all_parts(review), colour=colour), color=colour)


def _area(review: Review, workspace: str | None) -> int:
    """Returns the number of the area that `--workspace` names, or that of the main workspace."""
    if not workspace:
        return 0
    paths = [area.path for area in review.frozen.areas]
    if os.path.realpath(workspace) not in paths:
        raise ClocheError(f"{workspace} was not a workspace of this run.")
    return paths.index(os.path.realpath(workspace))


def _pipe(review: Review, area: int) -> None:
    """Writes one workspace's patch. Commits come first, with a `#` before each line, which `git apply` passes over."""
    remarks = []
    for other in sorted({change.area for change in review.listed} - {area}):
        path = review.frozen.areas[other].path
        remarks.append(f"{path} changed too; --workspace {path} gives its patch.")
    withheld = review.withheld(area)
    for path, name in withheld.items():
        remarks.append(
            f"Withheld from this patch: {review.screen.text(path)}, which holds the secret {name}. "
            "On a terminal, `cloche runs diff` shows it; `apply` and `export` give it whole."
        )
    if parts := _git_parts(review):
        parts += ["", "What follows is the whole change to the files, committed or not."]
        output.write(sys.stdout.buffer, (_as_comment(block) for block in rendered(review, parts) if block))
    with review.finding_warnings():
        output.write(sys.stdout.buffer, review.exact(area, withheld))
    output.write(sys.stderr, rendered(review, [*cautions(review), *remarks]))


def _as_comment(block: str) -> bytes:
    lines = block.removesuffix("\n").replace("\n", "\n# ")
    return f"# {lines}\n".encode()
