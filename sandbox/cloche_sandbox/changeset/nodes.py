"""What is at a path, and the file `blobs` in which a run's record keeps the content of files."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from cloche_runner.errors import ClocheError
from cloche_runner.frames import CHUNK


class Node(NamedTuple):
    type: Literal["file", "dir", "link", "special"]
    mode: int = 0
    content: str = ""  # a file's SHA-256, or a link's target
    size: int = 0
    offset: int = 0  # in `blobs`
    mtime: int = 0


def same(one: Node | None, other: Node | None) -> bool:
    return (one and one[:3]) == (other and other[:3])


class Blobs:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "blobs"

    def pieces(self, node: Node) -> Iterator[bytes]:
        """A file's content. It ends in an error unless it is exactly what was frozen."""
        digest, end = hashlib.sha256(), node.offset + node.size
        if node.size:
            with self.path.open("rb", buffering=0) as file:
                for offset in range(node.offset, end, CHUNK):
                    digest.update(data := os.pread(file.fileno(), min(CHUNK, end - offset), offset))
                    yield data
        if digest.hexdigest() != node.content:
            raise ClocheError(f"{self.path} is damaged, so this run's changes cannot be used; run the recipe again.")

    def read(self, node: Node) -> bytes:
        return b"".join(self.pieces(node))

    def write(self, node: Node, path: str, *, sync: bool = False) -> None:
        """Make `path`, which must not exist. A directory is left open to its owner, to be filled."""
        if node.type == "dir":
            os.mkdir(path, node.mode & 0o777 | 0o700)
        elif node.type == "link":
            os.symlink(node.content, path)
        elif node.type == "special":
            os.mkfifo(path)
        else:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines(self.pieces(node))
                file.flush()
                os.fchmod(file.fileno(), node.mode)
                os.utime(file.fileno(), ns=(node.mtime, node.mtime))
                if sync:
                    os.fsync(file.fileno())
