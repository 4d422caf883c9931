"""Git work of less usual kinds: odd repositories, broken ones, a stranger's, and large ones."""

import os
import sys

import pytest

from tests.support.git_states import git_state
from tests.support.project import ORDINARY_UID

COMMIT = "echo {0} > {0}; git add {0}; git commit -qm {0}".format
SUBMODULE = "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib"
# Prints a mark for each program that the command starts.
COUNTED = """
import os, sys
from cloche_cli.main import main
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and os.write(2, b"<started>"))
main()
"""


def programs_started(project, *arguments):
    return project.finish(project.popen([sys.executable, "-c", COUNTED, *arguments])).ok().stderr.count("<started>")


@pytest.mark.parametrize(
    ("link", "command"),
    [
        ("MERGE_MSG.cloche", "echo 'touch ran' > .git/MERGE_MSG"),
        ("index.cloche", COMMIT("one")),
        ("logs/refs/stash", "rm .git/logs/refs/stash; echo x > README; git stash push -qm '; touch ran'"),
        ("logs/HEAD", f"rm .git/logs/HEAD; {COMMIT('one')}"),
    ],
)
def test_a_link_in_a_strangers_git_directory_leads_no_write_outside(project, link, command):
    project.git_init()
    project.sh(f"echo mine > ~/.bashrc; ln -sf ~/.bashrc .git/{link}")
    project.run(command).ok()
    done = project.cloche("runs", "apply")
    assert (project.home / ".bashrc").read_bytes() == b"mine\n"
    assert ("is a link" in done.stderr) == link.startswith("logs/") == bool(done.code)


def test_a_nested_repository_that_the_run_empties_gets_none_of_its_parents_refs(project):
    project.git_init()
    project.sh(f"git branch outer; git init -q inner; cd inner; {COMMIT('one')}; git pack-refs --all")
    before = project.sh("git -C inner for-each-ref")
    project.run("rm -rf inner/.git; touch f", args=["--apply"]).ok()
    assert project.sh("git -C inner for-each-ref") == before


def test_a_commit_in_a_submodule_that_is_then_put_away_comes_back(project):
    project.git_init()
    project.sh(SUBMODULE)
    project.run(f"(cd lib; {COMMIT('inner')}); git commit -qam outer; git submodule -q deinit -f lib").ok()
    project.cloche("runs", "apply").ok()
    assert project.sh("git --git-dir .git/modules/lib log --format=%s main") == "inner\nfirst"


@pytest.mark.parametrize(
    "damage", ["echo '[' >> .git/config", "echo junk > .git/HEAD", f"echo {'1' * 40} > .git/refs/heads/bad"]
)
def test_commits_that_git_cannot_read_are_not_dropped_in_silence(project, damage):
    project.git_init()
    project.run(f"{COMMIT('one')}; {damage}").ok()
    refused = project.cloche("runs", "apply")
    assert refused.code == 1 and "--exclude .git" in refused.stderr
    project.cloche("runs", "apply", "--exclude", ".git").ok()
    assert project.sh("git status -s") == "?? one"


def test_a_run_cannot_cut_the_users_own_history_short(project):
    project.git_init()
    project.sh(f"git switch -qc side; {COMMIT('one')}; {COMMIT('two')}; git switch -q main")
    project.run("git merge -q side; git rev-parse side > .git/shallow", args=["--apply"]).ok()
    assert project.sh("git log --format=%s side") == "two\none\nfirst"


@pytest.mark.parametrize(
    ("init", "before", "inside"),
    [
        ("", "git branch a", "git branch -m a a/b"),
        ("", "git branch a/b", "git branch -m a/b a"),
        ("", "true", "git branch -m main/new"),
        ("", "true", f"git switch -q --orphan new; {COMMIT('one')}"),
        ("", "git checkout -q --orphan new", COMMIT("one")),
        ("", "git update-ref -d HEAD", f"{COMMIT('one')}; git branch other"),
        ("", "git update-index --split-index", f"{COMMIT('one')}; git mv one two"),
        ("--object-format=sha256", "true", f"{COMMIT('one')}; echo 2 > one; git stash -q; touch n; git add -N n"),
        ("--ref-format=reftable", "true", f"{COMMIT('one')}; echo 2 > one; git stash -q; git switch -qc topic"),
        ("--ref-format=reftable", "true", f"git worktree add -q wt; cd wt; {COMMIT('one')}"),
        ("--ref-format=reftable", "true", f"git worktree add -q --detach wt; cd wt; {COMMIT('one')}"),
        ("", "true", "mkdir -p data/.git; touch data/.git/junk data/f; git branch x"),
        ("", "git worktree add -q wt", "git worktree remove wt; git branch -qD wt"),
        ("", "git worktree add -q wt", f"(cd wt; {COMMIT('one')}); git merge -q wt; git worktree remove wt"),
        ("", "git worktree add -q wt; touch wt/s; git -C wt add s", "git worktree move wt moved"),
        ("--ref-format=reftable", "git worktree add -q wt", "rm -r wt; git worktree prune"),
    ],
)
def test_apply_undo_and_apply_again_match_a_direct_run(project, init, before, inside):
    for name in ("project", "direct"):
        project.sh(f"git init -q {init} {name}; cd {name}; {COMMIT('first')}; {before}", cwd=project.base)

    def state(top):
        project.sh("git fsck --no-dangling", cwd=top)
        return git_state(project, top).removesuffix("\n('wt', ('drwxr-xr-x', None))")  # its folder stays, empty

    first = state(project.dir)
    project.sh(inside, cwd=project.base / "direct")
    project.run(inside).ok()
    for action, expected in (("apply", state(project.base / "direct")), ("undo", first)) * 2:
        project.cloche("runs", action).ok()
        assert state(project.dir) == expected


