"""What is refused, left out or marked when a run's report of its files is frozen."""

import hashlib
import os
import threading
from contextlib import closing

import pytest

from cloche_runner.shared import file_tree
from cloche_runner.shared.frames import FrameError
from cloche_sandbox.changes.freezing import baseline, freezer, noting
from cloche_sandbox.changes.model.change_set import EDITED, HIDDEN, TOO_LARGE, UNREADABLE
from cloche_sandbox.changes.model.host_tree import HostTree
from cloche_sandbox.changes.model.nodes import UNKNOWN, Blobs
from cloche_sandbox.changes.rules import ignoring
from cloche_sandbox.channel.messages import FileData, FileEntry
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.scanning import Scan
from tests.support.reported import DATABASE, RESULTS, ReportedRun, file, folder, gone, link, problems

TOKEN = b"M4deUp-t0ken-0123456789"
SECRETS = {"MY_TOKEN": TOKEN.decode()}


@pytest.fixture
def run(tmp_path):
    return ReportedRun(tmp_path)


@pytest.mark.parametrize(
    ("report", "said"),
    [
        ([FileData(False, body=b"x")], "out of order"),
        ([file("a", more=True), file("b")], "out of order"),
        ([file("a", more=True)], "cut short"),
        ([file("a"), gone("a")], "not asked for"),
        ([file("a", area=-1)], "not asked for"),
        ([file("a", area=2)], "not asked for"),
        ([file("a\0b")], "not plain"),
        ([file("./a")], "not plain"),
        ([file("\ud800")], "not plain"),
        ([link("a", "b\0")], "not plain"),
        ([link("a", "")], "not plain"),
        ([link("a", "b"), file("a/f")], "not a directory"),
    ],
)
def test_a_report_that_makes_no_sense_is_refused(run, report, said):
    with pytest.raises(FrameError, match=said):
        run.freeze(*report)


def test_no_change_is_taken_for_a_mount(tmp_path):
    made = freezer.Freezer(tmp_path, [Area("/data", "mount", "/data")], 100, None)
    with closing(made), pytest.raises(FrameError, match="not asked for"):
        made.take(file("a"))


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 1), ("MAX_PATH_BYTES", 5)])
def test_a_report_is_bounded(run, monkeypatch, limit, value):
    monkeypatch.setattr(freezer, limit, value)
    with pytest.raises(FrameError, match="changed paths"):
        run.freeze(link("a", "xx"), link("b", "xx"))


def test_holes_are_bounded_over_the_whole_report(run, monkeypatch):
    monkeypatch.setattr(file_tree, "MAX_HOLES", 10)
    with pytest.raises(FrameError, match="a hole"):
        run.freeze(file("a", more=True), FileData(False, 6), file("b", more=True), FileData(False, 6))


def test_no_mode_sets_an_id(run):
    frozen = run.freeze(folder("d", 0o7755), file("f", mode=0o7755))
    assert [change.after.mode for change in frozen.changes] == [0o1755, 0o755]


def test_a_shared_directory_keeps_its_group_bit(run):
    run.sh("mkdir d; chmod 2755 d")
    assert run.freeze(folder("d", 0o755)).changes == []


def test_what_git_writes_is_kept_only_if_it_is_whole_and_fits(tmp_path):
    def produce(write):
        for _ in range(100):
            write(b"0123456789")
        return True

    with closing(freezer.Freezer(tmp_path, [], 25, None)) as made:
        assert made.store(lambda _: False) is None
        assert made.store(produce) is None
    assert (tmp_path / "blobs").stat().st_size == 30


def test_a_failed_freeze_gives_back_its_space_and_keeps_the_earlier_content(run):
    areas = run.freeze(file("a", b"earlier")).areas
    again = freezer.Freezer(run.record.folder, areas, 100, None)
    again.take(file("b", b"later"))
    again.abandon()
    assert run.stored() == b"earlier"


def test_a_secret_across_two_frames_is_cut_from_a_temporary_file(run):
    run.freeze(file("t", TOKEN[:9], area=RESULTS, more=True), FileData(False, body=TOKEN[9:]), secrets=SECRETS)
    assert TOKEN[9:] not in run.stored()


def test_what_only_begins_like_a_secret_keeps_its_place(run):
    start = TOKEN[:9]
    report = [file("t", start, area=RESULTS, more=True), FileData(True, 3), FileData(False, body=start)]
    [change] = run.freeze(*report, secrets=SECRETS).private
    assert Blobs(run.record.folder).read(change.after) == start + bytes(3) + start


