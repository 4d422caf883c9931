"""`runs diff`: all that would land can be read first, in each form."""

import json
import os
import random
import socket
import subprocess
import sys

import pytest
import yaml

from cloche_sandbox.changes.review import hunks
from cloche_sandbox.core.git import Git
from tests.support.programs import require
from tests.support.project import CLOCHE, REPOSITORY, snapshot
from tests.support.servers import Web, git_backend

TOKEN = "ghp_" + "M4deUp" * 6


def terminal(project, flags="", **env):
    command = f"script -qec '{CLOCHE} runs diff {flags}' /dev/null"
    return project.sh(command, env={"PAGER": "cat", "TERM": "xterm", "NO_COLOR": "1", **env}).replace("\r\n", "\n")


def diff(project, *flags, **options):
    return project.cloche("runs", "diff", *flags, **options).ok()


def data(project, *flags):
    return diff(project, "-f", "json", *flags).json


def with_content(project):
    """Each form that has the content of files."""
    return [terminal(project), *(diff(project, "-f", form).stdout for form in ("table", "json", "yaml"))]


def lines_in(text, start):
    return [line for line in text.splitlines() if line.startswith(start)]


def test_a_commit_on_a_side_branch_is_shown_in_every_form(project):
    project.git_init({"a": "1\n"})
    project.run("git switch -qc fix; echo unseen >> a; git commit -qam Subject -m 'The body'; git switch -q main").ok()
    before = snapshot(project.dir), project.sh("find . -printf '%p %T@\n'")
    stat = diff(project, "--stat").stdout
    for shown in [*with_content(project), stat]:
        assert all(each in shown for each in ("Subject", "The body", "Tess Ter <tess@example.invalid>", "heads/fix"))
        assert ("+unseen" in shown) != (shown is stat)
    assert "modified  a  +1 -0" in stat
    (commit,) = (found := data(project))["commits"]
    assert (commit["subject"], [file["path"] for file in commit["files"]]) == ("Subject", ["a"])
    assert yaml.safe_load(diff(project, "-f", "yaml").stdout) == found
    through_api = "import json; from cloche_sandbox import api; print(json.dumps(api.diff()))"
    assert json.loads(project.sh(f"{sys.executable} -c '{through_api}'")) == found
    assert (snapshot(project.dir), project.sh("find . -printf '%p %T@\n'")) == before


@pytest.mark.parametrize(
    "script",
    [
        "echo un''seen > n; git add n; git commit -qm m; rm n",
        "echo un''seen > n; git add n; git commit -qm m; git rm -q n; git commit -qm gone",
        "echo un''seen > n; git add n; echo other > n",
        "echo un''seen > n.log; git add -f n.log",
        "echo un''seen > n.log; git add -f n.log; git commit -qm m",
        "echo un''seen > n; git stash -qu",
        "git tag -am un''seen inner; git tag -am outer v1 inner; git tag -d inner",
        "git notes add -m un''seen",
        "git switch -q --detach; ln -s un''seen link; git add link; git commit -qm m; rm link",
        "git switch -qc b; git commit -qm b --allow-empty; git switch -q main; git merge --no-ff --no-commit b; echo un''seen > n; git add n; git commit -qm merge; rm n",
        "git switch -qc b; echo un''seen > n; git add n; git commit -qm b; git switch -q main; git merge --no-ff --no-commit b; git branch -D b; git rm -qf n",
        "git switch -qc b; git commit -qm b --allow-empty; git switch -q main; git merge --no-ff --no-commit -m un''seen b",
        "git init -q made; cd made; echo un''seen > n; git add n; git -c user.name=n commit -qm m; rm n",
        "git update-ref refs/heads/b $(git cat-file commit HEAD | sed '/^committer/a extra un''seen' | git hash-object -wt commit --stdin)",
        "echo un''seen > n; git add n; GIT_COMMITTER_DATE=2001-01-01T00:00 git commit -qm m; git update-ref refs/remotes/o/m HEAD; git reset -q --hard HEAD~",
    ],
)
def test_whatever_git_gains_can_be_read(project, script):
    project.git_init({"a": "1\n", ".gitignore": "*.log\n"})
    project.run(script).ok()
    assert ["unseen" in shown for shown in with_content(project)] == [True] * 4


