"""What `apply` and `undo` refuse, keep and write to disk, on changes that no sandbox had to make."""

import errno
import os
import time

import pytest

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.applying import assembly, on_disk, originals, refusal
from cloche_sandbox.changes.applying.refusal import Refused
from cloche_sandbox.changes.applying.transaction import ChangedMeanwhile, Transaction
from cloche_sandbox.changes.model.change_set import EDITED, TOO_LARGE
from cloche_sandbox.changes.model.history import Checkout, FileMove, History, Move, Stashed, StashMove
from cloche_sandbox.changes.model.host_tree import HostTree, hand_over
from cloche_sandbox.changes.model.nodes import UNKNOWN, Blobs
from cloche_sandbox.changes.rules import conflicts, moved
from cloche_sandbox.changes.rules.links import chain_leaves
from cloche_sandbox.changes.rules.selection import Selection
from cloche_sandbox.channel.messages import FileEntry
from cloche_sandbox.records.directories import identity
from tests.support.project import ORDINARY_UID
from tests.support.reported import DATABASE, ReportedRun, file, folder, gone, mode_of

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="is about root")


@pytest.fixture
def run(tmp_path):
    return ReportedRun(tmp_path)


@pytest.fixture
def before_the_swap(run, monkeypatch):
    """Runs a script when all is judged and built, and nothing has moved."""
    commit = Transaction.commit

    def arrange(script):
        def late(transaction, state):
            run.sh(script)
            commit(transaction, state)

        monkeypatch.setattr(Transaction, "commit", late)

    return arrange


def faults(action):
    with pytest.raises(Refused) as raised:
        action()
    return raised.value.paths


def test_a_file_that_did_not_fit_stops_everything(run):
    run.freeze(FileEntry(0, "big", "omitted", 0), file("a"))
    assert faults(run.apply) == {"big": TOO_LARGE}


def test_a_file_is_not_put_in_a_directory_that_is_gone(run):
    run.sh("mkdir d")
    run.freeze(file("d/f"))
    run.sh("rmdir d")
    assert faults(run.apply) == {"d/f": conflicts.NO_FOLDER}


def test_a_file_is_not_put_below_a_directory_that_the_run_removed(run):
    run.sh("mkdir -p d/e")
    run.freeze(gone("d"), file("d/e/f"))
    assert faults(run.apply) == {"d/e/f": conflicts.NO_FOLDER}


def test_the_same_content_without_the_runs_mode_is_a_conflict(run):
    run.write({"old": b"0"})
    run.freeze(file("new", mode=0o755), file("old", mode=0o755))
    run.write({"new": b"run", "old": b"run"})
    assert faults(run.apply) == {"new": EDITED, "old": EDITED}


def test_a_file_that_cannot_be_read_is_replaced_only_if_it_looks_untouched(run, monkeypatch):
    def refuse(*_):
        raise PermissionError

    run.write({"resized": b"0", "redated": b"0", "untouched": b"0"})
    run.freeze(file("resized"), file("redated"), file("untouched"))
    run.sh("touch -r resized stamp; echo mine > resized; touch -r stamp resized; touch -d @1 redated")
    monkeypatch.setattr(HostTree, "_open", refuse)  # root can read any file
    assert faults(run.apply) == {"redated": EDITED, "resized": EDITED}


@pytest.mark.parametrize(
    ("content", "log"),
    [(DATABASE, "db-journal"), (b"12345678DUCK".ljust(512, b"0"), "db.wal")],
    ids=["SQLite", "DuckDB"],
)
def test_a_database_is_not_put_under_the_users_log(run, content, log):
    run.write({"db": content})
    run.freeze(file("db", content + b"1"))
    run.write({log: b"mine"})
    assert faults(run.apply) == {"db": conflicts.LOG_CHANGED.format(log)}


def test_a_database_is_not_applied_without_the_log_that_the_run_saw(run):
    run.write({"db": DATABASE, "db-wal": b"rows"})
    run.freeze(file("db", DATABASE + b"1"))
    run.sh("rm db-wal")
    assert list(faults(run.apply)) == ["db"]


def test_a_log_that_the_user_wrote_during_the_run_is_in_the_way(run):
    run.write({"db": DATABASE})
    run.freeze(file("db", DATABASE + b"1"), meanwhile="echo rows > db-wal")
    assert list(faults(run.apply)) == ["db"]


