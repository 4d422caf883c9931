"""Where Cloche keeps its own files."""

import os
from collections.abc import Mapping
from pathlib import Path

JOURNALS = "applying"  # in the state folder


def home(environ: Mapping[str, str]) -> Path:
    named = environ.get("HOME", "")
    if named.startswith("/"):
        return Path(named)
    import pwd

    return Path(next((user.pw_dir for user in pwd.getpwall() if user.pw_uid == os.getuid()), "/tmp"))


def _folder(environ: Mapping[str, str], variable: str, fallback: str) -> Path:
    # A relative value would lead into the working directory, so it is ignored, as the XDG specification asks.
    named = environ.get(variable, "")
    return (Path(named) if named.startswith("/") else home(environ) / fallback) / "cloche"


def config_folder(environ: Mapping[str, str]) -> Path:
    return _folder(environ, "XDG_CONFIG_HOME", ".config")


def state_folder(environ: Mapping[str, str]) -> Path:
    return _folder(environ, "XDG_STATE_HOME", ".local/state")


def cache_folder(environ: Mapping[str, str]) -> Path:
    return _folder(environ, "XDG_CACHE_HOME", ".cache")
