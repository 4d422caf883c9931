"""Tells the files that make sense only together, as a database and its write-ahead log do."""

import hashlib
from collections.abc import Iterable

from cloche_sandbox.changes.model.change_set import Change, Key
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.model.nodes import Blobs, Node
from cloche_sandbox.core.paths import ancestors

_LOGS = ("-wal", "-shm", "-journal", ".wal")  # SQLite's, and DuckDB's
_HEADER_BYTES = 16
_MIN_DATABASE_BYTES = 512
_DIGEST_OF_NOTHING = hashlib.sha256().hexdigest()
# What marks the data folder of PostgreSQL, MySQL, MongoDB, LMDB, and LevelDB or RocksDB.
_FOLDER_MARKS = ("PG_VERSION", "ibdata1", "WiredTiger", "data.mdb", "CURRENT")


def main_file(path: str) -> str:
    """Gives the database whose log a path would be, or else the path itself."""
    for suffix in _LOGS:
        if path.endswith(suffix):
            return path.removesuffix(suffix)
    return path


def key_of(change: Change) -> Key:
    """Gives the key of the database that a changed file would be part of."""
    return change.area, main_file(change.path)


def logs(path: str) -> list[str]:
    """Lists each name that a database's logs can have."""
    return [path + suffix for suffix in _LOGS]


def family(path: str) -> list[str]:
    """Lists a database's file and its logs."""
    return [path, *logs(path)]


def holds_data(path: str, node: Node | None) -> bool:
    """Tells whether one of a database's files has anything in it that could be lost.

    A program that only reads may leave an empty log behind, and SQLite's index of it, which it builds afresh.
    """
    if node is None or path.endswith("-shm"):
        return False
    return node.type != "file" or node.content != _DIGEST_OF_NOTHING


def _is_header(start: bytes) -> bool:
    return start.startswith(b"SQLite format 3\0") or start[8:12] == b"DUCK"


def is_database(nodes: Iterable[Node | None], blobs: Blobs) -> bool:
    """Tells whether any of these frozen files begins as a database does."""
    files = (node for node in nodes if node and node.type == "file" and node.size >= _MIN_DATABASE_BYTES)
    return any(_is_header(blobs.start(node, _HEADER_BYTES)) for node in files)


def is_database_at(host: HostTree, path: str) -> bool:
    """Tells whether a file in a workspace begins as a database does."""
    return _is_header(host.start(path, _HEADER_BYTES))


def is_in_data_folder(host: HostTree, path: str) -> bool:
    """Tells whether a path lies in the folder of a database that has many files."""
    return any(host.info(f"{folder}/{mark}") for folder in ancestors(path) for mark in _FOLDER_MARKS)
