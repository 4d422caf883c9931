"""The directories that a run is never given unasked: they hold far more than one project, or a user's secrets."""

import os
from collections.abc import Mapping
from pathlib import Path

from cloche_policy import folders

_SHARED = (
    *("/home", "/Users", "/root", "/tmp", "/var", "/var/tmp", "/var/lib", "/var/log", "/opt", "/srv", "/mnt", "/media"),
    *("/usr", "/usr/local", "/usr/bin", "/usr/lib", "/bin", "/sbin", "/lib", "/lib64", "/boot", "/run", "/run/user"),
)
_SHARED_TREES = ("/etc", "/proc", "/sys", "/dev", "/.cloche", "/run/secrets", "/run/credentials", "/run/keys")
_SHARED_IN_HOME = (".local", ".cargo", ".claude", ".codex")
# The folders in which each program has one of its own: the variable that moves each, and its usual place in HOME.
_XDG = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_CACHE_HOME": ".cache",
}
_PROGRAMS_IN_HOME = ("snap", "Library")

# Stores of secrets are refused even when they are checkouts, as a password store often is.
_STORE_NAMES = (".ssh", ".gnupg", ".password-store", ".passage", ".aws", ".kube")
_STORES_IN_HOME = (".docker", ".azure", ".secrets", ".credentials", ".pki", ".mozilla", ".thunderbird")
_STORES_IN_XDG = ("gh", "gcloud", "keyrings", "kwalletd", "gopass", "pass", "password-store", "sops", "age", "op")
_STORE_VARIABLES = (
    *("PASSWORD_STORE_DIR", "GNUPGHOME", "DOCKER_CONFIG", "GH_CONFIG_DIR", "CLOUDSDK_CONFIG", "AZURE_CONFIG_DIR"),
    "CREDENTIALS_DIRECTORY",
)
# What shows a store wherever it lies: pass, gopass, GnuPG, GNOME's keyring, Firefox and Chromium.
_STORE_MARKS = (".gpg-id", ".age-recipients", "private-keys-v1.d", "login.keyring", "key4.db", "Login Data")


def can_be_workspace(path: Path, environ: Mapping[str, str]) -> bool:
    """Where programs keep their own files, only a checkout can be one, such as an editor's settings."""
    if _is_shared(path, environ) or _is_in_store(path, environ):
        return False
    if not (owned := _program_folder(path, environ)):
        return True
    inside = [folder for folder in (path, *path.parents) if folder.is_relative_to(owned)]
    return any(os.path.lexists(folder / ".git") and not _is_shared(folder, environ) for folder in inside)


def can_be_prefix(path: Path, environ: Mapping[str, str]) -> bool:
    """Whether the folder above a program's `bin` is an installation. `~/.fly`, say, is also where its token is."""
    if _is_shared(path, environ) or _is_in_store(path, environ):
        return False
    return path != _program_folder(path, environ) or any(os.path.isdir(path / name) for name in ("lib", "libexec"))


def _real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def _xdg_folders(environ: Mapping[str, str]) -> list[Path]:
    usual = [folders.home(environ) / name for name in _XDG.values()]
    moved = [Path(environ[name]) for name in _XDG if environ.get(name, "").startswith("/")]
    return [_real(folder) for folder in (*usual, *moved)]


def _is_shared(path: Path, environ: Mapping[str, str]) -> bool:
    home = _real(folders.home(environ))
    return (
        home.is_relative_to(path)
        or str(path) in _SHARED
        or str(path.parent) in ("/home", "/Users", "/run/user")
        or path in [*(_real(home / name) for name in _SHARED_IN_HOME), *_xdg_folders(environ)]
        or any(path.is_relative_to(tree) for tree in _SHARED_TREES)
    )


def _is_in_store(path: Path, environ: Mapping[str, str]) -> bool:
    stores = [folders.home(environ) / name for name in (*_STORE_NAMES, *_STORES_IN_HOME)]
    stores += [folder / name for folder in _xdg_folders(environ) for name in _STORES_IN_XDG]
    stores += [Path(environ[name]) for name in _STORE_VARIABLES if environ.get(name, "").startswith("/")]
    existing = [_real(store) for store in stores if os.path.exists(store)]
    if any(path.is_relative_to(store) for store in existing) or not set(path.parts).isdisjoint(_STORE_NAMES):
        return True
    marked = (f for f in (path, *path.parents) if any(os.path.lexists(f"{f}/{mark}") for mark in _STORE_MARKS))
    return any(not _is_shared(folder, environ) for folder in marked)


def _program_folder(path: Path, environ: Mapping[str, str]) -> Path | None:
    """The folder of one program's own that holds the path: `~/.name`, `~/.config/name` and their like."""
    home = _real(folders.home(environ))
    for folder in _xdg_folders(environ):
        if path.is_relative_to(folder) and path != folder and not home.is_relative_to(folder):
            owned = folder / path.relative_to(folder).parts[0]
            # People also keep scratch work in the cache, where only a program's top folder has its token.
            return None if folder.name in (".cache", "cache") and path != owned else owned
    if path.is_relative_to(home) and path != home:
        first = path.relative_to(home).parts[0]
        if first.startswith(".") or first in _PROGRAMS_IN_HOME:
            return home / first
    return None
