"""A run's last lines: what the sandbox refused or lacked, and the flag for each."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from cloche_policy.model import Typed
from cloche_sandbox.core.environment import find_program
from cloche_sandbox.core.wording import MAX_NAMED, name_some
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.scanning import Scan, matches_nothing


def hidden_paths(areas: list[Area], scans: list[Scan], own: list[str]) -> list[str]:
    """Each hidden file and folder, from the top of the workspace or else in full. `own` are Cloche's folders."""
    return [
        _prefix(area, areas) + path
        for area, scan in zip(areas, scans, strict=True)
        for path in scan.named
        if f"{area.source}/{path}" not in own
    ]


def hidden_files(areas: list[Area], scans: list[Scan], paths: list[str]) -> list[str]:
    """A line that names the first of the hidden `paths`, and one more if git has copies of any."""
    if not paths:
        return []
    tracked: list[str] = []
    links: dict[str, str] = {}
    for area, scan in zip(areas, scans, strict=True):
        prefix = _prefix(area, areas)
        tracked += [prefix + each.path for each in scan.tracked]
        links |= {prefix + path: prefix + link for path, link in scan.linked}
    names = [f"{path} (which {links[path]} links to)" if path in links else path for path in paths]
    the_rest = " (--verbose lists all)" if len(paths) > MAX_NAMED else ""
    first = paths[0].rpartition("/")[2] if paths[0].startswith("/") else paths[0]
    pattern = shlex.quote(re.sub(r"[*?\[]", r"[\g<0>]", first))
    lines = [f"Hidden from the run: {name_some(names)}{the_rest}. To let steps read one: --show {name_some([pattern])}"]
    if tracked:
        lines.append(f"Git tracks {name_some(tracked)}, so steps can still read what its history and index hold.")
    return lines


def idle_show_flags(areas: list[Area], scans: list[Scan], show: Iterable[str]) -> list[str]:
    """A warning about `--show` flags that match nothing. A policy's patterns serve many projects, so they get none."""
    idle = [shlex.quote(each) for each in show if isinstance(each, Typed) and matches_nothing(each, areas, scans)]
    if not idle:
        return []
    return [f"Warning: no file matches --show {name_some(idle)}. Give a name, or a path from the top of the workspace."]


def _prefix(area: Area, areas: list[Area]) -> str:
    return "" if area == areas[0] else f"{area.path}/"


def missing_programs(names: Iterable[str], environ: Mapping[str, str]) -> list[str]:
    return [
        f"Not in the sandbox: the program {name}. To let steps run yours: --tool {name}"
        if find_program(name, environ)
        else f"Not in the sandbox: the program {name}. Install it and add --tool {name}, or use an --image that has it."
        for name in names
    ]


def changes(summary: Mapping[str, Any], run_id: str, *, unfinished: bool = False) -> list[str]:
    short = run_id[:8]
    counts = [f"{summary[verb]} {verb}" for verb in ("added", "modified", "deleted") if summary.get(verb)]
    if summary.get("ignored"):
        counts.append(f"{summary['ignored']} git-ignored")
    if updates := summary.get("git"):
        counts.append(f"{updates} {'update' if updates == 1 else 'updates'} to git's refs or index")
    verbs = {"ignored_deleted": "delete", "ignored_modified": "rewrite"}
    losses = [f"{verb} {summary[key]}" for key, verb in verbs.items() if summary.get(key)]
    totals = f"{', '.join(counts)}."
    of_yours = f" The git-ignored changes {' and '.join(losses)} of your files." if losses else ""
    take = f"`cloche runs export DIR {short}`" if summary.get("scratch") else f"`cloche runs apply {short}`"
    take += " if you will not resume the run" * unfinished
    left_out = f" Of those, {summary['excluded']} left out." if summary.get("excluded") else ""
    lines = {
        "held": [f"Changes held: {totals}{of_yours} Review them with `cloche runs diff {short}`, then {take}."],
        "applied": [f"Changes applied: {totals}{left_out}{of_yours} `cloche runs undo {short}` reverses them."],
        "discarded": [f"Changes discarded, as the policy says: {totals}"],
        "lost": [f"The run's changes could not be kept: {summary.get('reason')}."],
    }.get(summary.get("state", ""), [])
    return [*([f"Error: {summary['refusal']}"] if "refusal" in summary else []), *lines, *summary.get("notes", ())]