def test_an_lfs_object_is_shown_once(project):
    require("git-lfs")
    project.sh("git init -q; git lfs install --skip-repo; git lfs track '*.bin'; git add -A; git commit -qm first")
    project.run(
        "git switch -qc side; echo aside > a.bin; git add -A; git commit -qm a; git switch -q main",
        "echo here > b.bin; git add -A; git commit -qm b",
        "echo dropped > c.bin; git add -A; git commit -qm c; rm .git/lfs/objects/*/*/$(sha256sum < c.bin | cut -c-64)",
    ).ok()
    shown = terminal(project)
    assert [shown.count(f"\n+{word}\n") for word in ("aside", "here")] == [1, 1] and "\n+dropped" in shown
    assert sorted(each["path"] for each in data(project)["lfs"]) == ["a.bin", "b.bin"]


def test_a_binary_file_is_printed_by_its_id(project):
    project.git_init()
    project.run(r"printf 'a\0\e[2Jb' > n; git add n; git commit -qm m; printf 'c\0' > n").ok()
    ids = [line.split("--content ")[1].split()[0] for line in lines_in(terminal(project), "Binary or very large")]
    assert [diff(project, "--content", each).stdout for each in ids] == ["a\0\x1b[2Jb", "c\0"]
    assert terminal(project, f"--content {ids[0]}") == r"a\x00\x1b[2Jb"
    assert "No file of this run" in project.cloche("runs", "diff", "--content", "zz").stderr


def test_each_ref_and_stash_is_described(project):
    project.git_init({"a": "1\n"})
    project.sh("git branch gone; git switch -qc old; git commit -qm 1 --allow-empty; git commit -qm 2 --allow-empty")
    project.sh("git switch -q main; echo 2 > a; git stash -qm mine")
    project.run(
        "git branch -qD gone; git branch new; git commit -qm 3 --allow-empty; git branch -f old main",
        "git stash drop -q; echo 3 > a; git stash -qm theirs",
    ).ok()
    shown = "\n".join(lines_in(diff(project, "--stat").stdout, "git: "))
    for words in (
        "refs/heads/gone is deleted",
        "refs/heads/new is new",
        "refs/heads/main moves forward by 1 commit,",
        "refs/heads/old is rewritten: it drops 2 commits and gains 1",
        "is dropped: On main: mine",
        "is new: On main: theirs",
    ):
        assert words in shown
    changes = {ref["name"][11:]: (ref["change"], ref["dropped"]) for ref in data(project)["refs"]}
    assert changes == {"gone": ("deleted", 0), "new": ("new", 0), "main": ("forward", 0), "old": ("rewritten", 2)}


def test_commits_can_be_read_after_the_workspace_has_moved(project):
    project.git_init({"a": "1\n"})
    run_id = project.run("git switch -qc b; echo aside >> a; git commit -qam m; git switch -q main").json["run_id"]
    project.sh("mv project moved", cwd=project.base)
    piped = diff(project, run_id, cwd=project.base / "moved")
    assert "# +aside" in piped.stdout and "The workspace has moved" in piped.stderr


def test_what_does_not_come_back_is_said(project):
    project.git_init()
    project.run("git commit -qm 1 --allow-empty; git rebase -q --keep-empty -x false HEAD~ || true").ok()
    assert "stopped in a rebase" in terminal(project)
    assert "stopped in a rebase" in data(project)["notes"][0]


def test_a_committed_file_is_not_shown_twice(project):
    project.git_init({"same": "1\n", "further": "1\n", "dirty": "1\n", "gone": "bye\n"})
    project.write({"dirty": "my own edit\n"})
    project.run(
        "echo once >> same; echo first >> further; echo theirs > dirty; rm gone; git commit -qam m",
        "echo later >> further; git worktree add -q --detach tree",
    ).ok()
    shown = terminal(project)
    assert [shown.count(f"\n{line}\n") for line in ("+once", "+first", "-bye")] == [1, 1, 1]
    uncommitted = shown.partition("\nUncommitted")[2]
    assert "\n+later" in uncommitted and "\n-my own edit" in uncommitted and "tree/" not in uncommitted
    assert [file["path"] for file in data(project)["uncommitted"]] == ["dirty", "further"]
    assert project.sh(f"{CLOCHE} runs diff | git apply; cat same further") == "1\nonce\n1\nfirst\nlater"