@pytest.mark.parametrize("name", [".GIT", "git~1", ".git. ", ".git:stream", ".g\u200cit", "a\\.git", ".git\\a"])
def test_no_spelling_of_dot_git_is_a_change_to_apply(run, name):
    frozen = run.freeze(file(name), file(".gitx"))
    assert list(problems(frozen)) == [".gitx"]


def test_a_file_below_a_hidden_folder_is_not_stored(run):
    run.write({"keys/id": TOKEN})
    assert problems(run.freeze(file("keys/id"), hidden=["keys"])) == {"keys/id": HIDDEN}
    assert TOKEN not in run.stored()


def test_a_hidden_folder_is_not_listed_when_its_parent_goes(run):
    run.write({"d/keys/id": TOKEN})
    assert list(problems(run.freeze(gone("d"), hidden=["d/keys"]))) == ["d"]


def test_an_edit_is_not_carried_to_a_hidden_name_of_the_file(run):
    run.sh("echo 0 > a; ln a hidden")
    frozen = run.freeze(file("a"), hidden=["hidden"], unreplaced=["0/a", "0/hidden"])
    assert problems(frozen) == {"a": ""}


def test_two_edits_of_one_file_are_not_carried_to_its_third_name(run):
    run.sh("echo 0 > a; ln a b; ln a c")
    frozen = run.freeze(file("a", b"1"), file("b", b"2"), unreplaced=["0/a", "0/b", "0/c"])
    assert list(problems(frozen)) == ["a", "b"]


def test_a_hidden_file_is_no_companion_of_a_database(run):
    run.write({"a.db": DATABASE, "a.db-wal": TOKEN, "b.db": DATABASE})
    frozen = run.freeze(file("a.db", DATABASE + b"1"), file("b.db-wal"), hidden=["a.db-wal", "b.db"])
    assert [each.path for each in frozen.companions] == ["a.db-shm", "a.db-journal", "a.db.wal"]


def test_the_users_file_is_stored_only_if_it_changed(run):
    run.write({"a": b"same"})
    run.freeze(file("a", b"same"), meanwhile="echo private > a")
    assert run.stored() == b"same"


def test_the_users_files_are_stored_within_the_disk_limit(run):
    run.write({"a": b"x" * 6000, "b": b"x" * 6000})
    frozen = run.freeze(gone("a"), gone("b"), file("c", b"y" * 9000), disk=10_000)
    assert problems(frozen) == {"a": "", "b": TOO_LARGE, "c": ""}


def test_a_file_of_the_users_with_too_many_holes_is_not_hashed(run, monkeypatch):
    monkeypatch.setattr(file_tree, "MAX_HOLES", 10)
    run.sh("truncate -s 2M a")
    assert problems(run.freeze(gone("a"))) == {"a": TOO_LARGE}


def test_a_file_that_the_user_cannot_read_is_not_replaced(run, monkeypatch):
    def refuse(*_):
        raise PermissionError

    run.write({"a": b"0"})
    monkeypatch.setattr(HostTree, "_open", refuse)  # root can read any file
    assert problems(run.freeze(file("a"))) == {"a": UNREADABLE}


def test_special_files_are_neither_made_nor_removed(run):
    run.sh("mkfifo users")
    assert run.freeze(FileEntry(0, "runs", "special", 0), gone("users")).changes == []


def test_a_resumed_run_takes_no_edit_of_the_users_for_what_it_saw(run):
    run.write({"a": b"0"})
    run.freeze(file("a"), meanwhile="echo mine > a")
    assert problems(run.freeze(file("a"))) == {"a": EDITED}


def ignored(frozen):
    return [change.path for change in frozen.changes if change.ignored]


def test_the_runs_rules_fold_no_edit_and_nothing_that_is_tracked(run):
    run.ignore(b"")
    run.write({"node_modules/edited": b"0", "node_modules/tracked": b"0"})
    run.sh("git add node_modules/tracked; rm node_modules/tracked")
    written = [file(f"node_modules/{name}") for name in ("edited", "new", "tracked")]
    assert ignored(run.freeze(file(".gitignore", b"node_modules\n"), *written)) == ["node_modules/new"]


def test_rules_that_are_too_long_fold_nothing(run, monkeypatch):
    monkeypatch.setattr(ignoring, "MAX_RULES_BYTES", 3)
    assert ignored(run.freeze(file(".gitignore", b"node_modules\n"), folder("node_modules"))) == []


def test_an_old_folder_does_not_become_a_virtual_environment(run):
    run.write({"src/old": b"0"})
    assert ignored(run.freeze(file("src/pyvenv.cfg"), file("src/new.py"))) == []


def test_new_rules_that_ignore_themselves_in_an_old_folder_are_shown(run):
    run.write({"node_modules/old": b"0"})
    assert ignored(run.freeze(file("node_modules/.gitignore", b"*\n"), file("node_modules/x"))) == ["node_modules/x"]


