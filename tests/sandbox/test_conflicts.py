"""The user's edit is never overwritten, and nothing is refused over nothing."""

import sqlite3
import sys
from contextlib import closing

import pytest

from tests.support.meanwhile import at_fault, during, paused, refused
from tests.support.project import snapshot, wait_for

SKEWED = """
import time
real = time.time_ns
time.time_ns = lambda: real() + {hours} * 3600 * 10**9
from cloche_cli.main import main
main()
"""


def test_the_same_change_on_both_sides_is_no_conflict_and_stays_after_undo(project, transfer):
    project.write({"a": "0", "gone": "0"})
    project.run("echo 1 | tee a new; rm gone; mkdir out; touch out/runs", env=transfer).ok()
    project.sh("umask 077; echo 1 | tee a new; rm gone; mkdir out; touch out/users")
    first = snapshot(project.dir)
    project.cloche("runs", "apply").ok()
    assert project.sh("ls out") == "runs\nusers"
    project.cloche("runs", "undo").ok()
    assert snapshot(project.dir) == first


def test_two_runs_each_make_one_directory(project):
    for run in [project.run(f"mkdir out; touch out/{name}").json["run_id"] for name in "ab"]:
        project.cloche("runs", "apply", run).ok()
    assert project.sh("ls out") == "a\nb"


def test_touching_saving_or_linking_during_a_run_is_no_edit(project, transfer):
    names = ["touched", "saved", "linked"]
    project.write(dict.fromkeys([*names, "only-users", "d/f"], "0"))
    script = "echo 1 | tee touched saved linked d/f; touch only-users; mkdir both"
    meanwhile = (
        "mkdir -m 700 both; touch touched; cp saved t; mv t saved; ln linked ../l; echo mine > only-users; chmod 700 d"
    )
    during(project, script, meanwhile, hashed=[*names, "only-users"], env=transfer)
    project.cloche("runs", "apply").ok()
    assert project.sh("cat touched saved linked only-users; stat -c %a d").split() == ["1", "1", "1", "mine", "700"]


@pytest.mark.parametrize(
    "meanwhile",
    [
        "mv data data.old; mv data.new data",
        "cp -p data/f t; echo 7 > data/f; touch -r t data/f",
        "chmod +x data/f",
    ],
)
def test_an_edit_that_no_time_shows_is_a_conflict(project, transfer, meanwhile):
    project.write({"data/f": "0\n", "data.new/f": "9\n"})
    during(project, "echo 1 >> data/f", meanwhile, env=transfer)
    assert at_fault(project, "apply") == ["data/f"]


@pytest.mark.parametrize("hours", [1, -1])
def test_the_clock_decides_nothing(project, hours):
    project.write({"edited": "0", "left": "0"})
    popen = project.popen
    project.popen = lambda command, **options: popen(
        [sys.executable, "-c", SKEWED.format(hours=hours), *command[1:]] if "recipe" in command else command, **options
    )
    during(project, "echo 1 | tee edited left", "echo mine > edited")
    assert at_fault(project, "apply") == ["edited"]


def test_an_edit_that_is_taken_back_is_none(project):
    project.write({"a": "0"})
    during(project, "echo 1 > a", "echo mine > a", hashed=["a"])
    assert at_fault(project, "apply") == ["a"]
    project.write({"a": "0"})
    project.cloche("runs", "apply").ok()
    project.sh(f"rm -r {project.state}/runs/*/originals")
    project.cloche("runs", "undo").ok()
    assert project.sh("cat a") == "0"


def test_a_killed_run_knows_what_it_saw(project):
    project.write({"data/f": "0", "data.new/f": "9", "touched": "0", "dir/old": "0"})
    process = paused(project, "echo 1 | tee data/f touched; rm -r dir", hashed=["touched"])
    process.kill()
    project.finish(process)
    wait_for(lambda: not project.containers())
    project.sh("mv data data.old; mv data.new data; touch touched dir/users")
    assert at_fault(project, "apply") == ["data/f"]
    project.cloche("runs", "apply", "--exclude", "data").ok()
    assert project.sh("cat touched; ls dir") == "1\nusers"


def test_a_resumed_run_knows_what_its_first_attempt_saw(project, transfer):
    project.write({"data/f": "0", "data.new/f": "9", "touched": "0", "dir/old": "0"})
    project.run("echo 1 | tee data/f touched; rm -r dir", 'test -n "$OPEN"', env=transfer)
    project.sh("mv data data.old; mv data.new data; touch touched; mkdir dir/users; touch dir/users/f")
    project.cloche("runs", "resume", "--env", "OPEN=1").ok()
    assert at_fault(project, "apply") == ["data/f"]
    project.cloche("runs", "apply", "--exclude", "data").ok()
    assert project.sh("find dir -type f") == "dir/users/f"


def test_the_users_ignored_output_blocks_neither_apply_nor_undo(project):
    project.git_init({".gitignore": "out\nbuild/\n", "a": "1\n"})
    project.run("echo 2 > a; echo run > out; mkdir build; echo run | tee build/x build/y").ok()
    project.sh("echo mine > out")
    assert "you have changed it too: out." in project.cloche("runs", "apply").ok().stdout
    project.sh("echo mine > build/x")
    assert "you have changed it since: build/x." in project.cloche("runs", "undo").ok().stdout
    assert project.sh("cat a out build/*") == "1\nmine\nmine"


