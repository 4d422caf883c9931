"""Commits, branches, worktrees and repositories come back; nothing else of `.git` does."""

import pytest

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


def test_any_other_move_is_kept_aside(project):
    project.git_init()
    project.sh("git worktree add -q -b elsewhere ../side; git tag v1")
    done = project.run(
        "git commit -q --amend -m rewritten; git tag -f v1; echo x > README; git stash -q",
        "git update-ref refs/heads/elsewhere $(git commit-tree -p elsewhere -m on HEAD^{tree})",
        args=["--apply"],
    ).ok()
    aside = f"refs/cloche/{done.json['run_id'][:8]}"
    assert project.sh("git log --format=%s main v1 elsewhere") == "first"
    assert project.sh("git for-each-ref --format='%(refname)' refs/cloche").split() == [
        f"{aside}/{name}" for name in ("elsewhere", "main", "stash", "tags/v1")
    ]
    assert f"kept as {aside}/main" in done.stderr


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
    assert project.sh("git show $(git for-each-ref --format='%(refname):README' refs/cloche)") == "other\nprecious"


def test_what_the_user_staged_after_the_run_is_kept(project):
    project.git_init()
    project.run("echo run > README; git commit -qam run").ok()
    project.sh("echo mine > README; git add README; git show HEAD:README > README")
    assert "you staged README after the run" in project.cloche("runs", "apply").stderr
    assert project.sh("git show :README; cat README") == "mine\nhello"


def test_undo_keeps_a_repository_that_the_user_has_set_up(project):
    project.run("git init -q r", args=["--apply"]).ok()
    project.sh("git -C r remote add origin /nowhere")
    assert "has changed since" in project.cloche("runs", "undo").stderr
