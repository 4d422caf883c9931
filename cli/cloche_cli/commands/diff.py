"""`cloche runs diff`."""

import codecs
import os
import sys

import click

from cloche_cli.commands.common import caller, run_argument
from cloche_cli.display import diff_text, output
from cloche_cli.display.diff_text import cautions, in_files, in_git, rendered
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
            parts = [*cautions(review), *in_git(review), *in_files(review)]
            output.write(sys.stdout, rendered(review, parts, stat=True))
        elif is_terminal:
            _page(review)
        else:
            _pipe(review, _area(review, workspace))


def _print_content(review: Review, prefix: str) -> None:
    pieces = review.content(prefix)
    if sys.stdout.isatty():
        output.write(sys.stdout, map(diff_text.escaped, codecs.iterdecode(pieces, "utf-8", "backslashreplace")))
    else:
        output.write(sys.stdout.buffer, pieces)


def _page(review: Review) -> None:
    colour = not os.environ.get("NO_COLOR")
    os.environ.setdefault("LESS", "FRX")
    parts = [*cautions(review), *in_git(review), *in_files(review)]
    click.echo_via_pager(rendered(review, parts, colour=colour), color=colour)


def _area(review: Review, workspace: str | None) -> int:
    if not workspace:
        return 0
    paths = [area.path for area in review.frozen.areas]
    if os.path.realpath(workspace) not in paths:
        raise ClocheError(f"{workspace} was not a workspace of this run.")
    return paths.index(os.path.realpath(workspace))


def _pipe(review: Review, area: int) -> None:
    """Commits come first, with a `#` before each line, which `git apply` passes over."""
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
    if parts := list(in_git(review)):
        parts += ["", "What follows is the whole change to the files, committed or not."]
        blocks = (block.removesuffix("\n").replace("\n", "\n# ") for block in rendered(review, parts) if block)
        output.write(sys.stdout.buffer, (f"# {block}\n".encode() for block in blocks))
    with review.finding_warnings():
        output.write(sys.stdout.buffer, review.exact(area, withheld))
    output.write(sys.stderr, rendered(review, [*cautions(review), *remarks]))
