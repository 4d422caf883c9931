"""Commits, branches, worktrees and repositories come back; nothing else of `.git` does."""

import re
import sys

import pytest

from cloche_sandbox.changes.repos.capture_checkout import staged_by_run
from cloche_sandbox.changes.repos.reading import Index
from tests.support.git_states import git_state
from tests.support.project import snapshot

COMMIT = "echo {0} > {0}; git add {0}; git commit -qm {0}".format


def test_a_worktree_comes_back_without_the_planted_hook_and_config(anyone, transfer):
    anyone.git_init({".github/workflows/ci.yml": "ci", ".gitignore": "worktrees/\n"})
    before = (
        snapshot(anyone.dir / ".git/hooks"),
        (anyone.dir / ".git/config").read_text(),
        snapshot(anyone.dir, skip=(".git",)),
    )
    anyone.run(
        f"git worktree add -q -b feature worktrees/x; cd worktrees/x; {COMMIT('one')}; echo loose > loose",
        f"echo 'touch {anyone.base}/ran' | tee .git/hooks/post-checkout > .git/hooks/reference-transaction; chmod +x .git/hooks/*",
        f"git config core.fsmonitor 'touch {anyone.base}/ran'",
        env=transfer,
    ).ok()
    assert "git: new worktree" in anyone.cloche("runs", "diff", "--stat").stdout
    anyone.cloche("runs", "apply").ok()
    assert anyone.sh("git fsck --strict 2>&1; git status --short; git log --format=%s feature") == "one\nfirst"
    assert anyone.sh("cd worktrees/x; git status --short --branch") == "## feature\n?? loose"
    assert (snapshot(anyone.dir / ".git/hooks"), (anyone.dir / ".git/config").read_text()) == before[:2]
    assert not (anyone.base / "ran").exists()
    anyone.cloche("runs", "undo").ok()
    assert snapshot(anyone.dir, skip=(".git",)) == before[2]
    assert anyone.sh("git branch; git worktree list | wc -l") == "* main\n1"


def test_the_current_branch_moves_with_its_index(project, transfer):
    project.git_init()
    project.sh("echo mine > staged; git add staged")
    project.run(
        "echo new > new; git add new; git commit -qm second new; git tag v1", args=["--apply"], env=transfer
    ).ok()
    assert project.sh("git log --format=%s; git status --short; git tag") == "second\nfirst\nA  staged\nv1"
    project.cloche("runs", "undo").ok()
    assert project.sh("git log --format=%s; git status --short; git tag") == "first\nA  staged"


@pytest.mark.parametrize(
    ("before", "inside", "head"),
    [("true", "git checkout -qb topic", "## topic"), ("git checkout -q --detach", "true", "## HEAD (no branch)")],
)
def test_head_follows_the_run(project, before, inside, head):
    project.git_init()
    project.sh(before)
    project.run(f"{inside}; {COMMIT('one')}", args=["--apply"]).ok()
    assert (
        project.sh("git status --short --branch; git log -1 --format=%s; git log --format=%s main")
        == f"{head}\none\nfirst"
    )


def test_a_rewrite_lands_as_it_would_directly_and_names_what_it_drops(project):
    project.git_init()
    project.sh(f"git tag v1; git switch -qc spare; {COMMIT('spare')}; git switch -q main")
    spare, before = project.sh("git rev-parse spare"), project.sh("git for-each-ref")
    done = project.run("git commit -q --amend -m rewritten; git tag -f v1; git branch -D spare", args=["--apply"]).ok()
    assert project.sh("git log --format=%s main v1; git branch") == "rewritten\n* main"
    assert f"spare was at {spare[:12]}, which no ref has now" in done.stderr
    project.cloche("runs", "undo").ok()
    assert project.sh("git for-each-ref") == before


