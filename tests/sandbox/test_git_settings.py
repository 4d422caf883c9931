"""Git inside stores what the user's would: ignores, attributes, line endings, LFS and signing."""

import hashlib

import pytest

from tests.support.programs import require
from tests.support.project import CLOCHE, snapshot
from tests.support.servers import Web, git_backend

ADD_ALL = "echo x > new; echo x > later.mine; git add -A; git commit -qm x"
COMMIT = "echo {0} > {0}; git add {0}; git commit -qm {0}".format


@pytest.mark.parametrize(
    ("setting", "env"),
    [
        ("mkdir -p ~/.config/git; cp ~/ignores ~/.config/git/ignore", {}),
        ("mkdir -p ~/xdg/git; ln -s ~/ignores ~/xdg/git/ignore", {"XDG_CONFIG_HOME": "{home}/xdg"}),
        ("git config --global core.excludesFile '~/ignores'", {}),
        ("git config core.excludesFile ~/ignores", {}),
        ("git config -f ~/work core.excludesFile ~/ignores; git config --global includeIf.gitdir:$PWD/.path work", {}),
        ("git config -f ~/work core.excludesFile ~/ignores; git config include.path ~/work", {}),
        (
            "git config -f ~/other core.excludesFile ~/ignores; cat ~/.gitconfig >> ~/other",
            {"GIT_CONFIG_GLOBAL": "{home}/other"},
        ),
    ],
)
def test_the_users_ignores_count(project, transfer, setting, env):
    project.git_init()
    project.write({"../home/ignores": "*.mine\n", "notes.mine": "only for me"})
    project.sh(setting)
    env = {name: value.format(home=project.home) for name, value in env.items()}
    project.run(ADD_ALL, args=["--apply"], env=transfer | env).ok()
    assert project.sh("git ls-files") == "README\nnew"


def test_a_checkout_cannot_read_a_file_by_naming_it(project):
    project.git_init()
    project.write({"../home/.ssh/id": "made-up-key"})
    project.sh(
        "git config core.excludesFile ~/.ssh/id; ln -s ~/.ssh/id attributes; git config core.attributesFile $PWD/attributes"
    )
    done = project.run("grep -r made-up-ke[y] /.cloche/bin ~ | wc -l")
    assert done.outputs == ["0"] and "does not get" in done.stderr


def test_no_setting_that_runs_a_program_or_holds_a_secret_goes_in(project):
    settings = {"core.hooksPath": "/HUSH", "alias.x": "!HUSH", "http.extraHeader": "HUSH", "credential.helper": "HUSH"}
    settings |= {
        "user.signingKey": "HUSH",
        "filter.strip.clean": "HUSH",
        "merge.m.driver": "HUSH",
        "filter.lfs.clean": "HUSH",
    }
    project.git_init({".gitattributes": "*.ipynb filter=strip\n"})
    project.sh("; ".join(f"git config --global {key} '{value}'" for key, value in settings.items()))
    done = project.run("git config --list", "git var GIT_AUTHOR_IDENT", env={"GIT_AUTHOR_NAME": 'Ann "A" O\\Nym'})
    assert "HUSH" not in done.outputs[0] and done.outputs[1].startswith('Ann "A" O\\Nym <tess@')
    assert "your git filter 'strip' does not run" in done.stderr


def test_steps_have_the_callers_umask(project):
    project.sh(f"umask 002; {CLOCHE} recipe run {project.recipe('mkdir d; touch d/f')} --apply")
    assert snapshot(project.dir) == {"d": ("drwxrwxr-x", None), "d/f": ("-rw-rw-r--", b"")}


@pytest.fixture
def with_lfs(anyone):
    require("git-lfs")
    anyone.sh(
        "git init -q; git lfs install; git lfs track '*.bin'; echo old > old.bin; git add -A; git commit -qm first"
    )
    return anyone


def test_lfs_files_are_pointers_and_their_objects_come_back(with_lfs, transfer):
    side = "git switch -qc side; echo side > side.bin; git add -A; git commit -qm side; git switch -q main"
    with_lfs.run("echo new > new.bin; git add -A; git commit -qm new", side, args=["--apply"], env=transfer).ok()
    assert with_lfs.sh("git show --format= --name-only main; git show main:new.bin | head -c 7") == "new.bin\nversion"
    assert with_lfs.sh("git status -s; git switch -q side; cat *.bin; git lfs fsck >&2") == "new\nold\nside"


def test_an_lfs_object_under_anothers_name_does_not_come_back(with_lfs):
    name = hashlib.sha256(b"honest").hexdigest()
    folder = f".git/lfs/objects/{name[:2]}/{name[2:4]}"
    with_lfs.run(f"mkdir -p {folder}; echo forged > {folder}/{name}; {COMMIT('one')}", args=["--apply"]).ok()
    assert with_lfs.sh("find .git/lfs/objects -type f -exec cat {} +") == "old"


def test_the_users_own_git_lfs_comes_along(with_lfs):
    with_lfs.sh(f"mkdir -p ~/.local/bin; cp {require('git-lfs')} ~/.local/bin")
    env = {"PATH": f"{with_lfs.home}/.local/bin:{with_lfs.env['PATH']}"}
    assert with_lfs.run("realpath $(command -v git-lfs)", env=env).outputs == [f"{with_lfs.home}/.local/bin/git-lfs"]


def signs(project, scope="--global"):
    """Returns a line of the private key."""
    project.sh(
        f"""{require("ssh-keygen")} -qt ed25519 -N '' -f ~/key; echo "tess@example.invalid $(cat ~/key.pub)" > ~/signers
        git config --global gpg.ssh.allowedSignersFile ~/signers
        git config {scope} gpg.format ssh; git config {scope} user.signingKey ~/key; git config {scope} commit.gpgSign true"""
    )
    return (project.home / "key").read_text().splitlines()[3]


