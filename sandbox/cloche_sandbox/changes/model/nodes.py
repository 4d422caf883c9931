"""Describes what is at a path, and reads the file `blobs`, in which a run's record keeps the content of files."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import CHUNK


class Node(NamedTuple):
    """Describes a file, a directory, a link or a special file."""

    type: Literal["file", "dir", "link", "special"]
    mode: int = 0
    content: str = ""  # a file's SHA-256, or a link's target
    size: int = 0
    offset: int = 0  # in `blobs`
    mtime: int = 0


UNKNOWN = Node("special", content="unknown")
Piece = bytes | int  # of a file: data, or the length of a hole


def filled(piece: Piece) -> Iterator[bytes]:
    """Yields a piece as bytes, with zeros for a hole."""
    if isinstance(piece, bytes):
        yield piece
        return
    zeros = bytes(min(piece, CHUNK))
    for offset in range(0, piece, CHUNK):
        yield zeros[: piece - offset]


def is_folder(node: Node | None) -> bool:
    """Tells whether there is a node, and it is a directory."""
    return bool(node and node.type == "dir")


def same(one: Node | None, other: Node | None) -> bool:
    """Tells whether two nodes have the same type, mode and content, or are both absent."""
    if one is None or other is None:
        return one is other
    return one.type == other.type and one.mode == other.mode and one.content == other.content


class Blobs:
    """Reads the content of frozen files from a record's folder."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "blobs"

    def pieces(self, node: Node) -> Iterator[bytes]:
        """Yields a file's content. It ends in an error unless it is exactly what was frozen."""
        for piece in self.sparse_pieces(node):
            yield from filled(piece)

    def start(self, node: Node, size: int) -> bytes:
        """Reads a file's first bytes, unchecked."""
        with self.path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), min(size, node.size), node.offset)

    def sparse_pieces(self, node: Node) -> Iterator[Piece]:
        """Yields a file's content as `pieces` does, but with its holes."""
        digest = hashlib.sha256()
        if node.size:
            with self.path.open("rb", buffering=0) as file:
                for piece in file_tree.pieces(file.fileno(), node.offset, node.offset + node.size):
                    for data in filled(piece):
                        digest.update(data)
                    yield piece
        if digest.hexdigest() != node.content:
            raise ClocheError(f"{self.path} is damaged, so this run's changes cannot be used; run the recipe again.")

    def read(self, node: Node) -> bytes:
        """Reads a file's whole content."""
        return b"".join(self.pieces(node))

    def write(self, node: Node, path: str, *, sync: bool = False) -> None:
        """Makes `path`, which must not exist. A directory is left open to its owner, to be filled."""
        if node.type == "dir":
            os.mkdir(path, (node.mode & 0o777) | stat.S_IRWXU)
        elif node.type == "link":
            os.symlink(node.content, path)
        elif node.type == "special":
            os.mkfifo(path)
        else:
            self._write_file(node, path, sync=sync)

    def _write_file(self, node: Node, path: str, *, sync: bool) -> None:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            for piece in self.sparse_pieces(node):
                if isinstance(piece, int):
                    file.truncate(file.seek(piece, os.SEEK_CUR))
                else:
                    file.write(piece)
            file.flush()
            os.fchmod(file.fileno(), node.mode)
            os.utime(file.fileno(), ns=(node.mtime, node.mtime))
            if sync:
                os.fsync(file.fileno())