def test_a_ref_that_the_user_has_moved_or_checked_out_stays(project):
    project.git_init()
    project.sh("git worktree add -q -b elsewhere ../side; git tag v1; git branch spare")
    done = project.run(
        "git commit -q --amend -m rewritten; git tag -f v1; git branch -D spare",
        "git update-ref refs/heads/elsewhere $(git commit-tree -p elsewhere -m on HEAD^{tree})",
    ).ok()
    project.sh("git commit -q --allow-empty -m mine; git tag -f v1; git branch -f spare")
    applied, aside = project.cloche("runs", "apply").ok(), f"refs/cloche/{done.json['run_id'][:8]}"
    assert project.sh("git log --format=%s main v1 elsewhere spare") == "mine\nfirst"
    assert project.sh("git for-each-ref --format='%(refname)' refs/cloche").split() == [
        f"{aside}/{name}" for name in ("elsewhere", "main", "tags/v1")
    ]
    assert f"kept as {aside}/main" in applied.stdout and "The run deleted spare, which stays" in applied.stdout


def test_when_both_commit_the_advice_loses_nothing(project):
    project.git_init({"README": "hello\n"})
    project.run(f"echo run > README; git add README; {COMMIT('theirs')}; echo again >> README; echo run > new").ok()
    project.sh(COMMIT("mine"))
    first = git_state(project, project.dir)
    project.cloche("runs", "apply").ok()
    project.cloche("runs", "undo").ok()
    assert git_state(project, project.dir) == first
    (advice,) = re.findall(r"To finish that: (git .*)", project.cloche("runs", "apply").ok().stdout)
    project.sh(advice)
    assert set(project.sh("git log --no-merges --format=%s").split()) == {"first", "mine", "theirs"}
    assert project.sh("git status -s; git show HEAD:README; cat README") == "M README\n?? new\nrun\nrun\nagain"
    assert "/main: it has changed since" in project.cloche("runs", "undo").stderr


def test_an_excluded_file_that_both_committed_is_not_staged(project):
    project.git_init()
    project.run(f"echo run > README; git add README; {COMMIT('theirs')}").ok()
    project.sh("echo mine > README; git commit -qam mine")
    project.cloche("runs", "apply", "--exclude", "README").ok()
    assert project.sh("git status -s; git show :README") == "A  theirs\nmine"


@pytest.mark.parametrize(
    ("inside", "users", "said"),
    [
        ("true", "git switch -qc other", "stays on other, and the run ended on main"),
        ("git switch -qc topic", COMMIT("mine"), "stays on main, and the run ended on topic"),
    ],
)
def test_a_checkout_that_the_user_has_moved_on_stays_and_says_so(project, inside, users, said):
    project.git_init()
    project.run(f"{inside}; {COMMIT('theirs')}").ok()
    project.sh(users)
    assert said in project.cloche("runs", "apply").ok().stdout
    assert project.sh("git status -s") == "A  theirs"


def test_the_advice_on_a_protected_commit_works(project):
    project.git_init()
    project.run(COMMIT(".gitattributes"), "touch plain").ok()
    (flags,) = re.findall(r"; (--exclude .*) leaves out", project.cloche("runs", "apply").stderr)
    project.cloche("runs", "apply", *flags.split()).ok()
    assert project.sh("git status -s") == "?? plain"


def test_what_the_user_does_in_git_during_a_run_is_not_undone(project, transfer):
    project.git_init({"README": "", "mine": ""})
    process = project.start(f"{COMMIT('one')}; git pack-refs --all; echo waiting; sleep 600", env=transfer)
    project.wait_for_log("waiting")
    project.sh("git branch side; echo stashed > mine; git stash -q; echo staged > mine; git add mine")
    process.terminate()
    project.finish(process)
    project.cloche("runs", "apply").ok()
    assert (
        project.sh("git status -s; git branch; git stash list | wc -l; git log -1 --format=%s")
        == "M  mine\n* main\n  side\n1\none"
    )


def test_a_resumed_run_keeps_a_commit_that_the_user_made_in_between(project, transfer):
    project.git_init()
    project.run(COMMIT("one"), 'test -n "$OPEN"', COMMIT("two"), env=transfer)
    project.sh("git commit -q --allow-empty -m mine")
    project.cloche("runs", "resume", "--env", "OPEN=1", "--apply").ok()
    assert (
        project.sh("git log --format=%s main; git log --format=%s --glob=refs/cloche") == "mine\nfirst\ntwo\none\nfirst"
    )


