"""Decides what goes in of each git directory in a tree: only what git needs, less any credentials."""

import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from cloche_sandbox.core.paths import ancestors, join
from cloche_sandbox.workspace.hiding import git_config, git_text, rule
from cloche_sandbox.workspace.hiding.listing import Listing, read_file
from cloche_sandbox.workspace.hiding.names import name_set

# From gitrepository-layout(5), with the state of an unfinished merge, rebase or bisection.
_NEEDED = name_set(
    """HEAD config config.worktree index objects refs packed-refs reftable logs shallow hooks description commondir
    gitdir locked rr-cache sequencer rebase-merge rebase-apply AUTO_MERGE SQUASH_MSG COMMIT_EDITMSG"""
)
_NEEDED_STARTS = ("sharedindex.", "MERGE_", "BISECT_", "NOTES_MERGE_")
_NEEDED_IN = {
    "info": ("exclude", "attributes", "sparse-checkout", "grafts", "refs"),
    "lfs": ("objects",),
    "annex": ("objects",),
    "branches": (),
}
_HOLD_GIT_FOLDERS = ("modules", "worktrees")
_CONFIGS = ("config", "config.worktree")


class GitFolders(NamedTuple):
    left_out: set[str]  # what git does not need
    secrets: set[str]  # hooks that hold a secret, and the credential stores that config names
    rewritten: dict[str, bytes]


def is_git_folder(path: str, inside: Collection[str]) -> bool:
    if path == ".git" or path.endswith("/.git"):
        return True
    return "HEAD" in inside and ("commondir" in inside or ("objects" in inside and "refs" in inside))


def examine(root: str, listing: Listing, git_folders: list[str]) -> GitFolders:
    """`git_folders` are the outermost ones; those of submodules and worktrees are found from them."""
    found = GitFolders(set(), set(), {})
    configs, hook_folders = [], []
    for folder in _with_inner(listing, git_folders, found.left_out):
        found.left_out.update(_not_needed(listing, folder))
        configs += [join(folder, name) for name in _CONFIGS if name in listing.names[folder]]
        hook_folders.append(join(folder, "hooks"))
        for path in _files_below(listing, join(folder, "logs")):
            if (data := read_file(f"{root}/{path}")) and (clean := git_text.clean_log(data)) != data:
                found.rewritten[path] = clean
    named = git_config.named_files([f"{root}/{path}" for path in configs])
    found.secrets.update(path for path in _inside(root, named.secret) if path not in listing.names)
    for path in _inside(root, named.needed):
        if not found.left_out.isdisjoint([*ancestors(path), path]):
            _let_in(listing, path, found.left_out)
            hook_folders.append(path)
    for folder in hook_folders:
        hooks = [path for path in _files_below(listing, folder) if not path.endswith(".sample")]
        found.secrets.update(path for path in hooks if _holds_secret(root, path))
    for path in [*configs, *(path for path in _inside(root, named.included) if path not in listing.names)]:
        _let_in(listing, path, found.left_out)
        if (data := read_file(f"{root}/{path}")) and (clean := git_text.clean_config(data)) != data:
            found.rewritten[path] = clean
    return found


def _with_inner(listing: Listing, git_folders: list[str], left_out: set[str]) -> Iterator[str]:
    """Each git directory. A submodule's name may have slashes, so its directory may lie deeper in `modules`."""
    pending = [(folder, True) for folder in git_folders]
    while pending:
        folder, is_outermost = pending.pop()
        if is_outermost or "HEAD" in listing.files[folder]:
            yield folder
            inner = [join(folder, name) for name in _HOLD_GIT_FOLDERS]
        else:
            left_out.update(join(folder, name) for name in listing.files[folder])
            inner = [join(folder, name) for name in listing.names[folder]]
        pending += [(path, False) for path in inner if path in listing.names]


def _not_needed(listing: Listing, folder: str) -> Iterator[str]:
    for name in listing.names[folder]:
        path = join(folder, name)
        if name in _NEEDED_IN and path in listing.names:
            yield from (f"{path}/{inner}" for inner in listing.names[path] if inner not in _NEEDED_IN[name])
        elif not _is_needed(name):
            yield path


def _is_needed(name: str) -> bool:
    is_ref = name.isupper() and name.endswith("_HEAD")
    return is_ref or name in _NEEDED or name in _HOLD_GIT_FOLDERS or name.startswith(_NEEDED_STARTS)


def _files_below(listing: Listing, top: str) -> Iterator[str]:
    pending = [top]
    while pending:
        if (folder := pending.pop()) in listing.names:
            yield from (f"{folder}/{name}" for name in listing.files[folder])
            pending += [f"{folder}/{name}" for name in listing.names[folder]]


def _holds_secret(root: str, path: str) -> bool:
    data = read_file(f"{root}/{path}", rule.SMALL) or b""
    verdict = rule.by_name(path) or rule.by_content(path, data, is_ignored=False)
    return verdict is rule.Verdict.HIDDEN


def _let_in(listing: Listing, path: str, left_out: set[str]) -> None:
    """Take one file out of what is left out, and nothing that lies beside it."""
    folder = ""
    for name in path.split("/"):
        if folder in left_out:
            left_out.remove(folder)
            left_out.update(join(folder, inner) for inner in listing.names.get(folder, ()))
        folder = join(folder, name)
    left_out.discard(path)


def _inside(root: str, paths: list[str]) -> list[str]:
    real = (os.path.realpath(path) for path in paths)
    return [path[len(root) + 1 :] for path in real if path.startswith(f"{root}/") and os.path.exists(path)]
