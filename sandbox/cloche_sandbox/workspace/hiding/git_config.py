"""Finds the files that git's config names."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.core import git
from cloche_sandbox.core.git import QUICK_SECONDS, GitError
from cloche_sandbox.workspace.hiding.listing import read_file

_INCLUDE = r"include(if\..*)?\.path"
_SECRET = r"(http|credential)\.(.*\.)?(cookiefile|sslkey|proxysslkey|helper)"
_NEEDED = r"core\.(hookspath|excludesfile|attributesfile)|commit\.template"
_CLUES = (
    b"include",
    b"helper",
    b"cookiefile",
    b"sslkey",
    b"excludesfile",
    b"attributesfile",
    b"hookspath",
    b"template",
)
_MAX_CONFIGS = 100


class Named(NamedTuple):
    """Absolute paths, which need not exist."""

    included: list[str]  # more config, whether or not its condition holds now
    secret: list[str]  # credential stores, cookies and keys
    needed: list[str]  # hooks, and lists of ignores and attributes


def named_files(configs: list[str]) -> Named:
    """What these configs and the user's own name, directly or through those that they include."""
    settings_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    users = [os.environ.get("GIT_CONFIG_GLOBAL") or os.path.expanduser("~/.gitconfig"), f"{settings_home}/git/config"]
    named = Named([config for config in configs if os.path.islink(config)], [], [])
    pending = [(config, Path(config).parent) for config in (*configs, *users)]
    while pending and len(named.included) < _MAX_CONFIGS:
        config, git_folder = pending.pop()
        for key, value in _settings_naming_files(config):
            if re.fullmatch(_INCLUDE, key):
                path = os.path.join(os.path.dirname(config), os.path.expanduser(value))
                if path not in named.included:
                    named.included.append(path)
                    pending.append((path, git_folder))
                continue
            paths = _paths_in_command(value) if key.endswith(".helper") else [value]
            # A relative one is found from where git runs: a bare repository itself, or the top of the checkout.
            places = (git_folder, git_folder.parent)
            found = [os.path.join(place, os.path.expanduser(path)) for path in paths for place in places]
            (named.secret if re.fullmatch(_SECRET, key) else named.needed).extend(found)
    return named


def _settings_naming_files(config: str) -> list[tuple[str, str]]:
    text = (read_file(os.path.realpath(config), 1 << 20) or b"").lower()
    if not any(clue in text for clue in _CLUES):
        return []  # which saves starting git
    arguments = ("config", "-z", "--file", config, "--get-regexp", f"^({_INCLUDE}|{_SECRET}|{_NEEDED})$")
    try:
        printed = git.run(None, *arguments, ok=(0, 1), timeout=QUICK_SECONDS)
    except GitError:
        return []
    return [item.partition("\n")[::2] for item in os.fsdecode(printed).split("\0")[:-1]]


def _paths_in_command(command: str) -> list[str]:
    """Each word of a credential helper that may be a file, as in `store --file=.git/creds` or `!cat token`."""
    try:
        words = shlex.split(re.sub("[;()]", " ", command))
    except ValueError:
        words = command.split()
    return [word.rpartition("=")[2].replace("$HOME", "~") for word in words[1:]]
