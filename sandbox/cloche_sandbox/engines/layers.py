"""How an area gets into the container: mounted copy-on-write, or copied into a volume. Both give the same changes."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cloche_runner.shared import file_tree
from cloche_runner.shared.frames import pack
from cloche_sandbox.core.paths import ancestors
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.scanning import Scan

# redirect_dir lets directories be renamed, and xino keeps the inode numbers that tell which were.
_OVERLAY = "redirect_dir=on,xino=on,index=off,metacopy=off"

Owner = tuple[int, int]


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


def volume(target: str, labels: dict[str, str], options: dict[str, str], *, read_only: bool = False) -> dict[str, Any]:
    """Anonymous, so that it goes when the container does."""
    details = {"NoCopy": True, "Labels": labels, "DriverConfig": {"Name": "local", "Options": options}}
    return {"Type": "volume", "Target": target, "ReadOnly": read_only, "VolumeOptions": details}


def bind(source: str, target: str) -> dict[str, Any]:
    """Not recursive: a mount below a read-only bind would be writable."""
    return {"Type": "bind", "Source": source, "Target": target, "ReadOnly": True, "BindOptions": {"NonRecursive": True}}


def mount(area: Area, scan: Scan, folder: Path, owner: Owner, labels: dict[str, str]) -> dict[str, Any]:
    """Lay out an area's layers in `folder`."""
    upper = folder / "upper"
    upper.mkdir(parents=True)
    if area.source is None:
        _own(upper, 0o755, owner)
        return volume(area.path, labels, {"type": "none", "o": "bind", "device": str(upper)})
    _mask(area.source, scan, upper)
    # The kernel splits these options at commas and colons, which the link's name does not have.
    (folder / "lower").symlink_to(area.source)
    if area.role == "mount":
        # Unlike a read-only bind, this also cuts off the sockets and FIFOs inside.
        layers = f"lowerdir={upper}:{folder}/lower"
    else:
        (folder / "work").mkdir()
        layers = f"lowerdir={folder}/lower,upperdir={upper},workdir={folder}/work,{_OVERLAY}"
    return volume(area.path, labels, {"type": "overlay", "device": "overlay", "o": layers})


def _own(path: Path, mode: int, owner: Owner) -> None:
    if os.geteuid() == 0:
        os.chown(path, *owner)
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
        _own(layer / path, info.st_mode, (info.st_uid, info.st_gid))


def written(source: str, folder: Path) -> list[tuple[str, int, int]]:
    """Where to look for changes: each path in the upper layer, with its inode there and below if a directory."""
    found = []
    file_tree.unlock_path(str(folder / "upper"), os.lstat(folder / "upper"))
    for path, info in file_tree.walk(upper := str(folder / "upper")):
        below = 0  # also for a directory that is closed to us, which the runner then reports whole
        listed = stat.S_ISDIR(info.st_mode) and os.access(f"{upper}/{path}", os.R_OK | os.X_OK)
        if listed and os.path.isdir(lower := f"{source}/{path}"):
            below = os.lstat(lower).st_ino
        found.append((path, info.st_ino, below))
    return found


def copy(index: int, area: Area, scan: Scan) -> Iterator[bytes]:
    """The frames that fill an area's volume."""
    hidden, pending = set(scan.hidden), [""] if area.source else []
    while pending:
        folder = pending.pop()
        for name in scan.listing.get(folder, ()):
            if (path := f"{folder}/{name}" if folder else name) in hidden:
                continue
            try:
                info = os.lstat(source := f"{area.source}/{path}")
                if path in scan.rewritten:
                    header = {"kind": "entry", "root": index, "path": path, "type": "file", "more": False}
                    yield pack({**header, "mode": stat.S_IMODE(info.st_mode), "mtime": 0}, scan.rewritten[path])
                    continue
                yield from file_tree.entry_frames(index, path, source, info)
            except (FileNotFoundError, PermissionError):
                continue  # gone since the scan, or closed to steps under a mount too
            if stat.S_ISDIR(info.st_mode):
                pending.append(path)