@pytest.mark.parametrize("mark", ["ibdata1", "WiredTiger", "data.mdb", "CURRENT"])
def test_no_ignored_data_folder_is_mixed(run, mark):
    run.ignore(b"data\n")
    run.write({f"data/{mark}": b""})
    run.freeze(file("data/a"), file("data/b"))
    run.write({"data/a": b"mine"})
    assert faults(run.apply) == {"data/a": EDITED}


def test_excluding_a_log_leaves_its_database_out(run):
    run.freeze(file("db", DATABASE), file("db-wal"), file("other"))
    run.apply("db-wal")
    assert list(run.files()) == ["other"]


def test_a_name_cannot_add_a_line_to_a_refusal():
    assert str(Refused("No:", {"a\nb": "why"}, "Advice.")).splitlines() == ["No:", "  a\\nb: why", "Advice."]


def test_a_refusal_says_how_many_paths_it_leaves_unnamed():
    paths = {str(number): "why" for number in range(refusal.MAX_LISTED + 3)}
    assert "  and 3 more" in str(Refused("No:", paths, "Advice."))


def test_a_directory_that_gets_a_file_at_the_last_moment_stays(run, before_the_swap):
    run.write({"d/old": b"0"})
    run.freeze(gone("d"))
    before_the_swap("printf mine > d/new")
    with pytest.raises(ChangedMeanwhile, match="got new files"):
        run.apply()
    assert run.files() == {"d/old": b"0", "d/new": b"mine"}


@pytest.mark.parametrize(
    "edit",
    ["printf 1 > a; touch -d @2 a", "printf 11 > a; touch -d @1 a", "printf 1 > t; touch -d @1 t; mv t a"],
    ids=["time", "size", "inode"],
)
def test_any_sign_of_an_edit_at_the_last_moment_stops_apply(run, before_the_swap, edit):
    run.sh("printf 0 > a; touch -d @1 a")
    run.freeze(file("a"))
    before_the_swap(edit)
    with pytest.raises(ChangedMeanwhile):
        run.apply()
    assert run.files()["a"].startswith(b"1")


def test_the_swap_folder_is_closed_to_others(run, before_the_swap):
    run.freeze(file("a"))
    before_the_swap("stat -c %a .cloche-* > ../mode")
    run.apply()
    assert (run.base / "mode").read_text() == "700\n"


@pytest.mark.parametrize("count", [1, assembly.MAX_SYNCED_SINGLY + 1])
def test_new_files_and_the_plan_are_on_disk_before_anything_moves(run, monkeypatch, count):
    run.freeze(*(file(str(number)) for number in range(count)))
    synced = set()

    def note(descriptor):
        synced.add((os.fstat(descriptor).st_ino, (run.dir / "0").exists()))

    def note_all():
        synced.update((path.stat().st_ino, (run.dir / "0").exists()) for path in run.dir.glob(".cloche-*/*"))

    def note_plans(modes, open_up=on_disk.open_up):
        plans.extend(path.stat().st_ino for path in run.store.folder.rglob("moves.json"))
        open_up(modes)

    plans = []
    monkeypatch.setattr(os, "fsync", note)
    monkeypatch.setattr(os, "sync", note_all)
    monkeypatch.setattr(on_disk, "open_up", note_plans)
    run.apply()
    [plan] = plans
    early = [plan, (run.dir / "0").stat().st_ino, (run.record.folder / "applied.json").stat().st_ino]
    assert synced >= {(inode, False) for inode in early}
    assert ((run.record.folder / "run.json").stat().st_ino, True) in synced


def test_undo_does_not_give_back_an_original_that_was_edited_under_another_name(run):
    run.sh("printf 0 > a; ln a ../other")
    run.freeze(file("a"))
    run.apply()
    run.sh("printf edited > ../other")
    run.undo()
    assert run.files() == {"a": b"0"}
    assert not (run.record.folder / originals.FOLDER).exists()


def test_names_of_one_file_that_get_different_changes_part(run):
    run.sh("printf 0 > a; ln a b; ln a c")
    run.freeze(file("a", b"1"), file("b", b"2"), file("c", b"1", 0o755))
    run.apply()
    assert run.files() == {"a": b"1", "b": b"2", "c": b"1"}
    assert (mode_of(run.dir / "a"), mode_of(run.dir / "c")) == (0o644, 0o755)


def test_a_capability_does_not_pass_to_the_runs_content(monkeypatch):
    monkeypatch.setattr(os, "listxattr", lambda *_, **__: ["security.capability", "system.posix_acl_access"])
    monkeypatch.setattr(os, "getxattr", lambda *_, **__: b"\1")
    assert originals.attributes_of("program") == {"system.posix_acl_access": "01"}


