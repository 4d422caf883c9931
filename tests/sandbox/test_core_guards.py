"""The small guards that every part relies on: reading a stranger's checkout, git on the host, gaps and the cache."""

import os
import time
from pathlib import Path

import pytest

from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core import cache, gaps
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.certificates import trusted_certificates
from cloche_sandbox.core.environment import installed_program, whole_number
from cloche_sandbox.core.git import Git, GitError
from cloche_sandbox.core.masking import Masker, without_tokens
from cloche_sandbox.core.repository import read_small, repository_at
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.core.wording import name_some

SECRET = "made-up-secret-0123456789"


# A stranger's checkout.


def test_only_the_start_of_a_regular_file_is_read(tmp_path):
    (tmp_path / "long").write_bytes(b"x" * (2 << 20))
    (tmp_path / "link").symlink_to("long")
    os.mkfifo(tmp_path / "fifo")
    assert len(read_small(tmp_path / "long")) == 1 << 20
    assert read_small(tmp_path / "link") == ""
    assert read_small(tmp_path / "fifo") == ""  # with no writer, a plain open would wait for ever
    with open(tmp_path / "fifo", "r+b", buffering=0) as writer:
        writer.write(b"waiting")
        assert read_small(tmp_path / "fifo") == ""


NOT_ITS_OWN = {
    "a link": "ln -s ../other/.git .git",
    "commondir": "mkdir .git; touch .git/HEAD; echo ../../other/.git > .git/commondir",
    "no HEAD": "mkdir .git",
    "a pointer": "echo 'gitdir: ../other/.git' > .git",
    "a null byte": r"printf 'gitdir: a\0b' > .git",
    "a pointer inwards": "echo 'gitdir: in' > .git; mkdir in; echo 'worktree = ..' > in/config",
    "another's worktree": "echo 'gitdir: ../other/.git/worktrees/w' > .git",
    "another's submodule": "echo 'gitdir: ../other/.git/modules/m' > .git",
    "no worktrees folder": "echo 'gitdir: ../other' > .git; echo $PWD/.git > ../other/gitdir",
}


@pytest.mark.parametrize("form", NOT_ITS_OWN)
def test_a_checkout_cannot_claim_a_git_directory(project, form):
    project.write(
        {
            "../other/.git/HEAD": "ref: refs/heads/main\n",
            "../other/.git/worktrees/w/gitdir": f"{project.base}/w/.git\n",
            "../other/.git/modules/m/config": "[core]\n\tworktree = ../../../m\n",
        }
    )
    project.sh(NOT_ITS_OWN[form])
    assert repository_at(project.dir) is None


# Git on the host.


@pytest.fixture
def checkout(project):
    project.git_init()
    return repository_at(project.dir)


def plant(project, path):
    """Writes a program that leaves a mark, and returns where that would be."""
    project.write({path: f"#!/bin/sh\ntouch {project.base}/ran\n"})
    (project.dir / path).chmod(0o755)
    return project.base / "ran"


def test_no_hook_runs(project, checkout):
    mark = plant(project, ".git/hooks/reference-transaction")
    Git(project.env, []).run(checkout, "update-ref", "refs/heads/new", "HEAD")
    assert not mark.exists()


def test_no_command_for_an_alternates_refs_runs(project, checkout):
    mark = plant(project, "refs")
    project.sh("git init -q ../other; echo $PWD/../other/.git/objects > .git/objects/info/alternates")
    project.sh("git config core.alternateRefsCommand $PWD/refs")
    Git(project.env, []).run(checkout, "rev-list", "--alternate-refs", "HEAD")
    assert not mark.exists()


def test_no_transport_is_used_though_the_checkout_allows_it(project, checkout):
    mark = plant(project, "transport")
    project.sh("git config protocol.ext.allow always; git remote add origin ext::$PWD/transport")
    with pytest.raises(GitError):
        Git(project.env, []).run(checkout, "ls-remote", "origin")
    assert not mark.exists()


def test_the_callers_variables_do_not_send_git_elsewhere(project, checkout):
    git = Git({**project.env, "GIT_INDEX_FILE": str(project.base / "no-index")}, [])
    assert git.tracked(checkout, ["README"]) == {"README"}


def test_a_checkouts_config_does_not_move_its_work_tree(project, checkout):
    project.sh("git config core.worktree $HOME")
    assert Git(project.env, []).run(checkout, "rev-parse", "--show-toplevel").decode().strip() == str(project.dir)


def test_a_files_name_is_never_taken_for_a_pathspec(project):
    project.git_init({":(top)odd": ""})
    project.write({".gitignore": "/:*\n", ":(top).env": ""})
    git = Git(project.env, [])
    assert git.ignored(repository_at(project.dir), [":(top)odd", ":(top).env"]) == {":(top).env"}


