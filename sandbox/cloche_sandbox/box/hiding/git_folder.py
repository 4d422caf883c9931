"""Decides what goes in of each git directory in a tree: only what git needs, less any credentials."""

import os
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox import git
from cloche_sandbox.box.hiding import git_text, rule
from cloche_sandbox.box.hiding.listing import Listing, read_file
from cloche_sandbox.box.hiding.names import name_set
from cloche_sandbox.box.hiding.paths import join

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
_INCLUDE = r"include(?:if\..*)?\.path"
_SECRET_FILE = r"(?:http|credential)\.(?:.*\.)?(?:cookiefile|sslkey|proxysslkey|helper)"
_MAX_CONFIGS = 100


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
    configs = []
    for folder in _with_inner(listing, git_folders, found.left_out):
        found.left_out.update(_not_needed(listing, folder))
        configs += [join(folder, name) for name in _CONFIGS if name in listing.names[folder]]
        for path in _files_below(listing, join(folder, "logs")):
            if (data := read_file(f"{root}/{path}")) and (clean := git_text.clean_log(data)) != data:
                found.rewritten[path] = clean
        for path in _files_below(listing, join(folder, "hooks")):
            if not path.endswith(".sample") and _holds_secret(root, path):
                found.secrets.add(path)
    included, stores = _named_files([f"{root}/{path}" for path in configs])
    found.secrets.update(_inside(root, stores))
    for path in [*configs, *_inside(root, included)]:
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
    verdict = rule.by_name(path) or rule.by_content(path, read_file(f"{root}/{path}", rule.SMALL) or b"")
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
    return [path[len(root) + 1 :] for path in real if path.startswith(f"{root}/") and os.path.isfile(path)]


def _named_files(configs: list[str]) -> tuple[list[str], list[str]]:
    """The files that these configs and the user's own include, under any condition, and the secret ones they name."""
    settings_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    users = [os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig"), f"{settings_home}/git/config"]
    included = [config for config in configs if os.path.islink(config)]
    stores: list[str] = []
    # A relative store is found from where git runs: the top of the checkout, or a bare repository itself.
    pending = [(config, Path(config).parent) for config in (*configs, *users)]
    while pending and len(included) < _MAX_CONFIGS:
        config, git_folder = pending.pop()
        for key, value in _settings_naming_files(config):
            if re.fullmatch(_INCLUDE, key):
                path = os.path.join(os.path.dirname(config), os.path.expanduser(value))
                if path not in included:
                    included.append(path)
                    pending.append((path, git_folder))
            else:
                named = _paths_in_command(value) if key.endswith(".helper") else [value]
                places = (git_folder, git_folder.parent)
                stores += [os.path.join(place, os.path.expanduser(path)) for path in named for place in places]
    return included, stores


def _settings_naming_files(config: str) -> list[tuple[str, str]]:
    text = (read_file(os.path.realpath(config), rule.SMALL) or b"").lower()
    if not any(word in text for word in (b"include", b"helper", b"cookiefile", b"sslkey")):
        return []  # which saves starting git
    arguments = ("config", "-z", "--file", config, "--get-regexp", f"^({_INCLUDE}|{_SECRET_FILE})$".replace("?:", ""))
    try:
        printed = git.run(None, *arguments, ok=(0, 1), timeout=git.QUICK_SECONDS)
    except git.GitError:
        return []
    return [item.partition("\n")[::2] for item in os.fsdecode(printed).split("\0")[:-1]]


def _paths_in_command(command: str) -> list[str]:
    """Each word of a credential helper that may be a file, as in `store --file=.git/creds` or `!cat token`."""
    try:
        words = shlex.split(re.sub("[;()]", " ", command))
    except ValueError:
        words = command.split()
    return [word.rpartition("=")[2].replace("$HOME", "~") for word in words[1:]]
