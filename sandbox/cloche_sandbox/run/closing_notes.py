"""A run's last lines: what the sandbox hid or lacked, and the flag for each."""

import re
import shlex
from collections.abc import Iterable, Sequence

from cloche_policy.model import FlagPattern
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.wording import MAX_NAMED, name_some
from cloche_sandbox.records.state import RunState
from cloche_sandbox.run.active import ActiveRun
from cloche_sandbox.run.layout import Layout
from cloche_sandbox.workspace.areas import own_folders
from cloche_sandbox.workspace.hiding.scanning import matches_nothing

MAX_HIDDEN = 1000  # paths in a result's `hidden`; its `hidden_count` counts them all


def with_hidden_files(state: RunState, run: ActiveRun, layout: Layout) -> RunState:
    """Adds what was hidden, and the lines on that."""
    paths = _hidden_paths(layout, own_folders(run.caller.environ))
    for path in paths:
        run.reporter.notice(f"Hidden: {path}", detail=True)
    masked = [run.reporter.redaction.masker.text(path) for path in paths[:MAX_HIDDEN]]
    state = state._replace(hidden=masked, hidden_count=len(paths))
    return state.noting(*_on_hidden(layout, paths), *_on_idle_show_flags(layout, run))


def on_missing_programs(names: Iterable[str], caller: Caller) -> list[str]:
    """A line for each program that steps lacked, with the flag that gives it."""
    lines = []
    for name in names:
        if caller.find_program(name):
            advice = f"To let steps run yours: --tool {name}"
        else:
            advice = f"Install it and add --tool {name}, or use an --image that has it."
        lines.append(f"Not in the sandbox: the program {name}. {advice}")
    return lines


def _hidden_paths(layout: Layout, own: Sequence[str]) -> list[str]:
    """Each hidden file and folder, less Cloche's `own` folders."""
    return [
        _name(layout, index, path)
        for index, scan in enumerate(layout.scans)
        for path in scan.named
        if f"{layout.areas[index].source}/{path}" not in own
    ]


def _on_hidden(layout: Layout, paths: Sequence[str]) -> list[str]:
    """A line that names the first of the hidden paths, and one more if git has copies of any."""
    if not paths:
        return []
    tracked: list[str] = []
    links: dict[str, str] = {}
    for index, scan in enumerate(layout.scans):
        tracked += [_name(layout, index, each.path) for each in scan.tracked]
        links |= {_name(layout, index, path): _name(layout, index, link) for path, link in scan.linked}
    names = [f"{path} (which {links[path]} links to)" if path in links else path for path in paths]
    the_rest = " (--verbose lists all)" if len(paths) > MAX_NAMED else ""
    flag = f"--show {name_some([_pattern_for(paths[0])])}"
    lines = [f"Hidden from the run: {name_some(names)}{the_rest}. To let steps read one: {flag}"]
    if tracked:
        lines.append(f"Git tracks {name_some(tracked)}, so steps can still read what its history and index hold.")
    return lines


def _on_idle_show_flags(layout: Layout, run: ActiveRun) -> list[str]:
    """A warning about `--show` flags that match nothing. A policy's patterns serve many projects, so they get none."""
    typed = [pattern for pattern in run.policy.workspace.show if isinstance(pattern, FlagPattern)]
    idle = [
        shlex.quote(each) for each in typed if matches_nothing(each, layout.areas, layout.scans, run.caller.environ)
    ]
    if not idle:
        return []
    return [f"Warning: no file matches --show {name_some(idle)}. Give a name, or a path from the top of the workspace."]


def _name(layout: Layout, area_index: int, path: str) -> str:
    """From the top of the main area, and in full in any other."""
    return path if area_index == 0 else f"{layout.areas[area_index].path}/{path}"


def _pattern_for(name: str) -> str:
    """A `--show` pattern for one path, with its wildcards made plain and quoted for a shell."""
    if name.startswith("/"):
        name = name.rpartition("/")[2]
    return shlex.quote(re.sub(r"[*?\[]", r"[\g<0>]", name))
