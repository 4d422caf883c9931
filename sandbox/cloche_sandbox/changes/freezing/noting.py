"""Notes the identity of every file in a tree. No link is followed, and no file is opened.

A run starts this as a program, `noting.py ROOT > NOTES`, so that it works on another core while the tree is searched
for secrets and the container starts. It imports little, to start quickly.
"""

import marshal
import os
import stat
import sys
from array import array

# These are plain tuples, since `marshal` stores no other kind.
Packed = tuple[str, bytes, bytes]  # a directory's names joined by slashes, their identities, and their modes
Notes = tuple[dict[str, Packed], list[list[str]]]  # each directory, parents first; each group of hard links


def identity(info: os.stat_result) -> int:
    """Gives one number that differs once a file has been written, touched or replaced."""
    return hash((info.st_ino, info.st_ctime_ns, info.st_mtime_ns, info.st_size, info.st_mode))


def pack(found: dict[str, os.stat_result]) -> Packed:
    """Packs one directory's entries. Arrays are far quicker to store and load than a record for each file."""
    identities = array("q", map(identity, found.values()))
    modes = array("H", [info.st_mode for info in found.values()])
    return "/".join(found), identities.tobytes(), modes.tobytes()


def unpack(packed: Packed) -> list[tuple[str, int, int]]:
    """Lists each name in a directory, with its identity and its mode."""
    names, identities, modes = packed
    return list(zip(names.split("/"), array("q", identities), array("H", modes), strict=True)) if names else []


def _look_at(folder: str) -> dict[str, os.stat_result]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    found = {}
    try:
        for name in os.listdir(descriptor):
            try:
                found[name] = os.lstat(name, dir_fd=descriptor)
            except OSError:
                continue
    finally:
        os.close(descriptor)
    return found


def note(root: str) -> Notes:
    """Walks a tree, less what is in `.git`, and notes every entry.

    What cannot be looked at is left out, and so will count as a file that the user has made since.
    """
    folders: dict[str, Packed] = {}
    names_of: dict[tuple[int, int], list[str]] = {}
    pending = [""]
    while pending:
        folder = pending.pop()
        try:
            found = _look_at(f"{root}/{folder}")
        except OSError:
            continue
        folders[folder] = pack(found)
        prefix = f"{folder}/" if folder else ""
        for name, info in found.items():
            if stat.S_ISDIR(info.st_mode):
                if name != ".git":
                    pending.append(prefix + name)
            elif info.st_nlink > 1 and stat.S_ISREG(info.st_mode):
                names_of.setdefault((info.st_dev, info.st_ino), []).append(prefix + name)
    return folders, [paths for paths in names_of.values() if len(paths) > 1]


if __name__ == "__main__":
    notes = marshal.dumps(note(sys.argv[1]))
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as file:
            file.write(notes)
    except OSError as error:
        sys.exit(error.errno)  # as when the disk is full