@pytest.mark.parametrize("folder", ["bin", "{top}/bin", "{top}/out"], ids=["relative", "inside", "a link out"])
def test_git_gets_no_path_that_the_checkout_controls(project, checkout, folder):
    (project.dir / "out").symlink_to(project.home)
    git = Git({**project.env, "PATH": f"{folder.format(top=project.dir)}:/usr/bin:/bin"}, [])
    path = git.run(checkout, "path", settings=["alias.path=!printenv PATH"]).decode().strip()
    assert folder.format(top=project.dir) not in path.split(":")


def test_an_installed_program_is_never_one_in_the_current_directory(project, monkeypatch):
    plant(project, "tool")
    monkeypatch.chdir(project.dir)
    assert installed_program("tool", {"PATH": ".::/usr/bin"}) is None
    assert installed_program("tool", {"PATH": str(project.dir)})


# Secrets.


def test_a_key_beside_the_certificates_is_left_out(tmp_path):
    certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    (tmp_path / "pem").write_text(certificate + certificate.replace("CERTIFICATE", "PRIVATE KEY") + certificate)
    assert trusted_certificates({"SSL_CERT_FILE": str(tmp_path / "pem")}) == certificate * 2


def test_a_caller_does_not_print_its_variables():
    assert SECRET not in repr(Caller({"API_TOKEN": SECRET}, Path("/")))


def test_a_gap_is_found_across_two_pieces():
    salt = gaps.new_salt()
    cutter = gaps.Cutter({"API_TOKEN": SECRET}, salt)
    cut = cutter.data(SECRET.encode())
    assert cutter.names_cut_from([cut[:20], cut[20:]]) == ["API_TOKEN"]
    assert gaps.Filler({}, salt).lacks([cut[:20], cut[20:]]) == ["API_TOKEN"]


def test_the_gap_of_one_run_is_only_text_in_another():
    cut = gaps.Cutter({"API_TOKEN": SECRET}, gaps.new_salt()).text(SECRET)
    assert gaps.Filler({"API_TOKEN": SECRET}, gaps.new_salt()).text(cut) == cut


def test_a_stream_that_ends_within_a_longer_secret_still_has_the_shorter_masked():
    masker = Masker({"SHORT": SECRET, "LONG": f"{SECRET}-and-more"})
    assert b"".join(masker.stream([f"{SECRET}-and".encode()])) == b"***SHORT***-and"


def test_a_secret_is_masked_in_json_that_keeps_its_letters():
    assert Masker({"KEY": 'p"ss/wörd'}).text(r"p\"ss/wörd") == "***KEY***"


def test_no_code_hides_behind_the_mask_of_a_token():
    edge = "-----{} PRIVATE KEY-----"
    text = "\n".join([edge.format("BEGIN"), "A" * 64, "$(touch${IFS}planted)", "B" * 64, edge.format("END")])
    shown = without_tokens(text.encode())
    assert b"A" * 64 not in shown
    assert b"$(touch${IFS}planted)" in shown


# The cache.


def test_a_build_that_fails_leaves_nothing_to_be_taken_for_the_folder(tmp_path):
    def fails(folder):
        (folder / "half").touch()
        raise OSError("no room")

    with pytest.raises(OSError, match="no room"):
        cache.cached_folder(tmp_path, "kind", 1, fails)
    folder = cache.cached_folder(tmp_path, "kind", 1, lambda folder: (folder / "whole").touch(0o600))
    assert [(path.name, path.stat().st_mode & 0o777) for path in folder.iterdir()] == [("whole", 0o755)]


def test_a_folder_that_runs_still_use_is_kept(tmp_path):
    def folder(key):
        return cache.cached_folder(tmp_path, "kind", key, lambda _: None)

    used, unused = folder("used"), folder("unused")
    then = time.time() - cache.UNUSED_SECONDS - 1
    for each in (used, unused):
        os.utime(each, (then, then))
    folder("used")
    folder("new")
    assert (used.exists(), unused.exists()) == (True, False)


# The rest.


@pytest.mark.parametrize("text", ["-1", "1.5", "9" * 16])
def test_a_variable_that_is_no_usable_number_is_refused(text):
    with pytest.raises(ClocheError, match="must be a whole number"):
        whole_number({"COUNT": text}, "COUNT", 0)


def test_a_stop_with_no_reason_still_stops():
    stop = Stop()
    stop.request("")
    assert stop.reason


def test_a_name_cannot_add_a_line_to_a_message():
    assert name_some(["a\nChanges applied"]) == r"a\nChanges applied"
