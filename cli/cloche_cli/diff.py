"""`cloche runs diff`."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click

from cloche_cli import output
from cloche_cli.runs import find, run_argument
from cloche_runner.errors import ClocheError
from cloche_sandbox.changeset.review import Review, git_moves
from cloche_sandbox.channel.redaction import for_record
from cloche_sandbox.store import reviewed

_COLOURS = (("diff ", None), ("--- ", None), ("+++ ", None), ("@@", "cyan"), ("+", "green"), ("-", "red"))


def _apart(review: Review) -> Iterator[str]:
    """What a patch cannot show."""
    for path, count in review.folded.items():
        yield f"git-ignored: {path} ({count} changed)"
    for move in git_moves(review.frozen):
        what = {"ref": "", "head": "HEAD of ", "worktree": "new worktree ", "repository": "new repository "}[
            move["kind"]
        ]
        place = f" in {move['repository']}" * (
            move["kind"] == "ref" and move["repository"] != review.frozen.areas[0].path
        )
        yield f"git: {what}{move['name']}{place} -> {move['to'] if move['to'].startswith('refs/') else move['to'][:12]}"
    for path, warning in review.warnings().items():
        yield f"! {path}: {warning}"


def _stat(data: dict[str, Any]) -> Iterator[str]:
    def amount(change: dict[str, Any]) -> str:
        modes = change["old_mode"], change["new_mode"]
        mode = f" mode {modes[0]} -> {modes[1]}" if all(modes) and modes[0] != modes[1] else ""
        if change["type"] != "file":
            return str(change["type"]) + mode
        if change["lines_added"] is None:
            return f"binary, {output.size(change['size'])}{mode}"
        return f"+{change['lines_added']} -{change['lines_removed']}{mode}"

    yield from output.columns((change["change"], change["path"], amount(change)) for change in data["changes"])


def _coloured(pieces: Iterable[bytes]) -> Iterator[str]:
    for piece in pieces:
        # Shown, not dropped as in logs: a reviewer must see every byte.
        text = piece.decode(errors="backslashreplace").replace("\x1b", "\\x1b")
        lines = []
        for line in output.sanitise(text).removesuffix("\n").split("\n"):
            style = next(((colour,) for start, colour in _COLOURS if line.startswith(start)), None)
            lines.append(click.style(line, fg=style[0], bold=style[0] is None) if style else line)
        yield "\n".join(lines) + "\n"


@click.command()
@run_argument
@click.option("--stat", is_flag=True, help="One line per path.")
@click.option("--ignored", is_flag=True, help="Show git-ignored changes one by one too.")
@click.option("--workspace", metavar="DIR", help="In a pipe, the patch for this second workspace.")
@output.format_option
def diff(run: str | None, stat: bool, ignored: bool, workspace: str | None, output_format: str) -> None:
    """Show what a run changed. In a pipe, a patch that `git apply` takes."""
    reviewed.note(record := find(run))
    review, redaction = Review(record, with_ignored=ignored), for_record(record.read(), os.environ)
    apart = [output.one_line(line) for line in _apart(review)]
    if review.state == "none" and output_format == "table":
        output.warn("The run changed nothing.")
    elif stat or output_format != "table":
        data = redaction.masker.value(review.as_data())
        output.emit(data, output_format, lambda: [*_stat(data), *apart])
    elif sys.stdout.isatty():

        def page() -> Iterator[str]:
            yield from (click.style(output.sanitise(line), fg="yellow") + "\n" for line in apart)
            yield from _coloured(review.readable(redaction.masker))

        os.environ.setdefault("LESS", "FRX")
        click.echo_via_pager(page(), color=not os.environ.get("NO_COLOR"))
    else:
        paths = [area.path for area in review.frozen.areas]
        if workspace and os.path.realpath(workspace) not in paths:
            raise ClocheError(f"{workspace} was not a workspace of this run.")
        area = paths.index(os.path.realpath(workspace)) if workspace else 0
        for other in sorted({change.area for change in review.listed} - {area}):
            apart.append(f"{paths[other]} changed too; --workspace {paths[other]} gives its patch.")
        withheld = review.withheld(area, redaction.files)
        for path, name in withheld.items():
            shown = output.one_line(redaction.masker.text(path))
            apart.append(
                f"Withheld from this patch: {shown}, which holds the secret {name}. "
                "On a terminal, `cloche runs diff` shows it; `apply` and `export` give it whole."
            )
        output.write(sys.stdout.buffer, review.exact(area, withheld))
        for line in apart:
            output.warn(line)