def test_the_work_of_apply_does_not_grow_with_the_number_of_refs(project):
    project.git_init()
    refs = "for n in $(seq 100); do echo {} refs/{}$n {}; done | git update-ref --stdin".format
    project.sh(f"{refs('update', 'remotes/origin/', 'HEAD')}; {refs('update', 'heads/old', 'HEAD')}")
    project.run(COMMIT("one"), refs("update", "remotes/origin/", "HEAD"), refs("delete", "heads/old", "")).ok()
    assert 0 < programs_started(project, "runs", "apply") < 60
    assert project.sh("git for-each-ref --points-at HEAD | wc -l; git branch") == "101\n* main"


@pytest.mark.parametrize("source", [".", "inner"])
def test_a_step_can_clone_a_repository_whose_objects_have_two_names(anyone, source):
    anyone.git_init()
    anyone.sh("git clone -q . inner")
    assert anyone.run(f"git clone -q {source} copy && git -C copy log --format=%s").outputs == ["first"]


@pytest.mark.parametrize(
    ("since", "reason"),
    [
        ("touch new; git add new; rm new", "you have worked in it since"),
        ("git commit -q --allow-empty -m mine", "you have worked in it since"),
        ("git worktree lock .", "it is locked"),
        ("mkdir $(git rev-parse --git-dir)/modules", "it holds the repositories of submodules"),
    ],
)
def test_a_worktree_stays_if_removing_it_would_lose_something(project, since, reason):
    project.git_init()
    project.sh("git worktree add -q --detach wt")
    project.run("git worktree remove wt").ok()
    project.sh(f"cd wt; {since}")
    before = project.sh("cd wt; git rev-parse --git-dir HEAD; git ls-files -s")
    assert reason in project.cloche("runs", "apply").ok().stdout
    assert project.sh("cd wt; git rev-parse --git-dir HEAD; git ls-files -s") == before


def test_a_removed_worktree_names_its_lost_commit_and_comes_back_only_to_a_free_place(anyone, transfer):
    anyone.git_init()
    tip = anyone.sh(f"git worktree add -q --detach wt; cd wt; {COMMIT('one')}; git rev-parse HEAD")
    anyone.run("git worktree remove wt", 'test -n "$OPEN"', env=transfer)
    said = anyone.cloche("runs", "resume", "--env", "OPEN=1", "--apply").ok().stderr
    assert f"was at {tip[:12]}" in said and "stays" not in said
    assert anyone.sh("git worktree list | wc -l; git worktree add -q ../wt") == "1"
    assert ".git/worktrees/wt/gitdir: it has changed" in anyone.cloche("runs", "undo").stderr
    anyone.sh("git worktree remove ../wt")
    anyone.cloche("runs", "undo").ok()
    assert anyone.sh("cd wt; git status -s; git rev-parse HEAD") == tip


def test_a_branch_that_only_names_another_is_not_replaced(project):
    project.git_init()
    project.sh("git symbolic-ref refs/heads/master refs/heads/main")
    done = project.run(f"{COMMIT('one')}; git update-ref --no-deref refs/heads/master HEAD", args=["--apply"]).ok()
    assert "refs/heads/master is kept as" in done.stderr
    assert project.sh("git symbolic-ref refs/heads/master; git log -1 --format=%s") == "refs/heads/main\none"


def test_all_that_is_written_in_git_belongs_to_the_checkouts_owner(project):
    """Which asks something only when root works on an ordinary user's checkout."""
    owner = os.geteuid() or ORDINARY_UID
    project.git_init()
    project.sh(f"git worktree add -q wt; chown -R {owner} .")
    project.run(
        f"{COMMIT('one')}; echo 2 > one; git stash -q; git switch -qc a/b; touch new; git add -N new",
        "git worktree move wt moved; git init -q inner",
    ).ok()
    for action in ("apply", "undo"):
        project.cloche("runs", action).ok()
        assert project.sh(f"find . ! -uid {owner}") == ""


def test_a_worktree_whose_link_is_pruned_and_whose_files_remain_stays(project):
    project.git_init()
    project.sh("git worktree add -q wt")
    project.run("rm -r .git/worktrees; git branch x", args=["--apply"]).ok()
    assert project.sh("git -C wt status -sb") == "## wt"


def test_an_empty_sha256_repository_is_made_again(project):
    project.run("git init -q --object-format=sha256 r", args=["--apply"]).ok()
    assert project.sh("git -C r rev-parse --show-object-format") == "sha256"
