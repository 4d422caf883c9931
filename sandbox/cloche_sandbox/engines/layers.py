"""The layers of an overlay, which any engine on this machine's kernel can mount.

In an area's folder, `lower` is a link to the user's directory. `upper` starts with the masks of hidden files, and
takes what steps write. `work` is the kernel's.
"""

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared import file_tree
from cloche_sandbox.core.paths import ancestors
from cloche_sandbox.engines.base import Overlay, User
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.scanning import Scan

# redirect_dir lets directories be renamed, and xino keeps the inode numbers that tell which were.
_WRITABLE = "redirect_dir=on,xino=on,index=off,metacopy=off"


class Written(NamedTuple):
    """A path in an upper layer. The runner gets it as a list."""

    path: str
    inode: int
    inode_below: int  # of the directory that was there before, if one was


def why_not_mount(areas: list[Area], live: Path) -> str:
    """What rules an overlay out, if anything does."""
    if re.search(r'[,:\\"]', str(live)):
        return f"the state directory's path has a comma, colon, quote or backslash: {live}"
    points = _mount_points()
    holding = [point for point in points if live.resolve().is_relative_to(point)]
    if holding and points[max(holding, key=len)] == "overlay":  # it takes no whiteouts, and cannot be an upper layer
        return f"the state directory is on an overlay itself: {live}"
    for area in areas:
        if area.source and live.is_relative_to(area.source):
            return f"the state directory lies inside {area.source}"
        if area.source and (inner := [point for point in points if point.startswith(f"{area.source}/")]):
            return f"{inner[0]} is a mount point inside {area.source}"
    return ""


def _mount_points() -> dict[str, str]:
    """Each mount point of this machine, with its type of file system."""
    points = {}
    with open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            point = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), line.split()[4])
            points[os.fsdecode(point)] = os.fsdecode(line.partition(b" - ")[2].split()[0])
    return points


def lay_out_empty(folder: Path, owner: User) -> str:
    """Makes the folder that stands for an area which starts empty, and returns its path."""
    upper = upper_layer(folder)
    upper.mkdir(parents=True)
    _own(upper, 0o755, owner)
    return str(upper)


def lay_out(area: Area, source: str, scan: Scan, folder: Path) -> Overlay:
    """Makes the layers over an area's source, in `folder`."""
    upper_layer(folder).mkdir(parents=True)
    _mask(source, scan, upper_layer(folder))
    # The kernel splits its options at commas and colons, which the link's name does not have.
    (folder / "lower").symlink_to(source)
    is_writable = area.role != "mount"
    if is_writable:
        (folder / "work").mkdir()
    return Overlay(area.path, str(folder), is_writable)


def upper_layer(folder: Path) -> Path:
    return folder / "upper"


def mount_options(overlay: Overlay) -> str:
    """What the kernel is told."""
    folder = overlay.folder
    if overlay.is_writable:
        return f"lowerdir={folder}/lower,upperdir={folder}/upper,workdir={folder}/work,{_WRITABLE}"
    # Unlike a read-only bind, this also cuts off the sockets and FIFOs inside.
    return f"lowerdir={folder}/upper:{folder}/lower"


def empty(overlay: Overlay) -> None:
    """Leaves layers that can be mounted, but show nothing of the user's or of the run's."""
    for layer in (Path(overlay.folder, "lower"), upper_layer(Path(overlay.folder))):
        file_tree.remove(str(layer))
        layer.mkdir()


def _own(path: Path, mode: int, owner: User) -> None:
    if os.geteuid() == 0:
        os.chown(path, owner.uid, owner.gid)
    path.chmod(stat.S_IMODE(mode))


def _mask(source: str, scan: Scan, layer: Path) -> None:
    """Whiteouts, not empty files, so that git sees nothing to stage."""
    parents = sorted({parent for path in (*scan.hidden, *scan.rewritten) for parent in ancestors(path)})
    for parent in parents:
        (layer / parent).mkdir()
    for path in scan.hidden:
        os.mknod(layer / path, stat.S_IFCHR, 0)
    for path, content in scan.rewritten.items():
        (layer / path).write_bytes(content)
    for path in [*scan.rewritten, *reversed(parents), ""]:  # this layer's modes and owners are the ones that show
        info = os.lstat(os.path.join(source, path))
        _own(layer / path, info.st_mode, User(info.st_uid, info.st_gid))


def written(source: str, folder: Path) -> list[Written]:
    """Where to look for changes: each path in the upper layer. No file there is opened."""
    upper = str(upper_layer(folder))
    file_tree.unlock_path(upper, os.lstat(upper))
    found = []
    for path, info in file_tree.walk(upper):
        below = 0  # also for a directory that is closed to us, which the runner then reports whole
        is_listed = stat.S_ISDIR(info.st_mode) and os.access(f"{upper}/{path}", os.R_OK | os.X_OK)
        if is_listed and os.path.isdir(f"{source}/{path}"):
            below = os.lstat(f"{source}/{path}").st_ino
        found.append(Written(path, info.st_ino, below))
    return found
