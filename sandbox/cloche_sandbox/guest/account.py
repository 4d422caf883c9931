"""Who steps are: their uid, name and home, and the writable places that they expect."""

import os
import pwd
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_policy import folders
from cloche_sandbox.core.cache import cached_folder
from cloche_sandbox.engines.docker.container import HOSTNAME
from cloche_sandbox.workspace.areas import PROGRAMS, Workspace, holder


class Account(NamedTuple):
    uid: int
    gid: int
    name: str
    home: str


def choose(workspace: Workspace, environ: Mapping[str, str], *, rootless: bool) -> Account:
    """The caller; for root, the workspace's owner. Under a rootless engine, uid 0 is the caller."""
    uid, gid = (0, 0) if rootless else (os.geteuid(), os.getegid())
    if uid == 0 and not rootless and (source := workspace.main.source):
        uid, gid = (info := os.stat(source)).st_uid, info.st_gid
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = "user"
    home = os.path.normpath(folders.home(environ))
    taken = home in ("/", "/tmp", "/usr", "/etc") or holder(home, workspace.areas) or home == workspace.main.path
    return Account(uid, gid, name, "/home/cloche" if taken or re.search("[:\n]", home) else home)


def umask() -> int:
    """The caller's. `os.umask` tells it only by changing it, which other threads would feel."""
    found = re.search(r"(?m)^Umask:\s*([0-7]+)", Path("/proc/self/status").read_text(errors="replace"))
    return int(found[1], 8) if found else 0o022


def etc_files(account: Account, cache: Path) -> Path:
    users = {0: ("root", 0, "/root"), 65534: ("nobody", 65534, "/"), account.uid: (account.name, *account[1::2])}
    groups = {0: "root", 65534: "nogroup"}
    groups.setdefault(account.gid, account.name)
    files = {
        "passwd": "".join(f"{name}:x:{uid}:{gid}::{home}:/bin/bash\n" for uid, (name, gid, home) in users.items()),
        "group": "".join(f"{name}:x:{gid}:\n" for gid, name in groups.items()),
        "hosts": f"127.0.0.1 localhost {HOSTNAME}\n",
    }

    def write(folder: Path) -> None:
        for name, text in files.items():
            (folder / name).write_bytes(os.fsencode(text))

    return cached_folder(cache, "etc", files, write)


def tmpfs(account: Account, mounted: list[str], memory: int) -> dict[str, str]:
    """The sizes keep the usual ones together under the memory limit."""
    sizes = {"/tmp": memory // 4, "/var/tmp": memory // 8, account.home: memory // 4, PROGRAMS: 16 << 20}
    for path in map(Path, mounted):
        # The engine makes a mount's parents as root, but cargo and rustup write to theirs.
        if account.uid and str(path).startswith(f"{account.home}/."):
            parents = [parent for parent in path.parents if Path(account.home) in parent.parents]
            sizes |= {str(p): memory // 4 for p in parents if not any(map(p.is_relative_to, mounted))}
    # `uid` because a workspace below one of these would otherwise leave it root's.
    options = f"rw,exec,nosuid,nodev,uid={account.uid},gid={account.gid}"
    return {
        path: f"{options},size={size},mode={'1777' if path.endswith('/tmp') else '755'}"
        for path, size in sizes.items()
        if path not in mounted
    }