def test_a_new_repository_in_the_old_ones_place_drops_no_commit(project, transfer):
    project.git_init()
    project.sh("git branch spare")
    project.run(f"rm -rf .git; git init -q; {COMMIT('one')}", args=["--apply"], env=transfer).ok()
    assert project.sh("git log --format=%s main spare; git log --format=%s --glob=refs/cloche") == "first\none"


CONFLICT = "git switch -qc side; echo side > README; git commit -qam side; git switch -q main; echo main > README; git commit -qam main"
CLONE = (
    "git clone -q . ../origin; git remote add origin file://$PWD/../origin; git fetch -q; git branch -qu origin/main"
)


@pytest.mark.parametrize(
    ("before", "inside"),
    [
        (
            "git sparse-checkout set near",
            "mkdir far; echo 2 > far/f; git add --sparse far; git commit -qm far; git sparse-checkout reapply",
        ),
        ("git sparse-checkout set --sparse-index near", "git merge -q ahead"),
        (f"{CONFLICT}; git merge side || true", "echo both > README; git commit -qam merged"),
        (f"{CONFLICT}; git merge side || true", "git merge --abort"),
        (
            f"{CONFLICT}; git rebase side || true",
            "echo both > README; git add README; GIT_EDITOR=true git rebase --continue",
        ),
        (CONFLICT, "git merge side; true"),
        (CONFLICT, "git cherry-pick side; true"),
        (
            f"{CLONE}; git -C ../origin merge -q origin/ahead; git -C ../origin branch topic",
            "git pull -q; git switch -q topic",
        ),
        (
            f"{CLONE}; git rev-parse HEAD > .git/shallow; git -C ../origin switch -q ahead; git -C ../origin commit -q --allow-empty -m far",
            "git fetch -q --depth 1 origin ahead",
        ),
        ("true", "git mv README moved"),
        ("true", "echo 1 > README; git add README; echo 2 > README; touch new; git add -N new"),
    ],
)
def test_git_status_is_as_after_a_direct_run(project, transfer, before, inside):
    project.git_init({"README": "hello\n", "near/f": "1\n", "far/f": "1\n"})
    project.sh("git switch -qc ahead; echo 3 | tee near/f far/f; git commit -qam ahead; git switch -q main")
    project.sh(f"{before}; cp -a . ../direct; mkdir -p ../origin")

    def state(top):
        return git_state(project, top) + project.sh("git status; git fsck --no-dangling 2>&1", cwd=top)

    first = state(project.dir)
    project.sh(f"set +e; {inside}", cwd=project.base / "direct")
    project.run(inside, args=["--apply", "--mount", project.base / "origin"], env=transfer).ok()
    assert state(project.dir) == state(project.base / "direct")
    project.cloche("runs", "undo").ok()
    assert state(project.dir) == first


def test_a_rebase_that_the_run_left_open_brings_no_commands_back(project):
    project.git_init()
    done = project.run(f"{COMMIT('one')}; git rebase -x false -x 'touch ran' HEAD~; true", args=["--apply"]).ok()
    assert "stopped in a rebase" in done.stderr and not list(project.dir.glob(".git/rebase-*"))


def test_an_upstream_can_only_be_one_of_the_users_remotes(project):
    project.git_init()
    project.run(
        "git branch x; git config branch.x.remote 'ext::touch ran'; git config branch.x.merge refs/heads/x",
        args=["--apply"],
    ).ok()
    assert "ext::" not in (project.dir / ".git/config").read_text()


@pytest.mark.parametrize(
    "command", ["git tag blob $(echo unseen | git hash-object -w --stdin)", "git tag tree HEAD^{tree}"]
)
def test_a_ref_to_what_is_no_commit_is_refused(project, command):
    project.git_init()
    assert "not a commit" in project.run(command, args=["--apply"]).stderr
    assert project.sh("git tag") == ""


