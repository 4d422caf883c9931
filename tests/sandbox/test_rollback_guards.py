"""What is kept, and what must wait, after an `apply` that was cut short."""

import fcntl

import pytest

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.applying import recovery
from cloche_sandbox.changes.applying.transaction_files import intent_log_of
from cloche_sandbox.records.store import Record
from tests.support.reported import ReportedRun, file, folder, mode_of


class Killed(BaseException):
    """Stands for the end of the process."""


@pytest.fixture
def run(tmp_path):
    return ReportedRun(tmp_path)


def cut_short(run):
    """Applies as far as the last step, which would make it final, and leaves all as a kill there does."""

    def die(*_, **__):
        raise Killed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Record, "write", die)
        patch.setattr(recovery, "_recover", lambda *_: False)
        run.apply()


def recover(run):
    return recovery.recover_all(run.store, run.caller)


def test_an_edit_after_the_kill_stays_and_the_old_file_goes_beside_it(run):
    run.write({"a": b"old"})
    run.freeze(file("a"))
    cut_short(run)
    run.write({"a": b"edited"})
    recover(run)
    assert run.files() == {"a": b"edited", "a.before-cloche": b"old"}


def test_a_second_rollback_replaces_nothing_that_the_first_put_aside(run):
    run.write({"a": b"old", "a.before-cloche": b"first", "d.kept-by-cloche/f": b"first"})
    run.freeze(file("a"), folder("d"))
    cut_short(run)
    run.write({"a": b"edited", "d/f": b"second"})
    recover(run)
    assert run.files() == {
        "a": b"edited",
        "a.before-cloche": b"first",
        "a.before-cloche-2": b"old",
        "d.kept-by-cloche/f": b"first",
        "d.kept-by-cloche/f-2": b"second",
    }


def test_an_edit_in_a_new_directory_is_kept(run):
    run.freeze(folder("d"), file("d/edited"), file("d/left"))
    cut_short(run)
    run.write({"d/edited": b"edited"})
    recover(run)
    assert run.files() == {"d.kept-by-cloche/edited": b"edited"}


def test_an_old_file_comes_back_though_its_directory_was_removed(run):
    run.write({"d/a": b"old"})
    run.freeze(file("d/a"))
    cut_short(run)
    run.sh("rm -r d")
    recover(run)
    assert run.files() == {"d/a": b"old"}


def test_a_transaction_that_is_still_going_is_not_rolled_back(run):
    run.freeze(file("a"))
    with recovery.exclusive(run.record, run.caller, [str(run.dir)]):
        intent_log_of(run.record).mkdir()
        assert recover(run) == ([], [])
        assert intent_log_of(run.record).exists()


def test_a_workspace_is_locked_in_its_new_place_too(run):
    with (
        recovery.exclusive(run.record, run.caller, ["/new"]),
        pytest.raises(BlockingIOError),
        recovery._locked(run.store, ["/new"], fcntl.LOCK_SH | fcntl.LOCK_NB),
    ):
        pass


@pytest.mark.parametrize(("place", "is_stopped"), [("", True), ("project/d", True), ("project-2", False)])
def test_a_stuck_rollback_stops_work_in_and_around_its_workspace_only(run, place, is_stopped):
    run.freeze(file("a"))
    cut_short(run)
    run.dir.rename(run.base / "away")
    [stuck] = recover(run).stuck
    assert stuck.stops([str(run.base / place)]) == is_stopped


def test_no_other_transaction_begins_where_one_is_stuck(run):
    run.freeze(file("a"))
    cut_short(run)
    run.dir.rename(run.base / "away")
    with (
        pytest.raises(ClocheError, match="cannot be put back yet"),
        recovery.exclusive(run.store.record("another"), run.caller, [str(run.dir)]),
    ):
        pass


def test_directories_get_their_modes_back(run):
    run.sh("mkdir -m 750 changed; mkdir -m 555 closed")
    run.freeze(folder("changed", 0o777), file("closed/a"))
    cut_short(run)
    recover(run)
    assert (mode_of(run.dir / "changed"), mode_of(run.dir / "closed"), run.files()) == (0o750, 0o555, {})