def test_a_file_with_attributes_gets_the_runs_mode(run):
    run.write({"a": b"0"})
    os.setxattr(run.dir / "a", "user.note", b"mine")
    run.freeze(file("a", mode=0o755))
    run.apply()
    assert mode_of(run.dir / "a") == 0o755


@as_root
def test_an_edited_file_keeps_its_owner(run):
    run.write({"a": b"0"})
    os.chown(run.dir / "a", ORDINARY_UID, ORDINARY_UID)
    run.freeze(file("a"))
    run.apply()
    assert (run.dir / "a").stat().st_uid == ORDINARY_UID


@as_root
def test_root_gives_away_nothing_through_a_link_and_nothing_of_anothers(run):
    run.sh(f"mkdir made ../outside; touch ../outside/f made/anothers; chown 1 made/anothers; chown {ORDINARY_UID} .")
    run.sh("ln -s ../outside link; ln -s ../../outside/f made/link")
    for name in ("link", "made"):
        hand_over(str(run.dir / name), like=str(run.dir))
    owners = [(run.dir / name).stat().st_uid for name in ("made", "made/anothers", "../outside", "../outside/f")]
    assert owners == [ORDINARY_UID, 1, 0, 0]


def test_a_touched_file_that_the_user_has_edited_keeps_its_time(run):
    run.write({"source": b"0"})
    run.freeze(file("out", mtime=1), file("source", b"0", mtime=2))
    run.sh("echo mine > source; touch -d @5 source")
    run.apply()
    assert (run.dir / "source").stat().st_mtime == 5


def test_no_applied_file_is_dated_in_the_future(run):
    run.freeze(file("a", mtime=time.time_ns() * 2))
    run.apply()
    assert (run.dir / "a").stat().st_mtime < time.time() + 60


def test_frozen_content_is_not_written_through_a_link(run):
    [change] = run.freeze(file("a")).changes
    run.sh("ln -s target link")
    with pytest.raises(FileExistsError):
        Blobs(run.record.folder).write(change.after, str(run.dir / "link"))


def test_a_file_that_becomes_a_link_while_it_is_looked_at_is_not_read(run, monkeypatch):
    run.sh("echo 0 > plain; ln -s plain link")
    monkeypatch.setattr(HostTree, "info", lambda *_: (run.dir / "plain").stat())
    with pytest.raises(OSError, match=os.strerror(errno.ELOOP)):
        HostTree(str(run.dir)).node("link")


def test_a_path_that_cannot_be_looked_at_does_not_count_as_absent(run, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "")

    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr(os, "lstat", refuse)
        HostTree(str(run.dir)).info("a")


def test_no_mode_is_set_through_a_link(run):
    run.sh("mkdir -p real/d; chmod 755 real/d; ln -s real link")
    on_disk.set_mode(str(run.dir / "link/d"), 0o777)
    assert mode_of(run.dir / "real/d") == 0o755


def test_a_link_that_reaches_dot_git_by_way_of_the_longest_chain_leaves():
    links = {f"/w/{number}": str(number + 1) for number in range(1, 39)} | {"/w/39": ".git"}
    assert chain_leaves("/w", "/w/0", "1", lambda path: links.get(path, ""), set())


def test_a_sibling_whose_name_begins_alike_does_not_move_with_the_workspace():
    assert moved.Moves(["/w/app"], ["/w/new"]).path("/w/app.git/HEAD") == "/w/app.git/HEAD"


def test_an_inode_number_alone_does_not_make_another_directory_the_workspace(run, monkeypatch):
    reused = identity(str(run.dir))._replace(generation=0)
    run.record.write(run.record.read()._replace(workspaces=[f"{run.base}/removed"], workspace_ids=[reused]))
    monkeypatch.setattr(moved, "identity", lambda path: reused if path == str(run.dir) else None)
    with pytest.raises(ClocheError, match="moved or removed"):
        moved.places(run.record, run.caller)


def test_a_workspace_that_has_moved_twice_is_untrusted_in_every_place(run):
    frozen = run.freeze(file("a"))
    run.record.write(run.record.read()._replace(workspaces=["/second"]))
    assert set(moved.all_places(run.record, frozen, ["/third"])) == {str(run.dir), "/second", "/third"}