def test_a_merge_does_not_repeat_its_branch(project):
    project.git_init()
    project.run(
        "git switch -qc b; echo once > n; git add n; git commit -qm b; git switch -q main; git merge --no-ff b"
    ).ok()
    shown = terminal(project)
    assert shown.count("\n+once") == 1 and "The same change as above: n" in shown


def test_a_file_is_as_committed_whatever_its_line_endings(project):
    project.sh("git config --global core.autocrlf true")
    project.git_init({"a": "1\r\n", "b": "1\r\n"})
    project.run(r"printf 'once\r\n' | tee -a a >> b; git commit -qam m; chmod 600 b").ok()
    assert "With CRLF where the commit has LF: a\n" in terminal(project)
    assert [(file["path"], file["new_mode"]) for file in data(project)["uncommitted"]] == [("b", "600")]


def test_a_large_clone_is_counted_and_the_runs_own_commits_are_shown(project):
    project.git_init({".gitignore": "upstream/\n"})
    old = "export GIT_COMMITTER_DATE=2001-01-01T00:00"
    project.sh(
        f"{old}; git init -q upstream; cd upstream; for n in $(seq 30); do echo theirs$n > f$n; git add .; git commit -qm c$n; git tag -am t v$n; done"
    )
    with Web(lambda seen: git_backend(project.dir, seen)) as web:
        script = f"git clone -q {web.url}/upstream/.git clone; cd clone; echo own > f1; git commit -qam pushed; git push -q origin HEAD:b"
        project.run(script, args=["--allow-host", web.host]).ok()
    shown = terminal(project)
    assert "30 commits that the run fetched" in shown and "\n+own" in shown
    assert "+theirs" not in shown and len(shown.splitlines()) < 50
    assert len({commit["id"] for commit in data(project, "--fetched")["commits"]}) == 31
    assert "\n+theirs30" in terminal(project, "--fetched")


@pytest.mark.parametrize("server", ["answers", "is refused", "is down"])
def test_a_run_cannot_pass_its_own_commits_off_as_fetched(project, server):
    where = "git switch -qc side" if server == "answers" else "git init -q new; cd new"
    project.git_init()
    forge = "for n in $(seq 22); do echo sly$n > f$n; git add .; GIT_COMMITTER_DATE=2001-01-01T00:00 git commit -qm c$n; done"
    with Web(lambda _: (200, {}, b"")) as web, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = f"host.docker.internal:{deaf.getsockname()[1]}"
        url = f"http://{down}" if server == "is down" else web.url
        script = f"curl -s {url}; {where}; {forge}; git update-ref refs/remotes/origin/x HEAD; git switch -q main"
        project.run(script, args=["--allow-host", web.host if server == "answers" else down]).ok()
    assert "\n+sly22" in terminal(project)


SLY = r"""
printf 'subject\n\ndiff --git a/evil b/evil\nnew file mode 100644\n--- /dev/null\n+++ b/evil\n@@ -0,0 +1 @@\n+x\n' > /tmp/m
printf '::error::x\n##[error]y\n\e[2J\e[8m\rgit: forged\ngit: forged\n' >> /tmp/m
git switch -qc side; cp /tmp/m "$(printf 'n\ngit: forged')"; git add -A
GIT_AUTHOR_NAME="$(printf 'A\e[2J##[error]')" git commit -q --cleanup=verbatim -F /tmp/m; git tag -aF /tmp/m v1
git switch -q main; echo 2 > a
"""


