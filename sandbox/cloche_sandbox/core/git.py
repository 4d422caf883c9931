"""Git on the host. A checkout may be a stranger's, so nothing that its config names is ever run."""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared.errors import ClocheError

OLDEST = (2, 30)
# An empty fsmonitor, since git before 2.36 would run a program named `false`.
_INERT = (
    *("core.fsmonitor=", "core.hooksPath=/dev/null", "core.alternateRefsCommand=true", "protocol.allow=never"),
    *("gc.auto=0", "maintenance.auto=false", "submodule.recurse=false", "safe.directory=*"),
)
QUICK_SECONDS = 60

untrusted: set[str] = set()  # the workspaces of the runs that this process starts or opens


class GitError(ClocheError):
    pass


class Repository(NamedTuple):
    top: str
    git_dir: str
    common_dir: str


def read_small(path: Path) -> str:
    """A short regular file's text, or nothing. A link is not followed, and a FIFO does not block."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.read(1 << 20)) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else ""
    except OSError:
        return ""


def repository_at(top: Path) -> Repository | None:
    """A git directory elsewhere counts only if it points back at this checkout."""
    marker = top / ".git"
    if marker.is_symlink():
        return None
    if marker.is_dir():
        own = (marker / "HEAD").is_file() and not os.path.lexists(marker / "commondir")
        return Repository(str(top), str(marker), str(marker)) if own else None
    if not (pointer := read_small(marker)).startswith("gitdir: ") or "\0" in pointer:
        return None
    git_dir = Path(os.path.realpath(top / pointer[8:].rstrip("\r\n")))
    if git_dir.is_relative_to(top):
        return None
    back = read_small(git_dir / "gitdir").rstrip("\r\n")
    if back and git_dir.parent.name == "worktrees" and os.path.realpath(git_dir / back) == str(marker):
        return Repository(str(top), str(git_dir), str(git_dir.parents[1]))
    worktree = re.search(r'(?m)^\s*worktree = "?(.*?)"?$', read_small(git_dir / "config"))
    if worktree and os.path.realpath(git_dir / worktree[1]) == str(top):
        return Repository(str(top), str(git_dir), str(git_dir))
    return None


def branch(repository: Repository) -> str | None:
    head = read_small(Path(repository.git_dir, "HEAD")).strip()
    return head[16:1040] if head.startswith("ref: refs/heads/") and not head.endswith("/.invalid") else None


def _search_path(repository: Repository | None) -> str:
    """PATH without the checkout's own folders, which an activated environment may have put there.

    Otherwise a checkout could ship the `git` that runs here, or the `gpg` that git runs.
    """
    checkouts = tuple(f"{path}/" for path in [*untrusted, *([repository.top] if repository else [])])
    folders = [folder for folder in os.get_exec_path() if folder.startswith("/")]
    return os.pathsep.join(
        folder
        for folder in folders
        if not f"{folder}/".startswith(checkouts) and not f"{os.path.realpath(folder)}/".startswith(checkouts)
    )


@cache
def version(program: str) -> str:
    """Raises ClocheError for a git older than those on which the guards here have been tried."""
    printed = subprocess.run([program, "--version"], capture_output=True, cwd="/", stdin=subprocess.DEVNULL).stdout
    found = re.search(r"(\d+)\.(\d+)[\d.]*", os.fsdecode(printed))
    if not found or (int(found[1]), int(found[2])) < OLDEST:
        named = f"git {found[0]}" if found else "not a git that tells its version"
        raise ClocheError(f"{program} is {named}. Cloche needs git {OLDEST[0]}.{OLDEST[1]} or later; upgrade it.")
    return found[0]


def run(
    repository: Repository | None,
    *arguments: str,
    stdin: bytes = b"",
    ok: Iterable[int] = (0,),
    timeout: float | None = None,
    variables: dict[str, str] | None = None,
    settings: Iterable[str] = (),
    may_ask: bool = False,
) -> bytes:
    """Returns what git printed. With `may_ask` it keeps the terminal, as a signing program needs for a passphrase."""
    search_path = _search_path(repository)
    if not (program := shutil.which("git", path=search_path)):
        raise GitError("git is not installed")
    version(program)
    kept = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or name in kept}
    environment |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0", **(variables or {})}
    environment["PATH"] = search_path
    place = [f"--git-dir={repository.git_dir}", f"--work-tree={repository.top}"] if repository else []
    command = [program, *(part for setting in (*_INERT, *settings) for part in ("-c", setting)), *place, *arguments]
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            env=environment,
            cwd=repository.top if repository else "/",
            timeout=timeout,
            start_new_session=not may_ask,  # otherwise Ctrl-C is ours to handle
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} did not finish in {timeout} s") from None
    if done.returncode not in ok:
        raise GitError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()[-500:]}")
    return done.stdout


def _listing(repository: Repository | None, *arguments: str, stdin: bytes = b"") -> list[str]:
    """Nothing, when git is missing or cannot read the repository."""
    try:
        printed = run(repository, *arguments, stdin=stdin, ok=(0, 1), timeout=QUICK_SECONDS)
    except GitError:
        return []
    return os.fsdecode(printed).split("\0")[:-1]


def tracked(repository: Repository, paths: list[str]) -> set[str]:
    """The tracked files at or below these paths, and perhaps others."""
    few = [f":(literal){path}" for path in paths] if len(paths) < 50 else []
    return set(_listing(repository, "ls-files", "-z", "--recurse-submodules", "--", *few))


def ignored(repository: Repository, paths: list[str]) -> set[str]:
    """A path ends in a slash if it is a directory."""
    # Without the index, since with it git refuses a path below a link or in a submodule.
    stdin = os.fsencode("".join(f"./{path}\0" for path in paths))
    found = [path[2:] for path in _listing(repository, "check-ignore", "--no-index", "-z", "--stdin", stdin=stdin)]
    return set(found) - tracked(repository, found) if found else set()


def without_filters(repository: Repository) -> list[str]:
    """Settings for a command that writes the index, which may pass a recently changed file through its filter."""
    printed = run(repository, "config", "-z", "--name-only", "--get-regexp", r"^filter\.", ok=(0, 1))
    keys = os.fsdecode(printed).split("\0")[:-1]
    for key in keys:
        if "=" in key:  # git would take the rest of the name for the value
            raise GitError(f"The git setting {key} cannot be switched off, since its name has a '='; remove it.")
    return [f"{key}=" for key in keys]


def paths_in_config(repository: Repository) -> list[Path]:
    """The hooks, programs and further config that the repository's config names."""
    found = _listing(
        repository,
        "config",
        "-z",
        "--type=path",
        "--get-regexp",
        r"^(core\.(hookspath|fsmonitor)|include(if\..*)?\.path)$",
    )
    pairs = (item.partition("\n")[::2] for item in found)
    return [Path(repository.top if key.startswith("core.") else repository.git_dir, value) for key, value in pairs]
