"""Run records on disk: which run is found, which is removed, what a gate allows, and what damage costs."""

import errno
import fcntl
import json
import os
import time

import pytest

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.api import changes, records, running
from cloche_sandbox.channel.messages import Ended
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.clock import timestamp
from cloche_sandbox.records import approval, directories, history, journal, reviewed
from cloche_sandbox.records.outcome import Outcome
from cloche_sandbox.records.results import result_of
from cloche_sandbox.records.state import ChangeSummary, DirectoryId, Gate, RunState, RunStatus
from cloche_sandbox.records.store import Busy, Record, Store

HELD = ChangeSummary("held")
UNCHANGED = ChangeSummary("none")


@pytest.fixture
def caller(tmp_path):
    return Caller({"HOME": str(tmp_path)}, tmp_path)


@pytest.fixture
def store(caller):
    return Store(caller.environ)


def past_run(store, run_id="run", status=RunStatus.FAILURE, **fields):
    with store.create(run_id) as record:
        record.write(RunState(run_id, status, **{"started_at": timestamp(), **fields}))
        record.live.rmdir()
    return record


# Removing.


def long_ago(path):
    then = time.time() - (history.KEPT_DAYS + 1) * history.DAY_SECONDS
    os.utime(path, (then, then))


def test_pruning_takes_only_old_runs_that_are_sure_to_hold_nothing(store):
    past_run(store, "empty", changes=UNCHANGED)
    past_run(store, "held", changes=HELD)
    past_run(store, "partly-applied", changes=ChangeSummary("applied", excluded=1))
    past_run(store, "uncollected")
    (past_run(store, "damaged").folder / "run.json").write_text("{")
    in_use = past_run(store, "in-use", changes=UNCHANGED)
    for path in store.folder.glob("runs/*/run.json"):
        long_ago(path)
    past_run(store, "recent", changes=UNCHANGED)
    with in_use:
        history.prune_daily(store)
    assert sorted(store.ids()) == ["damaged", "held", "in-use", "partly-applied", "recent", "uncollected"]


# Finding.


@pytest.mark.parametrize("prefix", ["", "ab"])
def test_a_prefix_must_name_one_run(store, tmp_path, prefix):
    past_run(store, "abc")
    if prefix:
        past_run(store, "abd")
    with pytest.raises(ClocheError, match="an id that starts with"):
        store.find(prefix, tmp_path)


def test_a_folder_whose_name_only_begins_as_a_workspaces_has_none_of_its_runs(store, tmp_path):
    past_run(store, workspaces=[f"{tmp_path}/app"])
    assert store.find(None, tmp_path / "app/deep").id == "run"
    with pytest.raises(ClocheError, match="No run was started"):
        store.find(None, tmp_path / "app-two")


def test_the_latest_run_is_the_last_to_start_and_not_the_last_to_be_written(store, tmp_path):
    now = time.time()
    for run_id, began, written in [("oldest", 300, 10), ("latest", 100, 20), ("older", 200, 30)]:
        record = past_run(store, run_id, started_at=timestamp(now - began), started_from=str(tmp_path))
        os.utime(record.folder, (now - written, now - written))
    assert store.find(None, tmp_path).id == "latest"


@pytest.mark.parametrize(("generation", "run_id"), [(0, None), (7, "mistyped")], ids=["an inode alone", "a wrong id"])
def test_a_moved_workspaces_run_is_not_guessed(store, tmp_path, monkeypatch, generation, run_id):
    same = DirectoryId(1, generation)
    monkeypatch.setattr(directories, "identity", lambda _: same)
    past_run(store, workspaces=["/gone"], workspace_ids=[same])
    with pytest.raises(ClocheError, match="No run"):
        directories.find_run(store, run_id, tmp_path)