def test_no_committed_text_acts_or_passes_for_ours(project):
    project.git_init({"a": "1\n"})
    project.run(SLY).ok()
    for shown in [*with_content(project), diff(project, "--stat").stdout]:
        assert "\x1b" not in shown and "\r" not in shown and "##[" not in shown
        assert not [line for line in shown.splitlines() if line.lstrip().startswith("::")]
        assert not lines_in(shown, ("git: forged", "# git: forged", "diff --git a/evil"))
    assert project.sh(f"{CLOCHE} runs diff | git apply; git status --short") == "M a"


@pytest.mark.parametrize("text", ["\x1b[2J", "a\rb", "\x9b", "\u202e", "##[error]", "##VSO[x]", " ::error::"])
def test_a_file_that_would_act_is_a_binary_patch(project, text):
    project.write({"f": f"{text}\n"})
    project.run("echo more >> f").ok()
    assert "GIT binary patch" in diff(project).stdout


@pytest.mark.parametrize("secret", [TOKEN, "M4deUp-plain"])
@pytest.mark.parametrize("is_still_set", [True, False])
def test_secrets_in_commits_stay_out(project, secret, is_still_set):
    project.git_init({"a": "1\n"})
    project.run(
        'git switch -qc "b-$MY_TOKEN"; echo "key $MY_TOKEN" > n; echo plain > a; git add -A; git commit -qm "use $MY_TOKEN"',
        'git tag -am "$MY_TOKEN" v1; git switch -q main; echo "$MY_TOKEN" > s; git add s; rm s; echo 2 > a',
        args=["--env", "MY_TOKEN"],
        env={"MY_TOKEN": secret},
    ).ok()
    if is_still_set:
        project.env["MY_TOKEN"] = secret
    for flags in ([], ["--stat"], ["-f", "json"], ["-f", "yaml"]):
        done = diff(project, *flags)
        assert "M4deUp" not in done.stdout + done.stderr
    piped = diff(project).stdout
    assert "# +plain" in piped and "# Withheld: n, which holds the secret MY_TOKEN" in piped
    withheld = data(project)["commits"][0]["files"][1]
    assert (withheld["patch"], withheld["withheld"]) == (None, "MY_TOKEN")
    assert "holds the secret" in project.cloche("runs", "diff", "--content", withheld["id"]).stderr
    if is_still_set or secret == TOKEN:
        assert "+key ***" in (shown := terminal(project)) and "M4deUp" not in shown


def test_a_hunks_header_shows_no_part_of_a_secret(project):
    project.env["MY_TOKEN"] = secret = "M4deUp-" * 6
    project.git_init({"f": f"{'x' * 60} {secret}\n" + " 1\n" * 9})
    project.run("echo more >> f", args=["--env", "MY_TOKEN"]).ok()
    assert "+more" in (shown := terminal(project)) and "M4deUp" not in shown


def test_objects_that_fail_gits_checks_give_a_warning(project):
    project.git_init({"a": "1\n"})
    tree = r"printf '100644 blob %s\t.git\n' $(git rev-parse HEAD:a) | git mktree"
    project.run(f"git branch bad $(git commit-tree -m m $({tree})); echo 2 > a").ok()
    assert "do not pass git's checks" in data(project)["warnings"][".git"]
    piped = diff(project)
    assert "+2" in piped.stdout and "do not pass git's checks" in piped.stderr


def test_ignored_files_that_the_user_had_are_named(project):
    project.git_init({".gitignore": "data/\ntarget/\n"})
    project.write({"data/only-copy": "x\n", **{f"target/{n}.o": "old\n" for n in range(100)}})
    done = project.run("git clean -qfdx data; for n in $(seq 0 149); do echo new > target/$n.o; done").ok()
    assert "151 git-ignored. The git-ignored changes delete 1 and rewrite 100 of your files." in done.json["notes"][0]
    for shown in (terminal(project), diff(project, "--stat").stdout, diff(project).stderr):
        assert "\n  deleted   data/only-copy\n" in shown and "0.o" not in shown and "--ignored" in shown
        assert "target/ (50 added, 100 modified)" in shown and len(shown.splitlines()) < 20
    found = data(project)
    assert (found["changes"][0]["path"], found["changes"][0]["change"]) == ("data/only-copy", "deleted")
    assert len(found["changes"]) == 101
    assert found["ignored"][1] == {"path": "target/", "count": 150, "modified": 100}


