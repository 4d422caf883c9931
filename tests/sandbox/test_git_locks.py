"""All or nothing with git too, and one stuck workspace stops no other."""

import sys

import pytest

from tests.support.project import snapshot

COMMITS = "echo z > README; git commit -qam z; git switch -qc topic; git branch -D spare; echo y > README; git stash -q"
# Killed once the branch has moved, and before the index has.
KILLED = """
import os
from cloche_cli.main import main
from cloche_sandbox.changes.repos import writing
writing.put_head = lambda *_: os.kill(os.getpid(), 9)
main()
"""


@pytest.fixture
def held(project):
    project.git_init()
    project.sh("git branch spare")
    project.run(COMMITS).ok()
    return project


@pytest.mark.parametrize("lock", ["index", "HEAD", "refs/heads/main", "packed-refs", "refs/stash"])
def test_nothing_changes_while_git_holds_a_lock(held, lock):
    for action in ("apply", "undo"):
        held.sh(f"touch .git/{lock}.lock")
        before = snapshot(held.dir)
        refused = held.cloche("runs", action)
        assert refused.code == 1 and f".git/{lock}.lock exists" in refused.stderr
        assert snapshot(held.dir) == before and not list(held.state.glob("applying/*"))
        held.sh(f"rm .git/{lock}.lock")
        held.cloche("runs", action).ok()


def test_a_journal_that_cannot_be_settled_stops_only_its_own_workspace(held):
    assert held.finish(held.popen([sys.executable, "-c", KILLED, "runs", "apply"])).code == -9
    held.sh("touch .git/refs/heads/main.lock; mkdir ../other")
    other = held.base / "other"
    elsewhere = held.run("touch f", args=["--apply"], cwd=other).ok()
    assert "cannot be put back" not in elsewhere.stderr and (other / "f").exists()
    held.cloche("runs", "list").ok()
    for done in (held.run("true"), held.cloche("runs", "apply")):
        assert done.code == 1 and "cannot be put back yet" in done.stderr and "main.lock exists" in done.stderr
    held.sh("echo mine > README; git add README; rm .git/refs/heads/main.lock")
    assert "back as it was" in held.cloche("runs", "list").stderr
    assert (
        held.sh("git log --format=%s; git branch; git show :README; git stash list") == "first\n* main\n  spare\nmine"
    )


def test_undo_leaves_a_later_fetch_and_refuses_a_branch_that_is_in_use(project):
    project.git_init()
    project.run("git branch topic; git update-ref refs/remotes/origin/main HEAD", args=["--apply"]).ok()
    project.sh("git switch -q topic; git update-ref refs/remotes/origin/main $(git commit-tree -m new HEAD^{tree})")
    assert project.cloche("runs", "undo").stderr.splitlines()[1:-1] == [
        "  refs/heads/topic: it has changed since the run was applied"
    ]
    project.sh("git switch -q main")
    project.cloche("runs", "undo").ok()
    assert project.sh("git branch; git log --format=%s origin/main") == "* main\nnew"


# Killed once the old list of stashes has been taken down, and before the new one is built.
KILLED_IN_STASHES = """
import os
from cloche_cli.main import main
from cloche_sandbox.core.git import Git
run = Git.run
Git.run = lambda *words, **rest: os.kill(os.getpid(), 9) if "--create-reflog" in words else run(*words, **rest)
main()
"""


def test_a_kill_while_the_stashes_are_rewritten_loses_none(project):
    project.git_init()
    before = project.sh("for n in 1 2 3; do echo $n > README; git stash push -qm $n; done; git stash list")
    project.run("git stash drop -q 'stash@{2}'").ok()
    assert project.finish(project.popen([sys.executable, "-c", KILLED_IN_STASHES, "runs", "apply"])).code == -9
    project.cloche("runs", "list").ok()
    assert project.sh("git stash list") == before