@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_commits_are_signed_at_apply_and_the_key_stays_out(project, transfer, scope):
    project.git_init()
    key = signs(project, scope)
    script = f"""{COMMIT("one")}; git switch -qc side; {COMMIT("two")}; git tag -am note v1; git switch -q main
        git merge -q --no-ff -m 'mérge' side; echo x > one; git stash -q"""
    done = project.run(script, "cat ~/key ~/.gitconfig .git/config /.cloche/bin/.git-settings/*; env", env=transfer)
    assert key not in done.outputs[1] and key.encode() not in project.stored()
    assert "Signed 3 of the run's commits" in project.cloche("runs", "apply").ok().stdout
    assert project.sh("git log --topo-order --format='%G? %s' main side v1") == "G mérge\nG two\nG one\nN first"
    assert (
        project.sh("git rev-parse stash^ | grep -c $(git rev-parse main); git status -s; git fsck --no-dangling") == "1"
    )
    project.cloche("runs", "undo").ok()
    assert project.sh("git log --all --format=%s") == "first"


def test_pushed_commits_keep_their_ids(project):
    project.git_init()
    signs(project)
    push = "git init -q --bare $TMPDIR/up; git remote add up $TMPDIR/up; git push -q up main; git rev-parse HEAD"
    done = project.run(COMMIT("pushed"), push, COMMIT("local"), args=["--apply"])
    assert project.sh("git rev-parse HEAD~; git log -2 --format=%G?") == f"{done.outputs[1]}\nG\nN"
    assert "1 of the run's commits keep their ids and stay unsigned, since the run pushed" in done.stderr


def test_a_commit_that_a_parent_repository_names_keeps_its_id(project):
    project.git_init()
    project.sh(
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib"
    )
    signs(project)
    project.run(f"(cd lib; {COMMIT('inner')}); git commit -qam outer", args=["--apply"]).ok()
    assert project.sh("git status -s; git log -1 --format=%G?") == "G"


def test_a_checkout_cannot_name_the_signing_program_and_a_missing_key_changes_nothing(project):
    project.git_init()
    signs(project)
    project.write({"../sly": f"#!/bin/sh\ntouch {project.base}/ran\n"})
    project.sh(f"chmod +x ../sly; git config gpg.ssh.program {project.base}/sly; mv ~/key ~/away")
    project.run(COMMIT("one")).ok()
    before = snapshot(project.dir)
    assert "could not sign" in project.cloche("runs", "apply").stderr
    assert snapshot(project.dir) == before
    project.sh(f"mv ~/away ~/key; {CLOCHE} runs apply")
    assert not (project.base / "ran").exists()


def test_a_nested_checkout_has_its_conditional_settings(project):
    project.write({"../home/ignores": "*.mine\n"})
    project.sh(
        """git init -q work; git config -f ~/work core.excludesFile ~/ignores
        git config --global includeIf.gitdir:$PWD/work/.path work"""
    )
    project.run(f"cd work; {ADD_ALL}", args=["--apply"]).ok()
    assert project.sh("git -C work ls-files") == "new"


def test_what_the_run_got_from_others_is_not_signed(project):
    project.git_init()
    project.sh(
        f"""git clone -q . ../up; cd ../up; {COMMIT("one")}; git tag v1; git branch topic; {COMMIT("two")}
        git switch -q --detach; {COMMIT("off")}; git tag v2; git switch -q main"""
    )
    signs(project)
    up = f"file://{project.base}/up"
    script = f"""git clone -q --depth 1 --branch v1 {up} at-tag; git clone -q {up} whole; (cd whole; {COMMIT("own")})
        git pull -q {up} main; git fetch -q {up} topic"""
    done = project.run(script, args=["--apply", "--mount", project.base / "up"]).ok()
    ours = project.sh("git -C at-tag rev-parse HEAD; git -C whole rev-parse v2; git rev-parse HEAD")
    assert ours == project.sh("git -C ../up rev-parse v1 v2 main") and "Signed 1 of" in done.stderr


def test_commits_are_signed_with_openpgp(project):
    project.git_init()
    project.sh(f"{require('gpg')} -q --batch --passphrase '' --quick-generate-key tess@example.invalid ed25519")
    try:
        project.sh("git config --global commit.gpgSign true; git config --global user.signingKey tess@example.invalid")
        project.run(COMMIT("one"), args=["--apply"]).ok()
        assert project.sh("git log --format=%G?") == "G\nN"
    finally:
        project.sh("gpgconf --kill gpg-agent")  # the one for this project's HOME


@pytest.mark.parametrize("push", ["git push -q {url} HEAD:main", "git tag -am v1 v1; git push -q {url} v1"])
def test_a_push_that_moves_no_remote_tracking_branch_keeps_its_ids(project, transfer, push):
    project.git_init()
    project.sh("git clone -q --bare . ../up.git")
    signs(project)
    with Web(lambda seen: git_backend(project.base, seen)) as web:
        project.policy(network={"allow": [{"host": web.host, "access": "write"}]})
        steps = (COMMIT("pushed"), push.format(url=f"{web.url}/up.git"), 'test -n "$OPEN"', COMMIT("local"))
        project.run(*steps, env=transfer)
    project.cloche("runs", "resume", "--env", "OPEN=1", "--apply").ok()
    pushed = project.sh("git -C ../up.git log --all --grep=pushed --format=%H")
    assert project.sh("git rev-parse HEAD~; git log -2 --format=%G?") == f"{pushed}\nG\nN"
