"""A workspace that is moved between a run, its `apply` and its `undo`."""

import sys

import pytest

from cloche_sandbox.changes.model.change_set import load
from cloche_sandbox.changes.rules import moved
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.records.store import Record
from tests.support.meanwhile import KILLED_APPLY, paused, refused
from tests.support.project import engine


def test_apply_and_undo_follow_the_user_into_the_moved_workspace(project):
    project.git_init()
    run = project.run("echo 1 > README; git commit -qam run; touch new").json["run_id"]
    project.sh("mv project second", cwd=project.base)
    assert "has been moved or removed" in refused(project, "apply", run, cwd=project.base)
    project.dir = project.base / "second"
    assert f"has moved from {project.base}/project to {project.dir}" in project.cloche("runs", "apply").ok().stdout
    assert project.sh("git log --format=%s; git status -s") == "run\nfirst\n?? new"
    project.sh("mv second third", cwd=project.base)
    project.dir = project.base / "third"
    assert "has moved" in project.cloche("runs", "undo").ok().stdout
    assert project.sh("git log --format=%s; git status -s") == "first"


def test_another_directory_gets_the_changes_only_when_it_is_named(project):
    project.git_init()
    run = project.run("echo 1 > README; git commit -qam run").json["run_id"]
    project.sh("cp -a project copy; rm -r project; cp -a copy project; mkdir empty", cwd=project.base)
    assert "is another directory now" in refused(project, "apply", run)
    assert "--to DIR" in refused(project, "apply", run, cwd=project.base / "copy")
    assert "can be a workspace" in refused(project, "apply", run, "--to", project.home)
    assert "is not there" in refused(project, "apply", run, "--to", "../empty")
    project.cloche("runs", "apply", run, "--to", "../copy").ok()
    assert project.sh("cat README ../copy/README; git -C ../copy log -1 --format=%s") == "hello\n1\nrun"
    project.cloche("runs", "undo", run).ok()
    assert project.sh("cat ../copy/README") == "hello"


def test_the_changes_can_be_read_wherever_the_workspace_is(project):
    record = Record(project.state, project.run("touch new").json["run_id"])
    project.sh("mv project second", cwd=project.base)
    frozen, (line,) = moved.for_reading(record, Caller(project.env, project.base), load(record.folder))
    assert (frozen.workspaces(), "has been moved or removed" in line) == ([str(project.dir)], True)
    frozen, (line,) = moved.for_reading(record, Caller(project.env, project.base / "second"), load(record.folder))
    assert (frozen.workspaces(), "has moved from" in line) == ([f"{project.base}/second"], True)
    shown = project.cloche("runs", "diff", "--stat", cwd=project.base / "second").ok().stdout
    assert "has moved from" in shown and "new" in shown


def test_export_follows_the_user_into_the_moved_workspace(project):
    project.git_init()
    run = project.run("echo 1 > README; git commit -qam run").json["run_id"]
    project.sh("mv project second", cwd=project.base)
    lost = project.cloche("runs", "export", "lost", run, cwd=project.base)
    assert (lost.code, "has been moved or removed" in lost.stderr, "lacks commits" in lost.stderr) == (1, True, True)
    project.dir = project.base / "second"
    assert "has moved from" in project.cloche("runs", "export", "../out").ok().stderr
    project.sh("git fetch -q ../out/cloche-run/commits-1.bundle 'refs/heads/*:refs/exported/*'")
    assert project.sh("cat ../out/README; git log -1 --format=%s --glob=refs/exported") == "1\nrun"


@pytest.mark.parametrize("place", ["project", "second"], ids=["its old place", "its new place"])
def test_no_program_is_taken_from_a_workspace_that_has_moved(project, place):
    """The repository is an inner one, since git is never taken from the checkout that it runs in anyway."""
    project.sh("git init -q inner; git -C inner commit -q --allow-empty -m first")
    project.run("cd inner; echo 1 > a; git add a; git commit -qm second").ok()
    project.sh(f"mv project second; mkdir -p {place}/bin", cwd=project.base)
    sly = project.base / place / "bin/git"
    sly.write_text(f"#!/bin/sh\ntouch {project.base}/ran\n")
    sly.chmod(0o755)
    project.dir = project.base / "second"
    env = {"PATH": f"{sly.parent}:{project.env['PATH']}"}
    assert project.finish(project.popen([sys.executable, "-c", KILLED_APPLY, "runs", "apply"], env=env)).code == -9
    for command in (["list"], ["diff"], ["export", "../out"], ["apply"], ["undo"]):
        done = project.cloche("runs", *command, env=env)
        assert not (project.base / "ran").exists(), command
        assert done.code == 0, command


@pytest.mark.parametrize("setup", ["true", "git init -q"])
def test_a_workspace_that_moves_during_its_run_loses_no_change(project, setup):
    project.write({"a": "1", "b": "1", "d/f": "1"})
    project.sh(setup)
    process = paused(project, "rm -r b d")
    project.sh("mv ../project ../away")
    engine().exec_start(engine().exec_create(project.containers()[0]["Id"], ["touch", "/tmp/go"]), detach=True)
    assert "back in its place" in project.finish(process).stderr
    project.sh("mv away project", cwd=project.base)
    project.cloche("runs", "apply").ok()
    assert project.sh("ls") == "a"


@pytest.mark.parametrize("command", ["resume", "shell"])
@pytest.mark.parametrize("in_its_place", ["true", "cp -a second project"], ids=["nothing", "a copy"])
def test_a_run_is_taken_up_only_in_its_own_workspace(project, command, in_its_place):
    run = project.run("touch new", "test -f go").json["run_id"]
    project.sh(f"touch project/go; mv project second; {in_its_place}", cwd=project.base)
    for folder in (project.base, project.base / "second"):
        assert "Move it back" in refused(project, command, run, cwd=folder)
    project.sh("rm -rf project; mv second project", cwd=project.base)
    project.cloche("runs", "resume").ok()


def test_apply_and_undo_in_a_new_place_do_not_let_a_run_resume_in_a_copy(project):
    run = project.run("touch new", "test -f go").json["run_id"]
    project.sh("touch project/go; mv project second; cp -a second project", cwd=project.base)
    for command in ("apply", "undo"):
        project.cloche("runs", command, run, cwd=project.base / "second").ok()
    assert "Move it back" in refused(project, "resume", run, cwd=project.base / "second")
    project.sh("rm -r project; mv second project", cwd=project.base)
    project.cloche("runs", "resume", run).ok()
