"""Finds the secret files in a tree, which steps do not get to see."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from cloche_policy.model import Workspace
from cloche_runner import tree
from cloche_sandbox import git

SECRET_NAMES = (
    *(".env", ".env.*", ".envrc", ".netrc", ".npmrc", ".pypirc", ".git-credentials", ".pgpass", ".aws", ".ssh"),
    *(".gnupg", "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"),
    *("*.tfstate", "*.tfstate.backup", "*.p12", "*.pfx", "*.ppk"),
)
# These are as often certificates, which programs need, so their content decides.
MAYBE_KEYS = ("*.pem", "*.key", "id_*", "*_rsa", "*_ed25519", "*_ecdsa", "*_key")
_GIT_CONFIGS = ("config", "config.worktree")
_SECRET_KEYS = "api-?key|extraheader|pass|password|token|secret|helper|cookiefile"
_CONFIG_SECRETS = (
    (r'(?i)(proxy[ \t]*=[ \t]*"?)(?!\w+://)[^/\s]*@', r"\1"),
    (r"(?i)(\bhttps?://)[^/\s]*@", r"\1"),
    (r"(?i)(\w+://[^/\s:@]*):[^/\s]*@", r"\1@"),
    (
        rf"(?im)(^|\])[ \t#;]*[\w-]*(?:{_SECRET_KEYS})[ \t]*=(?:.*\\\r?\n)*.*",
        r"\1",
    ),
)


class Scan(NamedTuple):
    hidden: list[str]
    rewritten: dict[str, bytes]  # git configs, less their credentials
    checkouts: list[str]  # the directories that have a `.git`
    listing: dict[str, list[str]]  # the names in each directory when the run began


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """A pattern with a slash in it matches a whole path; any other matches a name at any depth."""
    by_name: list[str] = []
    by_path: list[str] = []
    for pattern in patterns:
        clean = pattern.rstrip("/")
        (by_path if "/" in clean else by_name).append(fnmatch.translate(clean.removeprefix("./").lstrip("/")))
    name, path = (re.compile("|".join(parts) or "(?!)").match for parts in (by_name, by_path))
    return lambda candidate: bool(name(candidate.rpartition("/")[2]) or path(candidate.lstrip("/")))


def ancestors(path: str) -> list[str]:
    """`a/b/c` gives `a` and `a/b`."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]


def _list(root: str) -> dict[str, list[str]]:
    listing, pending = {}, [""]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(f"{root}/{folder}") as found:
                entries = list(found)
        except PermissionError:
            continue  # closed to steps as well
        except (FileNotFoundError, NotADirectoryError):
            continue
        listing[folder] = [entry.name for entry in entries]
        prefix = folder and folder + "/"
        pending += [prefix + entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    return listing


def _named(listing: dict[str, list[str]], patterns: tuple[str, ...]) -> list[str]:
    """One search per directory, since a call per file costs 30 ms in a tree of 100,000."""
    clues = {max(re.split(r"\[.*\]|[*?]", pattern.rstrip("/").rpartition("/")[2]), key=len) for pattern in patterns}
    matches = matcher(patterns)
    found: list[str] = []
    for folder, names in listing.items():
        joined = "/".join(names)
        if present := [clue for clue in clues if clue in joined]:
            paths = (f"{folder}/{name}" if folder else name for name in names if any(c in name for c in present))
            found += filter(matches, paths)
    return found


def scan(root: str, repository: git.Repository | None, rules: Workspace, own: list[str], *, is_git_dir: bool) -> Scan:
    """`own` are Cloche's folders, which are hidden whatever the rules say."""
    listing = _list(root)
    configs = [
        f"{folder}/{name}".lstrip("/")
        for folder, names in listing.items()
        if (is_git_dir or ".git" in folder.split("/")) and "HEAD" in names
        for name in _GIT_CONFIGS
        if name in names
    ]
    rewritten = {}
    for path in configs:
        text = clean = git.read_small(Path(root, path))
        for pattern, replacement in _CONFIG_SECRETS:
            clean = re.sub(pattern, replacement, clean)
        if clean != text:
            rewritten[path] = os.fsencode(clean)
    hidden = set() if is_git_dir else _secrets(root, listing, repository, rules)
    hidden |= {os.path.relpath(path, root) for path in own if path.startswith(f"{root}/") and os.path.lexists(path)}
    topmost = sorted(path for path in hidden if hidden.isdisjoint(ancestors(path)))
    rewritten = {path: text for path, text in rewritten.items() if hidden.isdisjoint(ancestors(path))}
    checkouts = sorted(folder for folder, names in listing.items() if ".git" in names)
    return Scan(topmost, rewritten, checkouts, listing)


def _secrets(root: str, listing: dict[str, list[str]], repository: git.Repository | None, rules: Workspace) -> set[str]:
    certain = matcher((*SECRET_NAMES, *rules.hide))
    found = {
        path
        for path in _named(listing, (*SECRET_NAMES, *MAYBE_KEYS, *rules.hide))
        if "/.git/refs/" not in f"/{path}"
        and (certain(path) or re.search(r"(?m)^-----BEGIN [A-Z ]*PRIVATE KEY", git.read_small(Path(root, path))))
        and "pyvenv.cfg" not in listing.get(path, ())  # `.env` is also a usual name for a virtual environment
    }
    shown = matcher(rules.show)
    found = {path for path in found if not any(map(shown, [*ancestors(path), path]))}
    # Where a secret is a link, the file that it names is the secret.
    targets = (os.path.realpath(f"{root}/{path}") for path in found if os.path.islink(f"{root}/{path}"))
    found |= {os.path.relpath(path, root) for path in targets if path.startswith(f"{root}/") and os.path.isfile(path)}
    kept = git.tracked(repository, sorted(found)) if repository and found else set()
    for folder in found & listing.keys():
        below = [path for path, _ in tree.walk(root, folder)]
        if needed := {part for path in below if path in kept or shown(path) for part in (*ancestors(path), path)}:
            found |= set(below)
            kept |= needed
    return found - kept