def hashed(run, noted=None, hidden=()):
    noted = noted or baseline.Baseline(noting.note(str(run.dir)))
    return [path for path, _ in noted.hash_files(str(run.dir), set(hidden), threading.Event())]


def test_hidden_files_are_not_hashed(run):
    run.write({"a": b"0", ".env": TOKEN, "keys/id": TOKEN, "keys/deep/id": TOKEN, ".git/config": TOKEN})
    assert hashed(run, hidden=[".env", "keys"]) == ["a"]


def test_a_file_that_went_in_changed_is_not_hashed(run):
    run.write({"config": TOKEN, "a": b"0"})
    scans = [Scan([], {"config": b""}, [], {"": ["config", "a"]})]
    with baseline.Watch(run.record.live) as watch:
        watch.start_noting([Area(str(run.dir), "workspace", str(run.dir))])
        watch.start_hashing(scans)
        watch._hashing.join()
    written = (run.record.live / baseline.FILE).read_text()
    assert hashlib.sha256(b"0").hexdigest() in written
    assert hashlib.sha256(TOKEN).hexdigest() not in written


def test_an_edit_before_the_hash_is_not_taken_for_what_the_run_saw(run):
    run.write({"a": b"0"})
    noted = baseline.Baseline(noting.note(str(run.dir)))
    run.write({"a": b"mine"})
    host = HostTree(str(run.dir))
    assert hashed(run, noted) == []
    assert noted.node("a", host.info("a"), host.node("a")) == UNKNOWN


def test_an_edit_that_keeps_size_and_time_changes_a_files_identity(run):
    run.write({"a": b"0"})
    first = (run.dir / "a").stat()
    while (run.dir / "a").stat().st_ctime_ns == first.st_ctime_ns:
        run.write({"a": b"1"})
        os.utime(run.dir / "a", ns=(first.st_atime_ns, first.st_mtime_ns))
    assert noting.identity((run.dir / "a").stat()) != noting.identity(first)


def test_hashing_is_bounded(run, monkeypatch):
    monkeypatch.setattr(baseline, "MAX_HASHED", 1)
    run.write({"a": b"0", "b": b"0"})
    assert len(hashed(run)) == 1
    run.sh("rm a b; truncate -s 2M large")
    assert hashed(run) == []


def test_a_killed_run_keeps_the_hashes_before_a_line_that_was_cut_short(run):
    (run.record.live / baseline.FILE).write_text('[0, "a", "digest"]\n[0, "b", "dig')
    [found] = baseline.recall(run.record.live, [Area(str(run.dir), "workspace", str(run.dir))], 0)
    assert found.contents == {"a": "digest"}


def test_a_new_folder_is_not_folded_while_anything_in_it_is_shown(run):
    run.ignore(b"new/.gitignore\n")
    assert ignored(run.freeze(folder("new"), file("new/.gitignore"), file("new/source"))) == ["new/.gitignore"]


def test_a_directory_that_becomes_a_link_while_it_is_noted_is_not_entered(run):
    run.sh("mkdir ../outside; touch ../outside/f; ln -s ../outside link")
    with pytest.raises(OSError):
        noting._look_at(str(run.dir / "link"))


def test_the_noting_process_takes_no_module_from_the_workspace(run, monkeypatch):
    run.write({"array.py": b"raise SystemExit(1)"})
    monkeypatch.setenv("PYTHONPATH", str(run.dir))
    with baseline.Watch(run.record.live) as watch:
        watch.start_noting([Area(str(run.dir), "workspace", str(run.dir))])
        watch.start_hashing([Scan([], {}, [], {"": ["array.py"]})])
        watch.await_identities()
    assert watch.baselines[0].had("array.py")


def test_a_killed_run_of_format_version_1_saw_no_file_that_was_written_after_it_began(run):
    run.write({"a": b"0"})
    areas = [Area(str(run.dir), "workspace", str(run.dir))]
    written = (run.dir / "a").stat().st_ctime_ns
    seen = [baseline.recall(run.record.live, areas, began)[0].had("a") for began in (written - 1, written)]
    assert seen == [False, True]


def test_a_directory_is_shown_if_its_mode_changed_or_it_cannot_be_applied(run):
    run.sh("mkdir -m 700 opened both")
    report = [folder("opened", 0o777), file("opened/f"), folder("both"), file("both/f"), folder("new"), file("new/f")]
    frozen = run.freeze(*report, meanwhile="rmdir both")
    assert [change.path for change in frozen.visible() if change.has_folder] == ["both", "opened"]