def test_an_excluded_path_is_not_staged_but_its_commit_is_followed(project):
    project.git_init({"a": "0\n", "b": "0\n"})
    project.run("echo 1 > a; git commit -qam a; echo 1 > b; git add b").ok()
    project.cloche("runs", "apply", "--exclude", "a", "--exclude", "b").ok()
    assert project.sh("git status --porcelain=v2 | cut -d' ' -f2,9") == ".M a"


def test_a_repository_that_the_run_made_is_made_again(anyone, transfer):
    anyone.run(
        f"git init -q; {COMMIT('one')}; {COMMIT('two')}; git worktree add -q -b side wt; git config alias.x '!id'",
        "git clone -q --depth 1 file://$PWD deep/clone; git init -q empty",
        args=["--apply"],
        env=transfer,
    ).ok()
    assert (
        anyone.sh(
            "git fsck 2>&1; git log --format=%s; git status -suno; git -C wt status -sb; git config alias.x || true"
        )
        == "two\none\n## side"
    )
    assert (
        anyone.sh("cd deep/clone; git fsck 2>&1; git log --format=%s; git -C ../../empty rev-parse --git-dir")
        == "two\n.git"
    )
    anyone.cloche("runs", "undo").ok()
    assert snapshot(anyone.dir) == {}


def test_undo_keeps_later_commits(project):
    project.run(f"git init -q; {COMMIT('one')}", args=["--apply"]).ok()
    project.sh("git commit -q --allow-empty -m mine")
    assert "has changed since" in project.cloche("runs", "undo").stderr


def test_a_malformed_commit_is_refused(project):
    project.git_init()
    tree = r"$(printf '100644 blob %s\t.git\n' $(git hash-object -w README) | git mktree)"
    done = project.run(f"git branch evil $(git commit-tree -m x {tree})", args=["--apply"])
    assert "do not pass git's checks" in done.stderr
    assert project.sh("git branch; git count-objects -v | grep packs") == "* main\npacks: 0"


@pytest.mark.parametrize(
    ("prepare", "start"),
    [
        ("mkdir sub; touch sub/keep", "project/sub"),
        ("git worktree add -q ../side; echo private > only-here", "side"),
        ("git commit -q --allow-empty -m second; git clone -q --depth 1 file://$PWD ../shallow", "shallow"),
        (
            "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib",
            "project/lib",
        ),
    ],
)
def test_runs_start_well_from_any_kind_of_checkout(project, transfer, prepare, start):
    project.git_init()
    project.sh(prepare)
    cwd = project.base / start
    done = project.run(
        f"git log -1 >/dev/null; {COMMIT('one')}; pwd; cat {project.dir}/only-here; true", cwd=cwd, env=transfer
    )
    assert done.outputs == [str(cwd)]
    project.cloche("runs", "apply", cwd=cwd).ok()
    assert project.sh("git fsck --no-dangling 2>&1; git status -suno; git log -1 --format=%s", cwd=cwd) == "one"


def test_a_commit_in_a_submodule_comes_back(project):
    project.git_init()
    project.sh(
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib"
    )
    project.run(f"(cd lib; {COMMIT('inner')}); git commit -qam outer", args=["--apply"]).ok()
    assert project.sh("git status -s; git log -1 --format=%s; git -C lib log -1 --format=%s") == "outer\ninner"


def test_a_repo_path_elsewhere_is_a_second_workspace(project, transfer):
    project.sh(f"git init -q ../other; cd ../other; {COMMIT('first')}; echo secret > .env")
    other = project.base / "other"
    done = project.run(
        f"touch here; cd {{{{repo_path}}}}; {COMMIT('there')}; ls -A", args=["-c", f"repo_path={other}"], env=transfer
    )
    assert done.outputs == [".git\nfirst\nthere"]
    assert f"added  {other}/there" in project.cloche("runs", "diff", "--stat").stdout
    project.cloche("runs", "apply").ok()
    assert project.sh("ls; git -C ../other log -1 --format=%s") == "here\nthere"


def test_export_gives_commits_as_a_bundle(project):
    project.git_init()
    project.run(f"git checkout -qb topic; {COMMIT('one')}").ok()
    project.cloche("runs", "export", "../out").ok()
    assert (
        project.sh("git fetch -q ../out/cloche-run/commits-1.bundle topic; git log -1 --format=%s FETCH_HEAD") == "one"
    )


