"""What real runs see of hidden files and of git directories, and what becomes of their changes."""

import signal

import pytest

from cloche_sandbox.run.closing_notes import MAX_HIDDEN
from tests.support.programs import unavailable
from tests.support.secrets import OPAQUE, PRIVATE_KEY, SECRET_FILES, TOKEN

FIND = f"grep -rl {OPAQUE} . || true"


def test_ignored_secrets_are_hidden_named_and_can_be_shown(anyone, transfer):
    anyone.git_init({".gitignore": "".join(f"/{path}\n" for path in SECRET_FILES)})
    anyone.write(SECRET_FILES | {".env.example": "A="})
    listing = "find . -name .git -prune -o -type f -print | sort"
    done = anyone.run(listing, env=transfer)
    assert done.outputs == ["./.env.example\n./.gitignore"]
    assert (
        f"and {len(SECRET_FILES) - 5} more (--verbose lists all). To let steps read one: --show .bundle/config"
        in done.stderr
    )
    assert anyone.run("cat .bundle/config", env=transfer, args=["--show", ".bundle/config"]).outputs == ["a: b"]


def test_the_advice_works_for_a_name_with_brackets(project):
    project.write({"[id].env": "x"})
    assert "--show '[[]id].env'" in project.run("true").stderr
    assert project.run("cat *.env", args=["--show", "[[]id].env"]).outputs == ["x"]


def test_a_submodule_and_a_mounted_part_of_a_checkout_follow_their_own_git(project, transfer):
    project.write({"../lib/.gitignore": "local.yml\n", "../lib/part/.npmrc": "tracked"})
    project.git_init()
    project.sh("cd ../lib; git init -q; git add -A; git commit -qm lib")
    project.sh("git -c protocol.file.allow=always submodule -q add ../lib deep/lib; git commit -qm sub")
    project.write({"deep/lib/part/local.yml": OPAQUE, "../lib/part/local.yml": OPAQUE})
    project.write({".git/modules/deep/lib/creds": OPAQUE, ".git/modules/deep/stray": OPAQUE})
    steps = [FIND, "ls -A ../lib/part deep/lib/part | xargs", "git status --porcelain; git -C deep/lib log --format=%s"]
    done = project.run(*steps, env=transfer, args=["--mount", project.base / "lib/part"])
    assert done.outputs == ["", "../lib/part: .npmrc deep/lib/part: .npmrc", "lib"]


@pytest.mark.parametrize("with_git", [True, False])
def test_apply_keeps_an_ignored_hidden_file_that_the_run_wrote(project, transfer, with_git):
    (project.git_init if with_git else project.write)({".gitignore": ".env\n.aws/\nlocal.json\n"})
    project.write({".env": OPAQUE, ".aws/config": OPAQUE, "local.json": OPAQUE})
    project.run("mkdir .aws; echo run | tee .env .aws/config local.json made", env=transfer).ok()
    applied = project.cloche("runs", "apply").ok()
    assert "without seeing yours: .aws/config, .env, local.json" in applied.stdout + applied.stderr
    assert project.sh("cat .env .aws/config local.json made") == f"{OPAQUE * 3}run"
    assert OPAQUE.encode() not in project.stored()
    project.cloche("runs", "undo").ok()
    assert project.sh("cat .env; test ! -e made") == OPAQUE


@pytest.mark.parametrize(
    "setup",
    ["", "git update-index --split-index", "git sparse-checkout set --sparse-index pub", "git worktree add -q ../wt"],
)
def test_a_tracked_file_that_the_operator_hides_is_hidden_and_never_deleted(project, transfer, setup):
    project.git_init({"customers.csv": OPAQUE, "private/a.txt": OPAQUE, "pub/a": "a"})
    project.sh(setup)
    project.policy(workspace={"hide": ["customers.csv", "private"]})
    here = project.base / "wt" if "worktree" in setup else project.dir
    commit = "echo b > pub/a; git stash -q; git stash pop -q; git add -A; git commit -qam m; git reset -q --hard"
    done = project.run("git status --porcelain", FIND, commit, env=transfer, cwd=here)
    assert done.outputs == ["", "", ""]
    assert "Hidden from the run: customers.csv" in done.stderr
    assert "so steps can still read what its history and index hold" in done.stderr
    project.cloche("runs", "apply", cwd=here).ok()
    after = "git show --name-status --format=; git status --porcelain; git ls-files -v customers.csv; cat customers.csv"
    assert project.sh(after, cwd=here) == f"M\tpub/a\nH customers.csv\n{OPAQUE}"


