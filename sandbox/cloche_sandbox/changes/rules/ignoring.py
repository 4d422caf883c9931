"""Marks the changes that git ignores, or would if there were a repository. The review folds them.

The user's own rules may cover anything that is untracked. The run's rules cover only what it added in the folders
that tools fill, and never what needs consent, so a recipe cannot hide source by ignoring it.
"""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cloche_sandbox.changes.model.change_set import Change, ChangeSet
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.paths import folder_of, is_at_or_below, join, name_of
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.checkouts import Checkout, Checkouts
from cloche_sandbox.workspace.hiding.folders import has_usual_name, is_always_generated

if TYPE_CHECKING:  # `apply` uses this module, and has no use for the rule for hidden files
    from cloche_sandbox.workspace.hiding.scanning import Scan

IGNORE_FILE = ".gitignore"
MAX_RULES_BYTES = 1 << 20


def mark(areas: list[Area], area: Area, scan: "Scan", changes: list[Change], blobs: Blobs, git: Git) -> list[Change]:
    """Sets `ignored` on each of one area's changes, which come parents first."""
    if not changes:
        return changes
    ignored = _by_users_rules(area, scan, changes, git)
    added = [change for change in changes if change.before is None and change.path not in ignored]
    by_run = _by_runs_rules(changes, added, blobs, git) | _in_environments(area, added)
    if by_run:
        candidates = [change for change in changes if change.path in by_run]
        ignored |= by_run - _must_be_shown(areas, area, scan, candidates, git)
    ignored |= _self_ignoring(changes, ignored)
    # New rules are read with the rest, unless they are those of a folder that is ignored whole.
    ignored -= {path for path in by_run if name_of(path) == IGNORE_FILE and folder_of(path) not in ignored}
    return [change._replace(ignored=change.path in ignored) for change in changes]


def _spelt_for_git(change: Change) -> str:
    return f"{change.path}/" if change.has_folder else change.path


def _is_in_tools_folder(change: Change) -> bool:
    folders = folder_of(_spelt_for_git(change)).split("/")
    return any(_is_tools_folder(name) for name in folders if name)


def surely_ignored(area: Area, tops: Sequence[str], paths: Iterable[str], git: Git) -> set[str]:
    """Picks the untracked paths that the user's rules cover, and none where git fails.

    `tops` are the area's checkouts.
    """
    if area.repository and not any(tops):  # one checkout, whose index need not be read whole
        return git.ignored(area.repository, list(paths))
    checkouts = Checkouts(area.path, area.repository, tops, git)
    groups: dict[Checkout, dict[str, str]] = defaultdict(dict)
    for path in paths:
        checkout = checkouts.of(path)
        groups[checkout][checkout.own_name(path)] = path
    found = set()
    for checkout, by_name in groups.items():
        if checkout.repository:
            found |= {by_name[name] for name in git.ignored(checkout.repository, list(by_name))}
        else:
            found |= checkout.ignored(by_name.values())
    return found


def _by_users_rules(area: Area, scan: "Scan", changes: list[Change], git: Git) -> set[str]:
    """Finds the changed paths that the user's own rules cover.

    Git answers for no path below a link, so a directory that took a link's place goes whole by that link's name.
    """
    if area.source is None:
        return set()
    host = HostTree(area.source)
    links: dict[str, str] = {}  # for each path that is a link in the user's tree or lies below one, that link
    for change in changes:
        if folder_of(change.path) in links:
            links[change.path] = links[folder_of(change.path)]
        elif change.has_folder and host.is_link(change.path):
            links[change.path] = change.path
    asked = [_spelt_for_git(change) for change in changes if change.path not in links]
    found = {name.rstrip("/") for name in surely_ignored(area, scan.checkouts, [*asked, *set(links.values())], git)}
    return found | {path for path, link in links.items() if link in found}


def _by_runs_rules(changes: list[Change], added: list[Change], blobs: Blobs, git: Git) -> set[str]:
    """Asks git about the added paths, in a folder that has nothing but the ignore files that the run wrote."""
    written = {each.path: each.after for each in changes if name_of(each.path) == IGNORE_FILE and each.after}
    rules = {path: node for path, node in written.items() if node.type == "file" and node.size <= MAX_RULES_BYTES}
    made_by_tools = [_spelt_for_git(each) for each in added if _is_in_tools_folder(each)]
    if not rules or not made_by_tools:
        return set()
    with tempfile.TemporaryDirectory(prefix="cloche-") as top:
        try:
            for path, node in rules.items():
                os.makedirs(f"{top}/{folder_of(path)}", exist_ok=True)
                Path(top, path).write_bytes(blobs.read(node))
        except OSError:  # a path that is too long, say
            return set()
        return {name.rstrip("/") for name in Checkout(top, top, None, git).ignored(made_by_tools)}


def _is_tools_folder(name: str) -> bool:
    """Goes by the name alone, since a recipe can write any mark. No build looks for source in one of these."""
    is_cache = name.startswith(".") and name.endswith("cache")
    is_environment = name == "env" or name.removeprefix(".").startswith("venv")
    return is_always_generated(name) or has_usual_name(name, ()) or is_cache or is_environment


def _in_environments(area: Area, added: list[Change]) -> set[str]:
    """Finds the added paths that are in a new virtual environment.

    Outside git, a new virtual environment counts as ignoring itself, as it does from Python 3.13 on.
    """
    if area.repository:
        return set()
    paths = {change.path for change in added}
    tops = {folder_of(path) for path in paths if name_of(path) == "pyvenv.cfg"} & paths
    return {path for path in paths if is_at_or_below(path, tops)} if tops else set()


def _must_be_shown(areas: list[Area], area: Area, scan: "Scan", changes: list[Change], git: Git) -> set[str]:
    """Finds what needs consent, and what git tracks though its file was missing."""
    from cloche_sandbox.changes.rules import protected

    frozen = ChangeSet(areas, changes, private=[], git=[])
    guarded = protected.find(frozen, changes, [], git)
    shown = {change.path for change in changes if frozen.name(change) in guarded}
    if area.source and scan.checkouts:
        checkouts = Checkouts(area.source, area.repository, scan.checkouts, git)
        shown |= {change.path for change in changes if checkouts.of(change.path).tracks(change.path)}
    return shown


def _self_ignoring(changes: list[Change], ignored: set[str]) -> set[str]:
    """Finds the new folders that have rules of their own, and nothing that is not ignored."""
    inside = defaultdict(list)
    for change in changes:
        inside[folder_of(change.path)].append(change.path)
    return {
        change.path
        for change in changes
        if change.before is None
        and join(change.path, IGNORE_FILE) in ignored
        and ignored.issuperset(inside[change.path])
    }
