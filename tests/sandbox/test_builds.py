"""A build after `apply` or `undo` has the source that is there, with real make and cargo."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import require

MAKEFILE = "prog: a.o b.o\n\tcat a.o b.o > prog\n%.o: %.c\n\tcp $< $@\n"
CARGO = {
    "Cargo.toml": '[package]\nname = "greet"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/main.rs": 'fn main() { println!("Hello"); }\n',
    ".gitignore": "/target\nCargo.lock\n",
}


@pytest.fixture
def made(project):
    require("make")
    project.git_init({"Makefile": MAKEFILE, "a.c": "a", "b.c": "b", ".gitignore": "*.o\nprog\n"})
    return project


def built(project):
    return project.sh("make -s; cat prog")


@pytest.mark.parametrize("run_builds", [True, False])
@pytest.mark.parametrize("between", ["true", "make -s"])
def test_make(made, run_builds, between):
    made.run("printf A > a.c" + ("; make -s" if run_builds else "")).ok()
    made.sh(between)
    made.cloche("runs", "apply").ok()
    assert built(made) == "Ab"
    made.cloche("runs", "undo").ok()
    assert built(made) == "ab"


def test_what_is_written_is_dated_now_and_in_the_runs_order(made):
    made.run("touch -d 2001-01-01 z; touch -d 2002-01-01 y; touch -d 2999-01-01 x; printf A > a.c; make -s").ok()
    made.sh("touch ../before")
    made.cloche("runs", "apply").ok()
    made.sh("make -q; touch ../after")
    times = [(made.dir / name).stat().st_mtime_ns for name in ("../before", "z", "y", "a.c", "x", "../after")]
    assert times == sorted(set(times))


def test_output_does_not_vouch_for_a_source_that_it_was_not_built_from(made):
    made.run("printf A > a.c; make -s").ok()
    made.cloche("runs", "apply", "--exclude", "a.c").ok()
    assert built(made) == "ab"
    made.run("printf A > a.c; make -sB").ok()
    made.sh("rm *.o prog; printf B > b.c")
    made.cloche("runs", "apply").ok()
    assert built(made) == "AB"


def test_undo_does_not_make_stale_output_fresh(made):
    made.sh("make -s; printf B > b.c")
    made.run("make -s", args=["--apply"]).ok()
    made.cloche("runs", "undo").ok()
    assert built(made) == "aB"


def test_the_runs_stamp_does_not_vouch_for_the_users_output(project):
    require("make")
    project.git_init(
        {"Makefile": "stamp: src\n\tcp src out; touch stamp\n", "src": "old", ".gitignore": "out\nstamp\n"}
    )
    project.run("echo new > src; make -s").ok()
    project.sh("cp src out")
    project.cloche("runs", "apply").ok()
    assert project.sh("make -s; cat out") == "new"


@pytest.mark.parametrize("between", ["true", "cargo build -q"])
def test_cargo(project, between):
    rustc = require("rustc")
    toolchain = Path(subprocess.check_output([rustc, "--print", "sysroot"], text=True).strip())
    project.env["PATH"] = f"{toolchain}/bin{os.pathsep}{project.env['PATH']}"
    assert shutil.which("cargo", path=project.env["PATH"])
    project.git_init(CARGO)
    project.run("sed -i s/Hello/Bye/ src/main.rs; cargo build -q", args=["--tool", "cargo", "--tool", "rustc"]).ok()
    project.sh(between)
    project.cloche("runs", "apply").ok()
    printed = project.sh("cargo run -v 2>&1")
    assert printed.endswith("Bye")
    assert ("Fresh greet" in printed) == (between == "true"), printed
    project.cloche("runs", "undo").ok()
    assert project.sh("cargo run -q") == "Hello"


@pytest.mark.parametrize("between", ["true", "printf R > README; make -s"])
def test_an_ignored_header_is_a_source(project, between):
    require("make")
    makefile = "prog: config.h README\n\tcp config.h prog\n"
    project.git_init({"Makefile": makefile, "README": "r", "config.h": "old", ".gitignore": "config.h\nprog\n"})
    project.sh("touch -d yesterday config.h")
    project.run("printf new > config.h").ok()
    project.sh(between)
    project.cloche("runs", "apply").ok()
    assert built(project) == "new"
    project.cloche("runs", "undo").ok()
    assert built(project) == "old"


# The user's build runs once, just before this function of Cloche's does.
OVERTAKEN = """
import os, sys
from cloche_cli.main import main
from cloche_sandbox.changes.applying import assembly
from cloche_sandbox.changes.applying import transaction
owner, name = {"assembly": (assembly.Assembly, "_take_old"), "swap": (transaction.Transaction, "_move_files")}[sys.argv.pop(1)]
real, builds = getattr(owner, name), [sys.argv.pop(1)]
setattr(owner, name, lambda self: (builds and os.system(builds.pop())) or real(self))
main()
"""


@pytest.mark.parametrize(
    ("moment", "build", "left"),
    [
        ("assembly", "rm -r out/tmp", "a:0"),
        ("swap", "rm -r out/tmp", "a:0"),
        ("swap", "echo mine > out/tmp/lock", "a:0\nout/tmp/lock:mine"),
        ("swap", "echo mine > out/tmp/other", "a:0\nout/tmp/other:mine"),
    ],
)
def test_a_build_in_the_middle_of_an_undo_does_not_stop_it(project, moment, build, left):
    project.git_init({".gitignore": "out/\n", "a": "0\n"})
    project.run("echo 1 > a; mkdir -p out/tmp; echo run > out/tmp/lock", args=["--apply"]).ok()
    project.finish(project.popen([sys.executable, "-c", OVERTAKEN, moment, build, "runs", "undo"])).ok()
    assert project.sh("grep -rH . a out || true") == left


@pytest.mark.parametrize("ignored", ["*.o\nprog\n", "nothing\n"])
def test_what_was_built_from_an_edit_that_the_run_took_back_is_built_again(made, transfer, ignored):
    made.write({".gitignore": ignored})
    made.run("printf A > a.c; make -s; sleep .02; git checkout a.c", env=transfer).ok()
    made.cloche("runs", "apply").ok()
    assert made.sh("make -n | head -1") == "cp a.c a.o"
    assert built(made) == "ab"


def overtaken(project, build, command):
    return project.finish(project.popen([sys.executable, "-c", OVERTAKEN, "swap", build, "runs", command]))


DATABASE = "python3 -c \"import sqlite3; sqlite3.connect('out/app.db').execute('create table t (a)')\""


@pytest.mark.parametrize(
    ("before", "inside", "build"),
    [
        ("true", "echo run > b", "echo mine > b"),
        ("true", f"mkdir out; {DATABASE}", "mkdir out"),
        ("mkdir out", DATABASE, "echo mine > out/app.db"),
        ("mkdir out; echo 16 > out/PG_VERSION", "echo run > out/table", "echo mine > out/table"),
    ],
    ids=["source", "directory with a database", "database", "data folder"],
)
def test_only_build_output_gives_way_in_the_middle_of_an_apply(project, before, inside, build):
    project.git_init({".gitignore": "out/\n", "a": "0\n"})
    project.sh(before)
    project.run(f"echo 1 > a; {inside}").ok()
    assert "appeared while the changes were being made" in overtaken(project, build, "apply").stderr
    assert project.sh("cat a") == "0"