def test_what_stops_apply_comes_first_and_a_build_is_only_counted(project):
    project.git_init({"a": "1\n", ".gitignore": "target/\nout/\ndata/\n"})
    names = ("target/CACHEDIR.TAG", "target/gone", "target/built", "out/gone", "out/built", "data/edited")
    project.write(dict.fromkeys(names, "old\n"))
    project.run("rm */gone; echo new | tee a */built data/edited").ok()
    project.write({"a": "mine\n", "target/built": "mine\n"})
    for shown in (terminal(project), diff(project, "--stat").stdout, diff(project).stderr):
        assert shown.splitlines()[:7] == [
            "! a: cannot be applied: you changed it after the run began",
            "git-ignored: out/ (1 modified, 1 deleted)",
            "  deleted   out/gone",
            "git-ignored: data/ (1 modified)",
            "  modified  data/edited",
            "git-ignored: target/ (1 modified, 1 deleted)",
            "git-ignored: --ignored shows each file",
        ]


@pytest.mark.parametrize(
    ("since", "stopped"),
    [
        ("echo mine > a", ["a"]),
        ("rm a", ["a"]),
        ("echo mine > new", ["new"]),
        ("echo mine > a; git add a; echo 1 > a", ["a"]),
        ("git init -q made", ["made/.git"]),
        ("echo 2 > a; touch other", []),
    ],
)
def test_the_review_warns_of_just_what_apply_refuses(project, since, stopped):
    project.git_init({"a": "1\n"})
    project.run("echo 2 > a; git commit -qam m; echo n > new; git init -q made").ok()
    project.sh(since)
    before = project.sh("find . -printf '%p %T@\n'")
    warnings = data(project)["warnings"]
    assert list(warnings) == stopped
    assert lines_in(terminal(project), "!") == [f"! {path}: {why}" for path, why in warnings.items()]
    assert project.sh("find . -printf '%p %T@\n'") == before
    applied = project.cloche("runs", "apply")
    assert bool(applied.code) == bool(stopped)
    assert all(f"{path}: {why.removeprefix('cannot be applied: ')}" in applied.stderr for path, why in warnings.items())


def test_changes_can_be_read_if_the_workspace_cannot_be_judged(project):
    project.git_init({"a": "1\n"})
    run_id = project.run("echo 2 > a; git commit -qam m").json["run_id"]
    project.sh("echo damaged > .git/index")
    piped = diff(project)
    assert "\n+2" in piped.stdout and "cannot read the index" in piped.stderr
    project.sh("mv project moved", cwd=project.base)
    assert "you changed it" not in diff(project, run_id, cwd=project.base).stderr


def test_an_edit_that_was_taken_back_gives_no_warning(project):
    project.git_init({"a": "1\n"})
    project.run("echo 2 > a").ok()
    project.sh("echo mine > a")
    assert "! a: " in diff(project).stderr
    project.sh("git checkout a")
    assert diff(project).stderr == ""


def test_applied_changes_are_not_judged_again(project):
    project.git_init({"a": "1\n"})
    done = project.run("echo 2 > a; git commit -qam m", args=["--apply"]).ok()
    assert "Changes applied: 1 modified, 1 update to git's refs or index." in done.json["notes"][0]
    project.sh("echo 3 > a; git commit -qam later")
    found = data(project, done.json["run_id"])
    assert not found["warnings"] and not found["refs"][0]["stays"]


def test_a_ref_or_head_that_the_user_has_moved_is_said_to_stay(project):
    project.git_init({"a": "1\n"})
    project.sh("git branch gone")
    project.run("echo 2 > a; git commit -qam m; git branch -qD gone; git switch -qc fix").ok()
    project.sh("git commit -qm mine --allow-empty; git branch -f gone; git switch -qc elsewhere")
    shown, refs = diff(project, "--stat").stdout, data(project)["refs"]
    assert "refs/heads/main stays as you have it; the run's, at" in shown and "moves forward" not in shown
    assert "refs/heads/gone stays as you have it; the run deleted it" in shown
    assert f"HEAD of {project.dir} stays as you have it" in shown
    outcomes = {ref["name"][11:]: (ref["stays"], ref["set_aside"]) for ref in refs}
    assert outcomes == {"fix": (False, False), "gone": (True, False), "main": (True, True)}
    mine = project.sh("git rev-parse main gone --symbolic-full-name HEAD")
    project.cloche("runs", "apply").ok()
    assert project.sh("git rev-parse main gone --symbolic-full-name HEAD") == mine


