"""What a runner that had been taken over might report."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from cloche_runner.shared import file_tree
from cloche_runner.shared.file_tree import MAX_HOLES
from cloche_runner.shared.frames import FrameError
from cloche_sandbox.changes.freezing.freezer import Freezer
from cloche_sandbox.changes.model import old_formats
from cloche_sandbox.changes.model.host_tree import HostTree, mark_of
from cloche_sandbox.changes.model.nodes import Node
from cloche_sandbox.channel.messages import FileData, FileEntry
from cloche_sandbox.core.codec import from_data, to_data
from cloche_sandbox.workspace.areas import Area

FILE = FileEntry(0, "f", "file", 0o644, more=True)


@pytest.fixture
def freezer(tmp_path):
    with closing(Freezer(tmp_path, [Area("/workspace", "workspace", None)], 100, None)) as made:
        yield made


@pytest.mark.parametrize("path", ["../f", "a/../../f", "/f", "a//f", ""])
def test_a_path_that_is_not_plain(freezer, path):
    with pytest.raises(FrameError, match="not plain"):
        freezer.take(FILE._replace(path=path))


@pytest.mark.parametrize(("hole", "body"), [(-1, b""), (MAX_HOLES + 1, b""), (1, b"x")])
def test_a_hole_that_cannot_be(freezer, hole, body):
    freezer.take(FILE._replace(body=b"data"))
    with pytest.raises(FrameError, match="a hole"):
        freezer.take(FileData(True, hole, body))


def test_holes_make_no_room_for_data(freezer):
    freezer.take(FILE)
    freezer.take(FileData(True, 1000))
    with pytest.raises(FrameError, match="more file content"):
        freezer.take(FileData(False, body=bytes(101)))


def test_a_file_dated_centuries_ahead_does_not_spoil_the_record(tmp_path, monkeypatch):
    (tmp_path / "f").touch()
    real = (tmp_path / "f").stat()
    far_off = SimpleNamespace(st_mode=real.st_mode, st_ino=real.st_ino, st_size=0, st_mtime_ns=1 << 70)
    monkeypatch.setattr(HostTree, "info", lambda *_: far_off)  # few file systems can hold such a time
    for record in (HostTree(str(tmp_path)).node("f"), mark_of(far_off)):
        assert from_data(type(record), to_data(record)) == record


def test_a_time_that_is_too_far_off_is_sent_and_migrated_as_the_nearest(tmp_path):
    (tmp_path / "f").touch()
    far_off = SimpleNamespace(st_mode=0o100644, st_size=0, st_blocks=0, st_mtime_ns=1 << 70)
    (frame,) = file_tree.file_frames(0, "f", str(tmp_path / "f"), far_off)
    assert str((1 << 63) - 1).encode() in frame
    assert from_data(Node, old_formats.node(["file", 0o644, "hash", 0, 0, 1 << 70])).mtime == (1 << 63) - 1
