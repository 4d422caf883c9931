"""Finds the files that git's config names."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_sandbox.core.git import QUICK_SECONDS, Git, GitError
from cloche_sandbox.workspace.hiding.listing import read_file
from cloche_sandbox.workspace.places import with_home

# The keys whose values are files, one expression for each field of `NamedFiles`.
_INCLUDE_KEY = r"include(if\..*)?\.path"
_SECRET_KEY = r"(http|credential)\.(.*\.)?(cookiefile|sslkey|proxysslkey|helper)"
_NEEDED_KEY = r"core\.(hookspath|excludesfile|attributesfile)|commit\.template"
# A config that has one of those keys has one of these words.
_CLUES = (
    *(b"include", b"helper", b"cookiefile", b"sslkey"),
    *(b"excludesfile", b"attributesfile", b"hookspath", b"template"),
)
_MAX_CONFIGS = 100
_MAX_CONFIG_BYTES = 1 << 20


class NamedFiles(NamedTuple):
    """Holds the files that config names, as absolute paths that need not exist."""

    included: list[str]  # more config, whether or not its condition holds now
    secret: list[str]  # credential stores, cookies and keys
    needed: list[str]  # hooks, and lists of ignores and attributes


def named_files(configs: list[str], git: Git) -> NamedFiles:
    """Finds what these configs and the user's own name, directly or through those that they include."""
    environ = git.environ
    named = NamedFiles(included=[config for config in configs if os.path.islink(config)], secret=[], needed=[])
    pending = [(config, Path(config).parent) for config in (*configs, *_users_configs(environ))]
    while pending and len(named.included) < _MAX_CONFIGS:
        config, git_folder = pending.pop()
        for key, value in _settings_naming_files(config, git):
            if re.fullmatch(_INCLUDE_KEY, key):
                path = os.path.join(os.path.dirname(config), with_home(value, environ))
                if path not in named.included:
                    named.included.append(path)
                    pending.append((path, git_folder))
            elif re.fullmatch(_SECRET_KEY, key):
                paths = _paths_in_command(value) if key.endswith(".helper") else [value]
                for path in paths:
                    named.secret.extend(_possible_places(path, git_folder, environ))
            else:
                named.needed.extend(_possible_places(value, git_folder, environ))
    return named


def _users_configs(environ: Mapping[str, str]) -> list[str]:
    in_home = environ.get("GIT_CONFIG_GLOBAL") or with_home("~/.gitconfig", environ)
    settings_folder = environ.get("XDG_CONFIG_HOME") or with_home("~/.config", environ)
    # The git that reads them runs in `/`, so that is where a relative path starts.
    return [os.path.join("/", path) for path in (in_home, f"{settings_folder}/git/config")]


def _possible_places(path: str, git_folder: Path, environ: Mapping[str, str]) -> list[str]:
    """Starts a relative path from where git may run: a bare repository itself, or the top of the checkout."""
    return [os.path.join(start, with_home(path, environ)) for start in (git_folder, git_folder.parent)]


def _settings_naming_files(config: str, git: Git) -> list[tuple[str, str]]:
    """Reads the key and the value of each setting in one config that may name a file."""
    text = (read_file(os.path.realpath(config), _MAX_CONFIG_BYTES) or b"").lower()
    if not any(clue in text for clue in _CLUES):
        return []  # which saves starting git
    arguments = ("config", "-z", "--file", config, "--get-regexp", f"^({_INCLUDE_KEY}|{_SECRET_KEY}|{_NEEDED_KEY})$")
    try:
        printed = git.run(None, *arguments, ok=(0, 1), timeout=QUICK_SECONDS)
    except GitError:
        return []
    settings = []
    for item in os.fsdecode(printed).split("\0")[:-1]:
        key, _, value = item.partition("\n")
        settings.append((key, value))
    return settings


def _paths_in_command(command: str) -> list[str]:
    """Lists each argument of a credential helper that may be a file, as in `store --file=.git/creds` or `!cat key`."""
    try:
        words = shlex.split(re.sub("[;()]", " ", command))
    except ValueError:
        words = command.split()
    arguments = words[1:]
    return [argument.rpartition("=")[2].replace("$HOME", "~") for argument in arguments]
