"""What users are told of a run's changes as a whole."""

from typing import cast

from cloche_sandbox.core.codec import to_data
from cloche_sandbox.records.result_format import ChangesData
from cloche_sandbox.records.state import ChangeSummary


def summary_data(summary: ChangeSummary) -> ChangesData:
    """The summary as a result has it. The usual counts are there even when they are 0."""
    data: ChangesData = {"state": summary.state}
    if summary.state != "lost":
        data |= {"added": 0, "modified": 0, "deleted": 0, "ignored": 0, "git": 0}
    if summary.state == "applied":
        data |= {"excluded": 0, "notes": []}
    data |= cast(ChangesData, to_data(summary._replace(notes=tuple(summary.notes))))
    return data


def summary_lines(summary: ChangeSummary, short_id: str, *, may_resume: bool = False) -> list[str]:
    """The closing lines on the changes, with the command to go on with."""
    lines = []
    if summary.refusal:
        lines.append(f"Error: {summary.refusal}")
    if summary.state == "held":
        take = f"`cloche runs export DIR {short_id}`" if summary.scratch else f"`cloche runs apply {short_id}`"
        if may_resume:
            take += " if you will not resume the run"
        review = f"Review them with `cloche runs diff {short_id}`, then {take}."
        lines.append(f"Changes held: {_totals(summary)}{_losses(summary)} {review}")
    elif summary.state == "applied":
        left_out = f" Of those, {summary.excluded} left out." if summary.excluded else ""
        undo = f"`cloche runs undo {short_id}` reverses them."
        lines.append(f"Changes applied: {_totals(summary)}{left_out}{_losses(summary)} {undo}")
    elif summary.state == "discarded":
        lines.append(f"Changes discarded, as the policy says: {_totals(summary)}")
    elif summary.state == "lost":
        lines.append(f"The run's changes could not be kept: {summary.reason}.")
    return [*lines, *summary.notes]


def _totals(summary: ChangeSummary) -> str:
    counts = {
        "added": summary.added,
        "modified": summary.modified,
        "deleted": summary.deleted,
        "git-ignored": summary.ignored,
        f"{'update' if summary.git == 1 else 'updates'} to git's refs or index": summary.git,
    }
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count) + "."


def _losses(summary: ChangeSummary) -> str:
    """Ignored files are folded away in the review, so what they would cost the user is said here."""
    counts = {"delete": summary.ignored_deleted, "rewrite": summary.ignored_modified}
    losses = [f"{verb} {count}" for verb, count in counts.items() if count]
    return f" The git-ignored changes {' and '.join(losses)} of your files." if losses else ""