def test_a_new_directory_with_source_in_it_does_not_give_way_to_a_build(run, before_the_swap):
    run.ignore(b"out/\n")
    frozen = run.freeze(folder("out"), file("out/source"))
    frozen._replace(changes=[each._replace(ignored=each.path == "out") for each in frozen.changes]).save(
        run.record.folder
    )
    before_the_swap("mkdir out")
    with pytest.raises(ChangedMeanwhile):
        run.apply()


def test_a_file_of_which_nothing_is_known_then_or_now_is_a_conflict(run, monkeypatch):
    def refuse(*_):
        raise PermissionError

    run.write({"a": b"0"})
    frozen = run.freeze(file("a"))
    run.write({"a": b"mine"})
    monkeypatch.setattr(HostTree, "_open", refuse)  # root can read any file
    changes = [each._replace(problem=EDITED, seen=UNKNOWN) for each in frozen.changes]
    assert conflicts.judge(frozen, changes, EDITED).faults == {"a": EDITED}


def test_a_file_that_keeps_vanishing_ends_in_an_error():
    tries = []

    def attempt():
        tries.append(1)
        raise refusal.Vanished("gone")

    with pytest.raises(refusal.Vanished):
        refusal.despite_builds(attempt)
    assert len(tries) == refusal.MAX_TRIES


def test_a_new_repositorys_worktree_is_excluded_with_it(run):
    checkouts = [Checkout(f"{run.dir}/{name}", None, Move("", "refs/heads/main")) for name in ("made", "tree")]
    frozen = run.freeze()._replace(git=[History(None, {}, checkouts, None)])
    assert Selection(frozen, ["made/.git"]).histories() == []


def test_every_commit_that_a_repository_would_name_is_a_tip():
    checkout = Checkout(
        "/w",
        None,
        Move("refs/heads/main", "detached"),
        refs={"CHERRY_PICK_HEAD": Move("", "picked")},
        files={"MERGE_HEAD": FileMove(None, "merged\nmerged-too\n")},
    )
    stash = StashMove(new=[Stashed("stashed", "")])
    history = History(None, {"refs/heads/main": Move("", "branch")}, [checkout], None, stash=stash)
    assert set(history.tips()) == {"branch", "stashed", "merged", "merged-too", "picked", "detached"}


@as_root
def test_an_edited_file_keeps_its_group_for_an_ordinary_user(run, monkeypatch):
    run.write({"a": b"0"})
    os.chown(run.dir / "a", -1, ORDINARY_UID)
    run.freeze(file("a"))
    monkeypatch.setattr(os, "geteuid", lambda: ORDINARY_UID)
    run.apply()
    assert (run.dir / "a").stat().st_gid == ORDINARY_UID


def test_a_private_file_is_closed_to_others_while_it_is_written(run, monkeypatch):
    [change] = run.freeze(file("a", mode=0o600)).changes
    monkeypatch.setattr(os, "fchmod", lambda *_: None)
    Blobs(run.record.folder).write(change.after, str(run.dir / "a"))
    assert mode_of(run.dir / "a") == 0o600


def test_directories_are_opened_from_the_outside_and_closed_from_the_inside(monkeypatch, run):
    run.sh("mkdir -p a/b")
    outer, inner = str(run.dir / "a"), str(run.dir / "a/b")
    order = []
    monkeypatch.setattr(on_disk, "set_mode", lambda path, _: order.append(path))  # no mode stops root
    on_disk.open_up(dict.fromkeys([inner, outer]))
    on_disk.set_modes(dict.fromkeys([outer, inner], 0))
    assert order == [outer, inner, inner, outer]


def test_output_is_older_than_a_source_whose_change_is_left_out(run):
    run.ignore(b"out\n")
    run.sh("echo 0 > source; touch -d @100 source .gitignore")
    run.freeze(file("source", mtime=200 * 10**9), file("out", mtime=300 * 10**9))
    run.apply("source")
    assert (run.dir / "out").stat().st_mtime_ns < (run.dir / "source").stat().st_mtime_ns


def test_where_the_users_output_stays_the_runs_is_older_than_the_source(run):
    run.ignore(b"*.o\n")
    run.sh("touch -d @0 .gitignore")
    run.freeze(file("source", mtime=1), file("runs.o", mtime=2), file("users.o", mtime=2))
    run.write({"users.o": b"mine"})
    run.apply()
    assert (run.dir / "runs.o").stat().st_mtime_ns < (run.dir / "source").stat().st_mtime_ns
