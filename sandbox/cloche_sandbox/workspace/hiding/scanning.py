"""Finds what steps do not get to see in a tree: its secret files, and the parts of `.git` that git does not need."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_policy.model import Workspace
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.git import Git, GitError
from cloche_sandbox.core.paths import ancestors, matcher, matching
from cloche_sandbox.core.repository import Repository, repository_at
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding import git_folder, patterns, survey
from cloche_sandbox.workspace.hiding.checkouts import Checkouts, index_sparing
from cloche_sandbox.workspace.hiding.listing import Listing, read_tree
from cloche_sandbox.workspace.places import can_be_workspace


class HiddenTracked(NamedTuple):
    """A path that the operator hides though git tracks it, or files below it."""

    path: str
    repository: Repository
    files: list[str]  # by the repository's own names


class Scan(NamedTuple):
    hidden: list[str]  # all that is kept out
    rewritten: dict[str, bytes]  # git's files that go in changed, such as a config less its credentials
    checkouts: list[str]  # the directories that have a `.git`
    listing: dict[str, list[str]]  # the names in each directory when the run began
    named: tuple[str, ...] = ()  # the same as `hidden`, less what git merely does not need
    tracked: tuple[HiddenTracked, ...] = ()
    linked: tuple[tuple[str, str], ...] = ()  # each path that is hidden only for a link's sake, and that link


def scan_areas(
    areas: list[Area], rules: Workspace, own: list[str], tools: Collection[str], host_git: Git
) -> list[Scan]:
    """A scan of each area. Each index is rewritten so that a hidden, tracked file does not seem deleted.

    `tools` are the paths of the programs that the operator has granted.
    """
    scans = [_scan_area(area, rules, own, tools, host_git) for area in areas]
    spared: dict[Repository, list[str]] = {}
    for each in scans:
        for tracked in each.tracked:
            spared.setdefault(tracked.repository, []).extend(tracked.files)
    for repository, files in spared.items():
        for area, each in zip(areas, scans, strict=True):
            if area.source and Path(repository.git_dir).is_relative_to(area.source):
                index = os.path.relpath(f"{repository.git_dir}/index", area.source)
                if set(each.hidden).isdisjoint([*ancestors(index), index]):
                    each.rewritten[index] = _index_sparing(repository, files)
    return scans


def _scan_area(area: Area, rules: Workspace, own: list[str], tools: Collection[str], host_git: Git) -> Scan:
    if area.source is None:
        return Scan([], {}, [], {})
    if area.role != "mount":
        return scan(area.source, area.repository, rules, own, host_git, is_git_dir=area.role == "git")
    folder = Path(area.source)
    holds_tool = any(Path(tool).is_relative_to(folder) for tool in tools)
    is_installed = holds_tool and any((folder / name).is_dir() for name in ("lib", "libexec", "pkg"))
    return scan(area.source, _enclosing(folder), rules, own, host_git, is_git_dir=False, is_installed=is_installed)


def _enclosing(folder: Path) -> Repository | None:
    """The checkout that a mounted folder is, or is a part of. A repository of the whole home directory is none."""
    found = next(filter(None, map(repository_at, (folder, *folder.parents))), None)
    return found if found and can_be_workspace(Path(found.top), os.environ) else None


def _index_sparing(repository: Repository, files: list[str]) -> bytes:
    try:
        return index_sparing(repository, files)
    except GitError as error:
        raise ClocheError(
            f"Cannot hide the tracked file {files[0]} ({error}). If it has a merge conflict, resolve that first."
        ) from None


def scan(
    root: str,
    repository: Repository | None,
    rules: Workspace,
    own: list[str],
    host_git: Git,
    *,
    is_git_dir: bool,
    is_installed: bool = False,
) -> Scan:
    """Apply the rule to one tree. `own` are Cloche's folders, which are hidden whatever the operator says."""
    listing = read_tree(root)
    tops = sorted(folder for folder, names in listing.names.items() if ".git" in names)
    checkouts = Checkouts(root, repository, tops)
    found = survey.survey(root, listing, checkouts, is_git_dir=is_git_dir, is_installed=is_installed)
    in_git = git_folder.examine(root, listing, found.git_folders)
    hide = patterns.within(root, rules.hide)
    is_shown = _or_below(matcher(patterns.within(root, rules.show)))

    def is_kept(path: str) -> bool:
        return is_shown(path) or checkouts.of(path).tracks(path)

    by_operator = set()
    if not is_git_dir:
        by_operator = {path for path in matching(listing.names, hide) if "/.git/" not in f"/{path}"}
        # A pattern such as `logs` is not meant for git's own files, unless it says so.
        by_operator.update(matching(listing.names, tuple(each for each in hide if ".git/" in each)))
    secret_links = [path for path in listing.links if path in by_operator or survey.is_secret_link(path)]
    targets = _targets(root, [path for path in secret_links if not is_shown(path)], by_operator)
    by_rule = found.secrets | in_git.secrets
    linked = {target: link for link, target in targets.items() if target not in by_rule and target not in by_operator}
    by_rule |= set(targets.values())
    # A link that a wildcard merely caught does not take a tracked file with it.
    is_named = matcher(each for each in hide if not patterns.has_wildcard(each))
    by_operator |= {target for link, target in targets.items() if is_named(link)}
    # Config that lies among the project's files is hidden whole: a changed copy would be taken for the run's work.
    git_folders = set(found.git_folders)
    rewritten = {path: data for path, data in in_git.rewritten.items() if not is_kept(path)}
    by_rule |= {path for path in rewritten if git_folders.isdisjoint(["", *ancestors(path)])}

    named = {*_sparing(listing, by_rule, is_kept), *_sparing(listing, by_operator, is_shown)}
    unnamed = set(_sparing(listing, in_git.left_out, is_kept))
    named |= {os.path.relpath(path, root) for path in own if path.startswith(f"{root}/") and os.path.lexists(path)}
    hidden = named | unnamed
    topmost = sorted(path for path in hidden if hidden.isdisjoint(ancestors(path)))
    return Scan(
        hidden=topmost,
        rewritten={path: data for path, data in rewritten.items() if hidden.isdisjoint([*ancestors(path), path])},
        checkouts=tops,
        listing=listing.names,
        named=tuple(path for path in topmost if path in named),
        tracked=tuple(_tracked(topmost, checkouts)),
        linked=tuple((path, linked[path]) for path in topmost if path in linked),
    )


