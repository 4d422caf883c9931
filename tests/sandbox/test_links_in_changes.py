"""Links, soft or hard, get no change past the review or the guards."""

import pytest

from tests.support.meanwhile import at_fault


@pytest.mark.parametrize("setup", ["true", "git init -q inner"])
def test_a_directory_in_place_of_a_link_changes_nothing_that_is_ignored(project, setup):
    project.sh("mkdir d; ln -s d link; ln -s d cache")
    project.git_init({".gitignore": "out\ncache\n"})
    project.sh(setup)
    done = project.run("rm link cache; mkdir link cache; touch link/f cache/f conftest.py out").ok()
    assert [done.json["changes"][kind] for kind in ("added", "modified", "ignored")] == [2, 1, 3]


def test_nothing_is_folded_when_git_cannot_say_what_it_ignores(project):
    project.git_init()
    project.sh("git init -q inner")
    project.write({"../bin/git": '#!/bin/sh\ncase "$*" in *check-ignore*) exit 128;; esac\nexec /usr/bin/git "$@"\n'})
    project.sh("chmod +x ../bin/git")
    done = project.run("touch conftest.py inner/f", env={"PATH": f"{project.base}/bin:{project.env['PATH']}"}).ok()
    assert (done.json["changes"]["added"], done.json["changes"]["ignored"]) == (2, 0)


def test_a_link_that_leaves_by_way_of_another_is_protected(project):
    project.sh("mkdir d; ln -s ../home mine; ln -s d near; ln -s . here")
    project.git_init({".gitignore": "out\n"})
    project.run(
        "ln -s $PWD/../home out; ln -s out/notes a; ln -s mine/notes b; ln -s ../here/a d/c;"
        "ln -s near/f inside; ln -s loop loop; ln -s . top"
    ).ok()
    assert sorted(at_fault(project, "apply")) == ["a", "b", "d/c"]


@pytest.mark.parametrize(("edit", "other"), [("sed -i s/1/2/ a", "1"), ("echo 2 > a", "2")])
def test_resuming_carries_no_edit_to_another_name(project, transfer, edit, other):
    project.sh("echo 1 > a; ln a b")
    assert project.run(edit, "test -e go", env=transfer).code == 1
    project.write({"go": ""})
    project.cloche("runs", "resume", env=transfer).ok()
    project.cloche("runs", "apply").ok()
    assert project.sh("cat a b").split() == ["2", other]
