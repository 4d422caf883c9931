"""What steps may read beyond the workspace: this machine's programs, the bundle, and granted mounts and tools."""

import glob
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_policy import folders
from cloche_policy.model import Policy
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.environment import find_program
from cloche_sandbox.core.repository import read_small
from cloche_sandbox.workspace.areas import Area, Workspace, amplihack_home, holder, outside_links
from cloche_sandbox.workspace.places import can_be_prefix

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
MASKED = ("/usr/local/etc", "/usr/etc")
_ETC = (
    *("alternatives", "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates/extracted", "os-release"),
    *("pki/ca-trust/extracted", "pki/tls/certs", "services", "protocols", "ld.so.cache", "localtime"),
    *("java-*", "maven/m2.conf", "maven/logging"),
)
# The variable that moves it, its usual place in HOME, and its parts. Never the whole folder, which may hold tokens.
TOOLCHAINS = (
    ("PYENV_ROOT", ".pyenv", ("versions", "shims", "libexec", "bin", "pyenv.d", "version")),
    ("CARGO_HOME", ".cargo", ("bin",)),
    ("RUSTUP_HOME", ".rustup", ("toolchains", "settings.toml")),
    ("NVM_DIR", ".nvm", ("versions",)),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", ("cpython-*", "pypy-*")),
)
_RUNNER_IMAGES = ("/opt/hostedtoolcache",)


class Granted(NamedTuple):
    areas: list[Area]
    files: dict[str, str]  # path inside -> file here
    programs: dict[str, str]  # name on PATH -> path inside


def host_binds(workspace: Workspace, environ: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The paths that the `host` image shows, and the variables that find the toolchains among them."""
    paths = [path for path in SYSTEM if not os.path.islink(path)]
    paths += [*(path for name in _ETC for path in glob.glob(f"/etc/{name}")), *_RUNNER_IMAGES]
    variables: dict[str, str] = {}
    for variable, usual, parts in TOOLCHAINS:
        moved = environ.get(variable, "").startswith("/")
        folder = os.path.normpath(environ[variable] if moved else folders.home(environ) / usual)
        if os.path.isdir(folder) and not holder(folder, workspace.areas):
            paths += [path for part in parts for path in glob.glob(f"{glob.escape(folder)}/{part}")]
            variables |= {variable: folder} if moved else {}
    return [path for path in paths if os.path.exists(path)], variables


def search_path(visible: list[str], environ: Mapping[str, str]) -> str:
    """The operator's PATH, less what steps cannot see."""
    roots = tuple(f"{path}/" for path in (*SYSTEM, *visible))
    entries = [entry for entry in environ.get("PATH", "").split(":") if f"{os.path.normpath(entry)}/".startswith(roots)]
    return ":".join(dict.fromkeys([*entries, "/usr/local/bin", "/usr/bin", "/bin"]))


def grants(workspace: Workspace, policy: Policy, tools: list[str], caller: Caller) -> Granted:
    environ = caller.environ
    home = folders.home(environ)
    wanted = [home / mount[2:] if mount.startswith("~/") else caller.cwd / mount for mount in policy.workspace.mounts]
    if missing := [path for path in wanted if not (path.is_dir() or path.is_file())]:
        raise ClocheError(f"Cannot mount {missing[0]}: it is not a file or a directory.")
    bundle = Path(amplihack_home(workspace, environ), "amplifier-bundle")
    if bundle.is_dir() and not holder(os.path.realpath(bundle.parent), workspace.areas):
        wanted.append(bundle)
    programs = {}
    for tool in tools:
        if not (found := find_program(tool, environ)):
            raise ClocheError(f"--tool {tool}: no such program is on your PATH.")
        program = outside_links(caller.cwd / found, workspace.areas)
        programs[Path(found).name] = str(program)
        if not program.is_relative_to("/usr"):
            wanted.append(_prefix(program, environ))
    granted = Granted([], {}, programs)
    for path in sorted({Path(os.path.normpath(path)) for path in wanted}):
        real = outside_links(path, workspace.areas)
        if str(path) == "/" or path == home:
            raise ClocheError(f"Cannot mount {path} as a whole; name the directories in it that steps need.")
        if holder(real, workspace.areas) or any(path.is_relative_to(area.path) for area in granted.areas):
            continue
        if real.is_dir():
            granted.areas.append(Area(str(path), "mount", str(real)))
        else:
            granted.files[str(path)] = str(real)
    return granted


def _prefix(program: Path, environ: Mapping[str, str]) -> Path:
    """Where a program was installed; the file alone if that place is shared with other things."""
    if packages := [path for path in program.parents if path.name == "node_modules"]:
        return packages[-1]
    if program.parent.name in ("bin", "sbin") and can_be_prefix(program.parents[1], environ):
        return program.parents[1]
    return program


def venv_warning(workspace: Workspace, visible: list[str]) -> list[str]:
    """Without its interpreter, an activated `.venv` silently runs another Python."""
    for folder in dict.fromkeys([workspace.directory, workspace.main.path]):
        if read_small(Path(folder, ".venv/pyvenv.cfg")):
            python = Path(os.path.realpath(f"{folder}/.venv/bin/python"))
            if not any(python.is_relative_to(os.path.realpath(path)) for path in visible):
                return [
                    f"Warning: .venv runs on {python}, which steps cannot see; if you trust it, add --tool {python}"
                ]
    return []


def git_lfs(workspace: Workspace, environ: Mapping[str, str]) -> list[str]:
    """The operator's git-lfs, if a repository of the run uses LFS and the program is not the machine's own."""
    found = find_program("git-lfs", environ)
    uses = any(area.repository and os.path.isdir(f"{area.repository.common_dir}/lfs") for area in workspace.areas)
    if not (found and uses) or os.path.realpath(found).startswith("/usr/") or holder(found, workspace.areas):
        return []
    return [found]


def asset_resolver(workspace: Workspace, environ: Mapping[str, str]) -> str:
    """amplihack's helper program, if the operator has it."""
    home = folders.home(environ)
    path = f"{environ.get('PATH', '')}:{home}/.local/bin:{home}/.cargo/bin"
    found = shutil.which(environ.get("AMPLIHACK_ASSET_RESOLVER") or "amplihack-asset-resolver", path=path)
    return found if found and found.startswith("/") and not holder(found, workspace.areas) else ""
