"""What is noted of a workspace before its run."""

import errno
import os
import resource

import pytest

from cloche_sandbox.changes.freezing import baseline
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.scanning import Scan


@pytest.fixture
def area(tmp_path):
    for name in ("tree/d", "tree/empty", "outside", "live"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("tree/d/é", os.fsdecode(b"tree/\xff\n"), "tree/late", "outside/f"):
        (tmp_path / name).touch()
    (tmp_path / "tree/link").symlink_to("../outside")
    return Area(f"{tmp_path}/tree", "workspace", f"{tmp_path}/tree")


def watched(area, live, listing):
    with baseline.Watch(live) as watch:
        watch.start_noting([area])
        watch.start_hashing([Scan([], {}, [], listing)])
        watch.await_identities()
        return watch.baselines[0]


def test_a_file_made_after_the_scan_is_not_one_that_the_run_saw(area, tmp_path):
    odd = os.fsdecode(b"\xff\n")
    found = watched(area, tmp_path / "live", {"": ["d", odd, "gone"], "d": ["é"]})
    assert [path for path in ("d/é", odd, "late", "gone", "empty/f") if found.had(path)] == ["d/é", odd]


def test_a_dead_run_keeps_its_notes_and_they_follow_no_link(area, tmp_path):
    watched(area, tmp_path / "live", {})
    [found] = baseline.recall(tmp_path / "live", [area], 0)
    assert [path for path in ("d/é", "link", "link/f") if found.had(path)] == ["d/é", "link"]


def test_no_step_starts_if_the_notes_cannot_be_written(area, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            watched(area, tmp_path / "live", {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