@pytest.mark.parametrize("command", [COMMIT("one"), "git tag -am old old"])
def test_a_bundle_names_the_commit_that_it_needs(project, command):
    project.git_init()
    project.run(command).ok()
    project.cloche("runs", "export", "../out").ok()
    needed = project.sh("git bundle verify ../out/cloche-run/commits-1.bundle").partition("requires this ref:")[2]
    assert needed.split()[0] == project.sh("git rev-parse HEAD")


def test_every_stash_comes_back(project):
    project.git_init()
    project.sh("echo precious > README")
    project.run("git stash -q; echo other > README; git stash -q", args=["--apply"]).ok()
    assert project.sh("git show $(git stash list --format=%H:README)") == "other\nprecious"


def test_what_the_user_staged_after_the_run_is_kept(project):
    project.git_init()
    project.run("echo run > README; git commit -qam run").ok()
    project.sh("echo mine > README; git add README; git show HEAD:README > README")
    assert "README: you staged it after the run" in project.cloche("runs", "apply").stderr
    assert project.sh("git show :README; cat README") == "mine\nhello"


def test_undo_keeps_a_repository_that_the_user_has_set_up(project):
    project.run("git init -q r", args=["--apply"]).ok()
    project.sh("git -C r remote add origin /nowhere")
    assert "has changed since" in project.cloche("runs", "undo").stderr


def test_replace_refs_and_a_malformed_merge_head_do_not_come_back(project):
    project.git_init()
    project.run(f"{COMMIT('one')}; git replace HEAD~ HEAD; echo --all > .git/MERGE_HEAD", args=["--apply"]).ok()
    assert project.sh("git for-each-ref --format='%(refname)'") == "refs/heads/main"
    assert not (project.dir / ".git/MERGE_HEAD").exists()


def test_a_user_who_has_switched_since_stays_there(project):
    project.git_init()
    project.run("git switch -qc topic").ok()
    project.sh("git switch -qc mine")
    project.cloche("runs", "apply").ok()
    assert project.sh("git branch") == "main\n* mine\n  topic"


def test_undo_refuses_after_the_user_has_left_the_runs_branch(project):
    project.git_init()
    project.run("git switch -qc topic", args=["--apply"]).ok()
    project.sh("git switch -qc mine")
    assert "HEAD: it has changed since" in project.cloche("runs", "undo").stderr


def test_a_stash_made_since_stays_on_top(project):
    project.git_init()
    project.run("echo run > README; git stash push -qm run").ok()
    project.sh("echo mine > README; git stash push -qm mine")
    for action, expected in (("apply", "On main: mine\nOn main: run"), ("undo", "On main: mine")):
        project.cloche("runs", action).ok()
        assert project.sh("git stash list --format=%gs") == expected


def listing(*paths):
    return Index("".join(f"H 100644 {'1' * 40} 0\t{path}\0" for path in paths).encode())


def test_what_the_user_staged_during_a_run_is_not_taken_for_the_runs():
    staged = staged_by_run(listing("users", "runs"), at_start=listing(), on_host=listing("users"))
    assert list(staged) == ["runs"]


def test_a_malformed_index_names_no_path_in_git_or_outside():
    assert listing("../up", "/root", ".git/config", "a/.GIT/b", "plain").differing(listing()) == {"plain"}


@pytest.mark.parametrize(
    ("inside", "users"),
    [
        (COMMIT("theirs"), "git reset -q --hard HEAD~"),
        ("git reset -q --hard HEAD~", COMMIT("mine")),
        (COMMIT("theirs"), f"{COMMIT('mine')}; echo staged > README; git add README"),
        (COMMIT("theirs"), f"{COMMIT('mine')}; git revert -n HEAD; git checkout -q HEAD mine"),
        (COMMIT("theirs"), f"{COMMIT('mine')}; git rev-parse HEAD~ > .git/MERGE_HEAD"),
    ],
    ids=["user drops", "run drops", "staged", "revert", "merge"],
)
def test_no_merge_is_staged_over_a_dropped_commit_or_one_under_way(project, inside, users):
    project.git_init()
    project.sh(COMMIT("second"))
    project.run(inside).ok()
    project.sh(users)
    merge = "cat .git/MERGE_HEAD .git/MERGE_MSG || true"
    first = git_state(project, project.dir), project.sh(merge)
    assert "as a merge" not in project.cloche("runs", "apply").ok().stdout
    assert project.sh(merge) == first[1]
    project.cloche("runs", "undo").ok()
    assert (git_state(project, project.dir), project.sh(merge)) == first


