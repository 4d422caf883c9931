"""Git on the host runs nothing that a checkout names, in each version that is accepted."""

import sys

import pytest

from tests.support.meanwhile import KILLED_APPLY, kill
from tests.support.programs import unavailable
from tests.support.project import REPOSITORY

OLDEST = REPOSITORY / ".tools/oldest-git/bin"
# A file that is newer than the index is read again, through its filter, whenever the index is written.
RACY = "touch -d '1 hour' kept; git add kept; git config filter.{0}.clean 'touch ../ran; cat'"


@pytest.fixture(params=["oldest", "installed"])
def with_git(project, request):
    if request.param == "oldest":
        if not OLDEST.exists():
            unavailable("needs git 2.30; .ci/run installs it")
        project.env["PATH"] = f"{OLDEST}:{project.env['PATH']}"
    return project


def test_no_filter_or_monitor_runs(with_git):
    with_git.git_init({".gitattributes": "* filter=f\n", "kept": "x", ".env": ""})
    with_git.write({"../bin/false": "#!/bin/sh\ntouch ../ran\n"})
    with_git.run("echo new > a; git add a; git commit -qm second").ok()
    with_git.sh(f"chmod +x ../bin/false; {RACY.format('f')}; git config core.fsmonitor 'touch ../ran'")
    for command in ("diff", "apply", "undo", "apply"):
        with_git.cloche("runs", command, env={"PATH": f"{with_git.base}/bin:{with_git.env['PATH']}"}).ok()
    assert not (with_git.base / "ran").exists()
    assert with_git.sh("git log -1 --format=%s") == "second"


def test_a_filter_whose_name_would_defeat_that_does_not_run(with_git):
    with_git.git_init({".gitattributes": "* filter=a=b\n", "kept": "x"})
    with_git.run("echo new > a; git add a; git commit -qm second").ok()
    with_git.sh(RACY.format("a=b"))
    assert "cannot be switched off" in with_git.cloche("runs", "apply").stderr
    assert not (with_git.base / "ran").exists()
    with_git.sh("git config --remove-section filter.a=b")
    with_git.cloche("runs", "apply").ok()


def test_an_older_git_is_refused(project):
    project.git_init()
    project.write({"../bin/git": "#!/bin/sh\necho git version 2.29.3\n"})
    project.sh("chmod +x ../bin/git")
    env = {"PATH": f"{project.base}/bin:{project.env['PATH']}"}
    for done in (project.run("true", env=env), project.cloche("doctor", env=env)):
        assert done.code == 1 and "is git 2.29.3. Cloche needs git 2.30 or later" in done.stdout + done.stderr


def test_no_program_that_the_checkout_ships_runs(project):
    sly = f"#!/bin/sh\ntouch {project.base}/ran\n"
    project.git_init({"bin/git": sly, "bin/gpg": sly})
    project.sh("chmod +x bin/*; git config commit.gpgsign true; ln -s project/bin ../linked")
    project.run("git commit -q --allow-empty -m second").ok()
    for folder in (project.dir / "bin", project.base / "linked"):
        for command in (["diff"], ["export", f"../out-{folder.name}"], ["apply"]):
            project.cloche("runs", *command, env={"PATH": f"{folder}:{project.env['PATH']}"})
            assert not (project.base / "ran").exists(), command


def test_a_run_that_finishes_anothers_killed_apply_takes_no_program_from_its_own_workspace(project):
    project.git_init()
    project.run("git commit -q --allow-empty -m second").ok()
    kill = "import os, sys; sys.addaudithook(lambda e, a: e == 'subprocess.Popen' and 'update-ref' in a[1] and os.kill(os.getpid(), 9))"
    assert (
        project.finish(
            project.popen([sys.executable, "-c", f"{kill}; from cloche_cli.main import main; main()", "runs", "apply"])
        ).code
        == -9
    )
    project.write({"../other/bin/git": f"#!/bin/sh\ntouch {project.base}/ran\n"})
    project.sh("chmod +x ../other/bin/git")
    through_api = f"from cloche_sandbox import api; assert api.run({str(project.recipe('true'))!r})['success']"
    path = f"{project.base}/other/bin:{project.env['PATH']}"
    project.finish(
        project.popen([sys.executable, "-c", through_api], cwd=project.base / "other", env={"PATH": path})
    ).ok()
    assert not (project.base / "ran").exists() and not list(project.state.glob("applying/*"))


def test_a_run_that_keeps_a_killed_ones_changes_takes_no_program_from_its_own_workspace(project):
    project.git_init()
    kill(project, "touch new; git add new; git commit -qm second")
    project.write({"../other/bin/git": f"#!/bin/sh\ntouch {project.base}/ran\n"})
    project.sh("chmod +x ../other/bin/git")
    project.run(
        "true", cwd=project.base / "other", env={"PATH": f"{project.base}/other/bin:{project.env['PATH']}"}
    ).ok()
    assert not (project.base / "ran").exists()
    assert [commit["subject"] for commit in project.cloche("runs", "diff", "-f", "json").json["commits"]] == ["second"]


def test_packing_python_takes_no_program_from_the_workspace(project):
    project.write({"bin/ldd": f"#!/bin/sh\ntouch {project.base}/ran\n"})
    project.sh("chmod +x bin/ldd")
    project.run("true", env={"PATH": f"{project.dir}/bin:{project.env['PATH']}", "XDG_CACHE_HOME": None}).ok()
    assert not (project.base / "ran").exists()


@pytest.mark.parametrize("killed", ["run", "apply"])
def test_a_command_that_clears_up_takes_no_program_from_the_checkout_that_it_is_in(project, killed):
    project.git_init()
    if killed == "run":
        kill(project, "touch new; git add new; git commit -qm second")
    else:
        project.run("git commit -q --allow-empty -m second").ok()
        assert project.finish(project.popen([sys.executable, "-c", KILLED_APPLY, "runs", "apply"])).code == -9
    project.write({"../other/bin/git": f"#!/bin/sh\ntouch {project.base}/ran\n", "../other/src/f": ""})
    project.sh("chmod +x ../other/bin/git; git init -q ../other")
    env = {"PATH": f"{project.base}/other/bin:{project.env['PATH']}"}
    project.cloche("runs", "list", cwd=project.base / "other/src", env=env).ok()
    assert not (project.base / "ran").exists() and not list(project.state.glob("applying/*"))


def test_a_killed_runs_commits_wait_while_the_only_git_cannot_be_trusted(project):
    project.git_init()
    kill(project, "touch new; git add new; git commit -qm second")
    project.sh('mkdir -p ../prefix/bin; ln -s "$(command -v git)" ../prefix/bin/git')
    listed = project.cloche("runs", "list", cwd=project.base / "prefix", env={"PATH": f"{project.base}/prefix/bin"})
    assert "is not cleared up yet" in listed.ok().stderr
    assert [commit["subject"] for commit in project.cloche("runs", "diff", "-f", "json").json["commits"]] == ["second"]