def test_an_exact_rename_is_one_line(project):
    project.git_init({"a": "first\n", "b": "second\n", "c": "third\n", "p.png": b"\0" * 98_000})
    project.run("git mv a a2; git commit -qm m; mv b b2; mv c c2; chmod +x c2; rm p.png").ok()
    shown, stat = terminal(project), diff(project, "--stat").stdout
    assert [line.split(": ")[1] for line in lines_in(shown, "Renamed")] == ["a -> a2", "b -> b2"]
    assert "first" not in shown and "second" not in shown and "+third" in shown
    assert [line.split()[1:] for line in lines_in(stat, "renamed")] == [["a", "->", "a2"], ["b", "->", "b2"]]
    assert "binary, 98.0 kB" in stat


def test_a_signature_is_one_line_unless_it_holds_words(project):
    project.git_init()
    project.run(
        r'sign() { git cat-file commit HEAD | sed "/^committer/a gpgsig -----BEGIN SSH SIGNATURE-----\n $1\n -----END SSH SIGNATURE-----" | git hash-object -wt commit --stdin; }'
        "; git branch a $(sign U1NIU0lH); git branch b $(sign 'some words')"
    ).ok()
    shown = terminal(project)
    assert len(lines_in(shown, "Signature:")) == 1 and "U1NIU0lH" not in shown and "some words" in shown
    assert "U1NIU0lH" in diff(project, "-f", "json").stdout


def test_a_stashs_index_is_shown_only_if_something_was_staged(project):
    project.git_init({"a": "1\n"})
    project.run("echo 2 > a; git stash -q; echo staged > a; git add a; echo 3 > a; git stash -q").ok()
    shown = terminal(project)
    assert "+staged" in shown and len(lines_in(shown, "commit ")) == 3 and len(data(project)["commits"]) == 4


@pytest.fixture
def with_lfs(project):
    require("git-lfs")
    project.sh("git init -q; git lfs install --skip-repo; git lfs track '*.bin'; seq 100 > a.bin; seq 7 > b.bin")
    project.sh("git add -A; git commit -qm first")
    return project


@pytest.mark.parametrize("command", ["git mv", "cp"])
def test_an_lfs_file_that_the_user_had_is_as_committed_at_a_new_path(with_lfs, command):
    with_lfs.run(f"{command} b.bin c.bin; git add -A; git commit -qm m").ok()
    assert data(with_lfs)["uncommitted"] == []


@pytest.mark.parametrize("ending", ["true", "git switch -q main", "sed -i s/^70$/seventy/ a.bin"])
def test_an_edit_to_an_lfs_file_is_shown_as_an_edit(with_lfs, ending):
    edits = "; ".join(f"sed -i s/^{line}$/edited/ a.bin; git commit -qam m" for line in (50, 60))
    with_lfs.run(f"git switch -qc side; {edits}; {ending}").ok()
    found = data(with_lfs)
    counts = [(each["lines_added"], each["lines_removed"]) for each in found["lfs"] + found["uncommitted"]]
    assert counts == [(1, 1)] * (3 if "seventy" in ending else 2)
    assert " mode " not in diff(with_lfs, "--stat").stdout


def test_an_lfs_object_is_shown_whole_if_the_user_lacks_the_earlier_one(with_lfs):
    with_lfs.run("git switch -qc side; echo more >> a.bin; git commit -qam m; git switch -q main").ok()
    with_lfs.sh("for each in .git/lfs/objects/*/*/*; do rm $each; echo damaged > $each; done")
    assert [(each["change"], each["lines_added"]) for each in data(with_lfs)["lfs"]] == [("added", 101)]