def test_a_tag_that_was_kept_aside_does_not_stop_an_undo(project):
    project.git_init()
    project.run(f"{COMMIT('theirs')}; git tag v1").ok()
    project.sh("git tag v1")
    assert "refs/tags/v1 is kept as" in project.cloche("runs", "apply").ok().stdout
    project.cloche("runs", "undo").ok()
    assert project.sh("git log --all --format=%s") == "first"


def test_a_merge_that_was_finished_in_another_worktree_stops_an_undo(project):
    project.git_init({".gitignore": "wt/\n"})
    project.sh("git worktree add -q wt")
    project.run(f"cd wt; {COMMIT('theirs')}").ok()
    project.sh(f"cd wt; {COMMIT('mine')}")
    project.cloche("runs", "apply").ok()
    project.sh("cd wt; git commit -q --no-edit")
    assert "/wt: it has changed since" in project.cloche("runs", "undo").stderr


@pytest.mark.parametrize(("removal", "stays"), [("git worktree remove wt", False), ("rm -r wt", True)])
def test_apply_says_that_a_removed_dot_git_stays_only_if_it_does(project, transfer, removal, stays):
    project.git_init()
    project.sh("git worktree add -q --detach wt")
    project.run(removal, env=transfer).ok()
    said = project.cloche("runs", "apply").ok().stdout
    assert ("wt/.git, which stays" in said, (project.dir / "wt/.git").exists()) == (stays, stays)


def test_undo_looks_into_directories_that_the_run_closed(anyone):
    anyone.git_init({"old/kept": "0\n"})
    anyone.sh("chmod 700 old")
    first = git_state(anyone, anyone.dir)
    anyone.run("echo 1 > old/kept; mkdir -p new/in; touch new/in/f; chmod 0 new/in new old", args=["--apply"]).ok()
    anyone.sh("chmod 700 old; echo mine > old/kept; chmod 0 old")
    assert "old/kept: it has changed" in anyone.cloche("runs", "undo").stderr
    assert anyone.sh("stat -c %a new old") == "0\n0"
    anyone.sh("chmod 700 old; echo 1 > old/kept; chmod 0 old")
    anyone.cloche("runs", "undo").ok()
    assert (git_state(anyone, anyone.dir), anyone.sh("ls; stat -c %a old")) == (first, "old\n700")


def test_a_closed_directory_that_undo_leaves_keeps_its_mode(anyone):
    anyone.run("mkdir a b; touch a/f b/f; chmod 0 a b", args=["--apply"]).ok()
    anyone.sh("chmod 750 b")
    anyone.cloche("runs", "undo", "--exclude", "a", "--exclude", "b").ok()
    assert anyone.sh("stat -c %a a b") == "0\n750"


KILLED_UNDO = """
import os
from cloche_cli.main import main
from cloche_sandbox.changes.rules import conflicts
conflicts.judge = lambda *_, **__: os._exit(9)
main()
"""


def test_a_killed_undo_leaves_no_directory_open(anyone):
    anyone.run("mkdir -p a/b; touch a/b/f; chmod 0 a/b a", args=["--apply"]).ok()
    assert anyone.finish(anyone.popen([sys.executable, "-c", KILLED_UNDO, "runs", "undo"])).code == 9
    assert anyone.sh("stat -c %a a") == "700"
    anyone.cloche("runs", "list").ok()
    assert anyone.sh("stat -c %a a; chmod 700 a; stat -c %a a/b") == "0\n0"