def matches_nothing(pattern: str, areas: list[Area], scans: list[Scan], environ: Mapping[str, str]) -> bool:
    """Whether no area has a path, hidden or not, that one of the operator's patterns matches."""
    return not any(
        matching(each.listing, patterns.within(area.source, [pattern]))
        for area, each in zip(areas, scans, strict=True)
        if area.source
    )


def _or_below(matches: Callable[[str], bool]) -> Callable[[str], bool]:
    return lambda path: any(map(matches, [*ancestors(path), path]))


def _targets(root: str, links: list[str], by_operator: set[str]) -> Mapping[str, str]:
    """Where a secret is a link, what it names is the secret."""
    targets = {}
    for link in links:
        real = os.path.realpath(f"{root}/{link}")
        may_be_folder = link in by_operator or survey.is_secret_folder_link(link)
        if real.startswith(f"{root}/") and (os.path.isfile(real) or (may_be_folder and os.path.isdir(real))):
            targets[link] = os.path.relpath(real, root)
    return targets


def _sparing(listing: Listing, paths: set[str], is_kept: Callable[[str], bool]) -> Iterator[str]:
    """What to hide so that these paths are hidden, but not what is kept at or below them."""
    for top in paths:
        below = [top]
        for path in below:
            below += [f"{path}/{name}" for name in listing.names.get(path, ())]
        needed = {part for path in below if is_kept(path) for part in (*ancestors(path), path)}
        yield from (path for path in below if path not in needed) if needed else [top]


def _tracked(hidden: list[str], checkouts: Checkouts) -> Iterator[HiddenTracked]:
    for path in hidden:
        if "/.git/" not in f"/{path}":
            checkout = checkouts.of(path)
            if checkout.repository and (files := checkout.tracked_at(path)):
                yield HiddenTracked(path, checkout.repository, files)