def test_only_what_git_needs_goes_in(anyone, transfer):
    anyone.git_init()
    spare = [".git/git-crypt/keys/default", ".git/creds", ".git/lfs/logs/a.log", ".git/info/notes", ".git/config.bak"]
    anyone.write(dict.fromkeys([*spare, "store", "cookies", "mine"], OPAQUE))
    anyone.write({".git/x/more": f"[a]\nb = {TOKEN}\nkept = yes\n[include]\npath = ../../shared\n", ".git/x/y": OPAQUE})
    anyone.write({"shared": f"[http]\nextraHeader = X: {OPAQUE}\ncookieFile = cookies\n", ".git/hooks/tell": TOKEN})
    anyone.sh(
        "git config include.path x/more; git config credential.helper 'store --file=store';"
        'git config --global credential.helper "store --file $PWD/mine";'
        f"GIT_REFLOG_ACTION='pull https://{OPAQUE}@example.invalid' git commit -q --allow-empty -m second"
    )
    done = anyone.run(FIND, "git config a.kept", "git reflog | wc -l", "git fsck && git commit -qm m --allow-empty")
    assert anyone.run(FIND, env=transfer).outputs == [""]
    assert done.outputs == ["", "yes", "2", ""]
    assert "Hidden from the run: .git/hooks/tell, cookies, mine, shared, store. " in done.stderr


def test_a_git_directory_outside_the_workspace_is_trimmed_too(project, transfer):
    project.git_init()
    project.sh("git worktree add -q ../wt")
    project.write(dict.fromkeys([".git/creds", ".git/worktrees/wt/creds"], OPAQUE))
    done = project.run(
        f"cd {project.dir}; {FIND}", "git commit -qm m --allow-empty", env=transfer, cwd=project.base / "wt"
    )
    assert done.outputs == ["", ""]
    assert "Hidden" not in done.stderr
    project.cloche("runs", "apply", cwd=project.base / "wt").ok()
    assert project.sh("git log -1 --format=%s wt; cat .git/creds") == f"m\n{OPAQUE}"


def bare_repository(project):
    project.sh(f"git init -q --bare up.git; git -C up.git remote add o https://{OPAQUE}@example.invalid/r")
    project.write({"up.git/creds": OPAQUE})


def test_a_bare_repository_is_trimmed_and_its_config_survives_apply(project, transfer):
    bare_repository(project)
    done = project.run(FIND, env=transfer)
    assert (done.outputs, done.json["changes"]["state"]) == ([""], "none")
    project.run("git -C up.git config a.b c; echo x | tee up.git/creds made", env=transfer).ok()
    project.cloche("runs", "apply").ok()
    assert project.sh(f"cat made; grep -rl {OPAQUE} . | sort") == "x\n./up.git/config\n./up.git/creds"
    assert OPAQUE.encode() not in project.stored()


def test_a_killed_run_does_not_take_a_cleaned_config_for_its_change(project):
    bare_repository(project)
    process = project.start("touch made; echo ready$?; sleep 60")
    project.wait_for_log("ready0")
    process.send_signal(signal.SIGKILL)
    project.finish(process)
    assert [change["path"] for change in project.cloche("runs", "diff", "-f", "json").json["changes"]] == ["made"]


def test_a_tracked_bare_repository_goes_in_as_it_is(project):
    bare_repository(project)
    project.git_init({"up.git/objects/.keep": "", "up.git/refs/.keep": ""})
    assert project.run("git status --porcelain; cat up.git/creds").outputs == [OPAQUE]


