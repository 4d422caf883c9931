"""What a runner that had been taken over might report."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from cloche_runner.shared.file_tree import MAX_HOLES
from cloche_runner.shared.frames import FrameError
from cloche_sandbox.changes.freezing.freezer import Freezer
from cloche_sandbox.workspace.areas import Area

FILE = {"kind": "entry", "root": 0, "path": "f", "type": "file", "mode": 0o644, "more": True}


@pytest.fixture
def freezer(tmp_path):
    stage = SimpleNamespace(areas=[Area("/workspace", "workspace", None)], setup={"disk": 100})
    with closing(Freezer(tmp_path, stage, None)) as made:
        yield made


@pytest.mark.parametrize("path", ["../f", "a/../../f", "/f", "a//f", ""])
def test_a_path_that_is_not_plain(freezer, path):
    with pytest.raises(FrameError, match="not plain"):
        freezer.take(FILE | {"path": path}, b"")


@pytest.mark.parametrize(("hole", "body"), [(-1, b""), (MAX_HOLES + 1, b""), (1, b"x")])
def test_a_hole_that_cannot_be(freezer, hole, body):
    freezer.take(FILE, b"data")
    with pytest.raises(FrameError, match="a hole"):
        freezer.take({"kind": "data", "more": True, "hole": hole}, body)


def test_holes_make_no_room_for_data(freezer):
    freezer.take(FILE, b"")
    freezer.take({"kind": "data", "more": True, "hole": 1000}, b"")
    with pytest.raises(FrameError, match="more file content"):
        freezer.take({"kind": "data", "more": False}, bytes(101))