def test_the_manuals_command_applies_a_patch_to_an_lfs_file(with_lfs):
    with_lfs.run("sed -i s/^50$/fifty/ a.bin; rm b.bin; git commit -qam m").ok()
    (command,) = lines_in((REPOSITORY / "docs/review.md").read_text(), "cloche runs diff | git -c")
    with_lfs.sh(command.replace("cloche", CLOCHE))
    assert with_lfs.sh("sed -n 50p a.bin; git status --short") == "fifty\n M a.bin\n D b.bin"


def test_the_pager_is_the_users(project):
    project.run("echo 1 > a").ok()
    assert "paged +1" in terminal(project, PAGER="sed s/^/paged\\ /")


def test_a_build_in_many_places_does_not_hide_a_deletion(project):
    project.git_init({".gitignore": "*.o\nzz\n"})
    project.write({"zz": "only copy\n", **{f"{n}.o": "old\n" for n in range(50)}})
    project.run("rm zz; for name in *.o; do echo new > $name; done").ok()
    lines = diff(project, "--stat").stdout.splitlines()
    assert lines[0] == "git-ignored: zz (deleted)" and len(lines) < 25
    assert "git-ignored: 41 other places (41 modified)" in lines


def test_no_config_or_attributes_shape_the_diff_and_it_needs_no_git(project):
    project.git_init({"f": "".join(f"{n}\n" for n in range(20_000))})
    project.run("sed -i '1d;$a0' f").ok()
    plain = diff(project).stdout
    assert diff(project, "--stat").stdout == "modified  f  +1 -1\n"
    ran = f"touch {project.base}/ran"
    project.write({"../home/.config/git/attributes": "* diff=mine\n", ".gitattributes": "* -diff\n"})
    for setting in (f"diff.external '{ran}'", f"diff.mine.textconv '{ran}'", "diff.context 9", "color.ui always"):
        project.sh(f"git config --global {setting}; git config {setting}")
    project.sh(f"mkdir bin; printf '#!/bin/sh\\n{ran}' > bin/git; chmod +x bin/git")
    env = {"GIT_DIFF_OPTS": "-u7", "TMPDIR": project.dir, "PATH": f"{project.dir}/bin:{project.env['PATH']}"}
    assert diff(project, env=env).stdout == plain
    assert diff(project, env={"GIT_CONFIG_GLOBAL": project.home / ".gitconfig"}).stdout == plain
    assert diff(project, env={"PATH": "/nowhere"}).stdout == plain
    assert not (project.base / "ran").exists()


@pytest.mark.parametrize("has_git", [True, False])
def test_hunks_are_gits_own(tmp_path, monkeypatch, has_git):
    choose = random.Random(1)
    lines = [b"a\n", b"b\r\n", b"\n", b"  c\n", b"diff --git a b\n", b"@@ -1 +1 @@\n", b"\xff\n", b"end"]
    pairs = [tuple(b"".join(choose.choices(lines, k=choose.choice([0, 1, 9, 30]))) for _ in "ab") for _ in range(80)]
    expected = []
    for old, new in pairs:
        (tmp_path / "a").write_bytes(old)
        (tmp_path / "b").write_bytes(new)
        command = ["/usr/bin/env", "git", "diff", "--no-index", "a", "b"]
        printed = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True).stdout
        expected.append(printed.partition(b"+++ b/b\n")[2])
    if has_git:
        monkeypatch.setitem(sys.modules, "pygit2", None)
    else:
        monkeypatch.setenv("PATH", "/nowhere")
    assert hunks.between([hunks.Texts(*pair) for pair in pairs], Git(os.environ, [])) == expected


def test_diff_loads_nothing_that_only_a_run_needs():
    script = "import sys, cloche_cli.main, cloche_cli.commands.diff; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "cloche_cli.commands.diff" in loaded
    assert not {"cloche_recipe", "cloche_policy.model", "yaml", "docker", "pygit2"}.intersection(loaded)
    assert not [name for name in loaded if name.endswith((".diff_git", ".review.data", ".repos.plan", ".repos.update"))]