@pytest.mark.parametrize(
    ("options", "begin", "finish"),
    [
        ("", "git merge side", "git commit -q --no-edit"),
        ("", "git rebase side", "git rebase --continue"),
        ("", "git rebase --apply side", "git rebase --continue"),
        ("", "git cherry-pick side", "git cherry-pick --continue"),
        ("--ref-format=reftable", "git merge side", "git commit -q --no-edit"),
    ],
)
def test_unfinished_work_and_hooks_go_on_working(project, options, begin, finish):
    if options and project.finish(project.popen(["git", "init", "-q", options])).code:
        unavailable("needs git 2.45, for reftable")
    project.git_init({"a": "0"})
    project.sh(
        "git switch -qc side; echo 1 > a; git commit -qam side; git switch -q main; echo 2 > a; git commit -qam m"
    )
    project.write({".git/hooks/reference-transaction": "#!/bin/sh\ntouch /tmp/hooked\n"})
    project.sh(f"{begin} || true; chmod +x .git/hooks/reference-transaction")
    script = f"echo 3 > a; git add a; GIT_EDITOR=true {finish} >&2; git status -sb; ls /tmp/hooked"
    assert project.run(script).outputs == ["## main\n/tmp/hooked"]


def test_lfs_objects_go_in(project, transfer):
    project.git_init()
    project.write({".git/lfs/objects/ab/cd/abcd": "large", ".git/lfs/logs/last.log": OPAQUE})
    assert project.run("find .git/lfs -type f", env=transfer).outputs == [".git/lfs/objects/ab/cd/abcd"]


def test_a_tools_installation_keeps_its_own_files(project):
    needed = {"go.env": "A=b", "lib/security/cacerts": b"\xfe\xed\xfe\xed", "src/testdata/a.pem": PRIVATE_KEY}
    files = needed | {"bin/tool": "#!/bin/sh\n", "token": TOKEN}
    project.write({f"../sdk/{name}": content for name, content in files.items()})
    project.sh("chmod +x ../sdk/bin/tool")
    done = project.run("cd ../sdk; find * -type f", args=["--tool", project.base / "sdk/bin/tool"])
    assert sorted(done.outputs[0].split()) == sorted(["bin/tool", *needed])


def test_a_repository_of_the_home_directory_does_not_answer_for_a_mount(project):
    project.write({"../home/tools/.env": OPAQUE})
    project.sh("cd; git init -q; git add tools")
    assert project.run(f"ls -A {project.home}/tools", args=["--mount", project.home / "tools"]).outputs == [""]


def test_every_hidden_file_is_listed_on_request(project):
    names = [f"{number:04}.env" for number in range(MAX_HIDDEN + 1)]
    project.write(dict.fromkeys(names, ""))
    quiet, verbose = project.run("true"), project.run("true", args=["-v"])
    assert (quiet.json["hidden"], quiet.json["hidden_count"]) == (names[:-1], len(names))
    assert "more (--verbose lists all)" in quiet.stderr and names[-1] not in quiet.stderr
    assert all(f"Hidden: {name}\n" in verbose.stderr for name in names)
    assert project.cloche("runs", "show", "-f", "json").json["hidden"] == names[:-1]


def test_show_takes_a_full_path_and_only_a_flag_that_matches_nothing_is_warned_of(project):
    project.write({".env": "a", "../home/more/.env": "b"})
    project.policy(workspace={"show": ["standing"], "hide": ["absent"]})
    flags = ["--mount", "~/more", "--show", "~/more/.env", "--show", project.dir / ".env", "--show", ".evn"]
    done = project.run(f"cat .env {project.home}/more/.env", args=flags)
    assert done.outputs == ["ab"]
    assert [note.partition(". Give")[0] for note in done.json["notes"]] == ["Warning: no file matches --show .evn"]
    assert ".evn" in project.cloche("policy", "show", "--show", ".evn", "-f", "yaml").ok().stdout


def test_the_note_names_the_link_that_hid_a_file(project):
    project.write({"values": "a"})
    project.sh("ln -s values .env")
    assert "Hidden from the run: .env, values (which .env links to). " in project.run("true").stderr