def test_a_link_to_a_workspace_does_not_have_its_identity(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    assert directories.identity(str(tmp_path))
    assert directories.identity(str(tmp_path / "link")) is None


def test_what_was_read_in_another_workspace_does_not_stand_for_what_was_read_here(store):
    read, unread, elsewhere = (
        past_run(store, run_id, workspaces=[place], changes=HELD)
        for run_id, place in [("read", "/here"), ("unread", "/here"), ("elsewhere", "/there")]
    )
    for record in (read, unread, elsewhere):
        (record.folder / "changes.json").touch()
        os.utime(record.folder / "changes.json", (1, 1))
    reviewed.note(read)
    reviewed.note(elsewhere)
    with pytest.raises(ClocheError, match="You last read run read,"):
        reviewed.require_latest_is_meant(unread)


# Locks.


def test_no_sweep_can_come_between_making_a_record_and_locking_it(store, monkeypatch):
    lock = Record.lock
    refused = []

    def lock_after_trying_the_stores(record):
        descriptor = os.open(store.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            refused.append("a sweep")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            refused.append("a new run")
        os.close(descriptor)
        return lock(record)

    monkeypatch.setattr(Record, "lock", lock_after_trying_the_stores)
    store.create("run").unlock()
    assert refused == ["a sweep"]
    refused.clear()
    with store.taking_over(store.record("run")):
        assert refused == ["a sweep", "a new run"]


COMMANDS = {
    "approve": lambda caller: records.approve("run", caller=caller),
    "apply": lambda caller: changes.apply("run", caller=caller),
    "undo": lambda caller: changes.undo("run", caller=caller),
    "export": lambda caller: changes.export("out", "run", caller=caller),
    "resume": lambda caller: running.resume("run", caller=caller),
    "shell": lambda caller: running.open_shell("run", {}, None, caller, None),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_run_that_is_in_use_is_not_acted_on(store, caller, command):
    with past_run(store), pytest.raises(Busy):
        COMMANDS[command](caller)


def test_a_run_that_has_yet_to_write_its_state_is_not_listed_as_damaged(store):
    with store.create("starting") as record:
        assert store.newest_first() == []
        record.live.rmdir()
        assert [found.state.status for found in store.newest_first()] == [RunStatus.DAMAGED]


# Gates.


def at_a_gate(store, status=RunStatus.PAUSED, *, timeout=0, approves=True):
    return past_run(store, status=status, gate=Gate("1", "ship", "", timeout, approves, since=time.time() - 100))


@pytest.mark.parametrize("timeout", [0, 1000])
def test_a_gate_that_approves_by_default_waits_for_its_time(store, timeout):
    with pytest.raises(ClocheError, match="is waiting for approval"):
        approval.require_open(at_a_gate(store, timeout=timeout))


def test_a_gate_that_runs_out_is_denied_unless_it_approves(store):
    record = at_a_gate(store, timeout=1, approves=False)
    with pytest.raises(ClocheError, match="was denied: its time ran out"):
        approval.require_open(record)
    assert list(journal.read(record)) == []


def test_a_denial_cannot_be_overturned(store):
    with pytest.raises(ClocheError, match="is not waiting"):
        approval.decide(at_a_gate(store, RunStatus.DENIED), "", deny=False)


def test_an_approval_after_half_a_frame_can_be_read(store):
    record = at_a_gate(store)
    (record.folder / journal.FILE).write_bytes(journal.packed(journal.Resumed())[:-3])
    approval.decide(record, "go", deny=False)
    assert [entry.body for entry in journal.read(record)] == [b"go"]


# Damage.


def test_a_record_of_a_later_cloche_is_not_guessed_at(store):
    record = past_run(store)
    (record.folder / "run.json").write_text(json.dumps({"version": 99, "run_id": "run", "status": "success"}))
    with pytest.raises(ClocheError, match="format version 99"):
        record.read()


def test_a_write_that_fails_leaves_the_earlier_state(store, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    record = past_run(store, changes=HELD)
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        record.write(RunState("run", RunStatus.SUCCESS), durable=True)
    assert record.read().changes == HELD
    assert [path.name for path in record.folder.iterdir()] == ["run.json"]


def test_nothing_after_a_damaged_entry_of_the_journal_is_believed(store):
    record = past_run(store)
    damaged = journal.StepEnd(Ended("0", "no such status", "", 0.0), "")
    for entry in (journal.Resumed(), damaged, journal.Approval("1", "", b"")):
        journal.append(record, entry)
    assert list(journal.read(record)) == [journal.Resumed()]


@pytest.mark.parametrize("status", [status for status in RunStatus if status is not RunStatus.SUCCESS])
def test_only_a_success_is_reported_as_one(status):
    result = result_of(Outcome(RunState("run", status)))
    assert result["success"] is False
    assert result["status"] != "SUCCESS"