def test_a_file_does_not_replace_a_directory_with_the_users_files(project):
    project.write({"d/old": ""})
    project.run("rm -r d; touch d").ok()
    project.write({"d/mine": ""})
    assert "d: it would replace a directory" in refused(project, "apply")


def sql(statement, *, leave_log=False):
    ending = "os._exit(0)" if leave_log else "db.close()"
    return f"""python3 -c 'import os, sqlite3; db = sqlite3.connect("app.db"); db.executescript("{statement}"); {ending}'"""


@pytest.mark.parametrize("ignored", ["", "app.db*"])
@pytest.mark.parametrize("who_logs", ["user", "run"])
def test_a_database_is_never_mixed_with_anothers_log(project, ignored, who_logs):
    project.git_init({".gitignore": ignored})
    project.sh(sql("pragma journal_mode=wal; create table t(x)"))
    project.run("touch other; " + sql("create table runs(x)", leave_log=who_logs == "run")).ok()
    project.sh(sql("create table users(x)", leave_log=who_logs == "user"))
    assert "the database has changed too" in refused(project, "apply")
    project.cloche("runs", "apply", "--exclude", "app.db").ok()
    project.sh(sql("select * from users; create table runs(x)"))
    assert (project.dir / "other").exists()


def test_an_ignored_database_with_a_log_on_both_sides_is_a_conflict(project):
    project.git_init({".gitignore": "app.db*"})
    project.sh(sql("pragma journal_mode=wal; create table t(x)"))
    project.run(sql("create table runs(x)", leave_log=True)).ok()
    project.sh(sql("create table users(x)", leave_log=True))
    assert "app.db-wal" in at_fault(project, "apply")


def test_a_database_is_not_replaced_under_a_program_that_has_it_open(project):
    with closing(sqlite3.connect(project.dir / "app.db")) as database:
        database.executescript("pragma journal_mode=wal; create table t(x)")
        project.run(sql("create table runs(x)")).ok()
        assert "has the database open" in project.cloche("runs", "apply").stderr


def test_undo_does_not_put_a_database_under_a_later_log(project):
    project.sh(sql("pragma journal_mode=wal; create table t(x)"))
    project.run(sql("create table runs(x)"), args=["--apply"]).ok()
    project.sh(sql("create table users(x)", leave_log=True))
    assert at_fault(project, "undo") == ["app.db"]


def test_an_ignored_data_folder_is_not_mixed(project):
    project.git_init({".gitignore": "pg/\n", "pg/PG_VERSION": "16", "pg/base/1": "0", "pg/base/2": "0"})
    project.run("echo 1 | tee pg/base/*").ok()
    project.write({"pg/base/1": "mine"})
    assert at_fault(project, "apply") == ["pg/base/1"]


def test_undo_leaves_what_is_excluded_and_holds_the_changes_again(project):
    project.git_init({"a": "0\n", "b": "0\n"})
    project.run("echo 1 | tee a b; git commit -qam run; git init -q sub", args=["--apply"]).ok()
    project.sh("echo mine > a; git commit -qam mine")
    assert at_fault(project, "undo") == ["a", "refs/heads/main"]
    assert "matches no change" in refused(project, "undo", "--exclude", "nosuch")
    assert "Changes held" in project.cloche("runs", "undo", "--exclude", "a", "--exclude", ".git").ok().stdout
    assert project.sh("cat a b; git log --format=%s; ls -A sub").split() == [
        "mine",
        "0",
        "mine",
        "run",
        "first",
        ".git",
    ]
    assert "sub/.git" in at_fault(project, "apply")
    project.cloche("runs", "apply", "--exclude", "a", "--exclude", ".git").ok()
    assert project.sh("cat b") == "1"


def test_undo_leaves_an_excluded_worktree_whole(project):
    project.git_init()
    project.run("git worktree add -q --detach tree; touch other", args=["--apply"]).ok()
    project.cloche("runs", "undo", "--exclude", "./tree").ok()
    assert project.sh("ls; git -C tree status -s; git -C tree log --format=%s") == "README\ntree\nfirst"


def test_what_a_reader_leaves_beside_a_database_is_no_conflict(project):
    path = project.dir / "app.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript("pragma journal_mode=wal; create table t(x)")
    project.run(
        """python3 -c 'import sqlite3; db = sqlite3.connect("app.db"); db.executescript("insert into t values (1)"); db.close()'"""
    ).ok()
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        assert database.execute("select * from t").fetchall() == []
    assert (project.dir / "app.db-shm").exists()
    project.cloche("runs", "apply").ok()
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("select * from t").fetchall() == [(1,)]


def test_removing_a_directory_in_which_the_run_left_nothing_is_no_conflict(project, transfer):
    project.write({"a": "1", "d/e/f": "1"})
    during(project, "touch d/e/spare d/e/f; rm d/e/spare; echo 2 > a", "rm -r d", hashed=["d/e/f"], env=transfer)
    project.cloche("runs", "apply").ok()
    assert project.sh("ls; cat a").split() == ["a", "2"]
