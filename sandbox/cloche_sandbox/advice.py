"""A run's last lines: what the sandbox refused or lacked, and the flag for each."""

import re
import shlex
import shutil
from collections.abc import Iterable, Mapping
from typing import Any

from cloche_sandbox.box.hidden import Scan
from cloche_sandbox.box.workspace import Area

MAX_NAMED = 5


def few(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return ", ".join(name.replace("\n", "\\n") for name in names[:MAX_NAMED]) + more


def hidden_files(areas: list[Area], scans: list[Scan], own: list[str]) -> list[str]:
    """A line that names the hidden files, and one more if git has copies of any. `own` are Cloche's folders."""
    paths: list[str] = []
    tracked: list[str] = []
    for area, scan in zip(areas, scans, strict=True):
        prefix = "" if area == areas[0] else f"{area.path}/"
        paths += [prefix + path for path in scan.named if f"{area.source}/{path}" not in own]
        tracked += [prefix + each.path for each in scan.tracked]
    if not paths:
        return []
    first = paths[0].rpartition("/")[2] if paths[0].startswith("/") else paths[0]
    pattern = shlex.quote(re.sub(r"[*?\[]", r"[\g<0>]", first))
    lines = [f"Hidden from the run: {few(paths)}. To let steps read one: --show {few([pattern])}"]
    if tracked:
        lines.append(f"Git tracks {few(tracked)}, so steps can still read what its history and index hold.")
    return lines


def missing_programs(names: Iterable[str], environ: Mapping[str, str]) -> list[str]:
    return [
        f"Not in the sandbox: the program {name}. To let steps run yours: --tool {name}"
        if shutil.which(name, path=environ.get("PATH", ""))
        else f"Not in the sandbox: the program {name}. Install it and add --tool {name}, or use an --image that has it."
        for name in names
    ]


def changes(summary: Mapping[str, Any], run_id: str, *, unfinished: bool = False) -> list[str]:
    short = run_id[:8]
    names = ("added", "modified", "deleted", "ignored")
    counts = [f"{summary[name]} {name.replace('ignored', 'git-ignored')}" for name in names if summary.get(name)]
    counts += [f"{summary['git']} in git"] if summary.get("git") else []
    take = f"`cloche runs export DIR {short}`" if summary.get("scratch") else f"`cloche runs apply {short}`"
    take += " if you will not resume the run" * unfinished
    left_out = f" Of those, {summary['excluded']} left out." if summary.get("excluded") else ""
    lines = {
        "held": [f"Changes held: {', '.join(counts)}. Review them with `cloche runs diff {short}`, then {take}."],
        "applied": [f"Changes applied: {', '.join(counts)}.{left_out} `cloche runs undo {short}` reverses them."],
        "discarded": [f"Changes discarded, as the policy says: {', '.join(counts)}."],
        "lost": [f"The run's changes could not be kept: {summary.get('reason')}."],
    }.get(summary.get("state", ""), [])
    return [*([f"Error: {summary['refusal']}"] if "refusal" in summary else []), *lines, *summary.get("notes", ())]
