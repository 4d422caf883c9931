"""Cloche's own recipes, run by name."""

from pathlib import Path

import pytest

from tests.support.models import Call, Model, in_order, shell

FAKE = '#!/bin/sh\necho "ran ${0##*/}" "$@"\n'


def run(project, name, *args):
    return project.cloche("recipe", "run", name, "-f", "json", *args)


def artifact(done, name):
    return (Path(done.json["artifacts"]) / name).read_text()


@pytest.mark.parametrize("name", ["hello", "check", "investigate"])
def test_each_validates_without_a_warning(project, name):
    assert project.cloche("recipe", "validate", name).ok().stderr == ""


@pytest.mark.parametrize(("args", "greeting"), [([], "Hello, world"), (["-c", "who=you & *"], "Hello, you & *")])
def test_hello_greets_and_changes_nothing(project, args, greeting):
    done = run(project, "hello", *args)
    assert done.outputs[0] == greeting
    assert not any(done.json["changes"][kind] for kind in ("added", "modified", "deleted"))


@pytest.mark.parametrize(
    ("files", "ran"),
    [
        ({"Makefile": "lint test: all\n", "go.mod": ""}, "make test"),
        ({"Makefile": "test := 1\nunit-test:\n", ".venv/bin/pytest": FAKE}, "pytest"),
        ({"package.json": '{"scripts": {"test": "jest"}}'}, "npm test"),
        ({"package.json": "{}", "Cargo.toml": ""}, "cargo test"),
        ({"go.mod": ""}, "go test ./..."),
    ],
)
def test_check_finds_the_kind_of_project(project, files, ran):
    project.write(files | {f"bin/{name}": FAKE for name in ("make", "npm", "cargo", "go")})
    project.sh("chmod -R +x .")
    done = run(project, "check", "--env", f"PATH={project.dir}/bin:/usr/bin:/bin")
    assert artifact(done.ok(), "check.log") == f"ran {ran}\n"


def test_check_fails_with_the_tests_and_keeps_their_log(project):
    done = run(project, "check", "-c", "command=echo 'one  passed'; echo two failed >&2; false | cat; echo not reached")
    assert (done.code, done.statuses) == (1, ["skipped", "failed"])
    assert artifact(done, "check.log") == "one  passed\ntwo failed\n"


def test_check_fails_when_there_is_nothing_to_run(project):
    done = run(project, "check")
    assert (done.code, done.statuses) == (1, ["failed"])
    assert "-c command=" in done.steps[0]["error"]


def test_investigate_only_reads_and_needs_no_git(project):
    project.write({"notes.txt": "The bees live in the roof.\n"})
    read = Call("Read", {"file_path": str(project.dir / "notes.txt")})
    with Model(in_order(read, shell("claude", "touch made"), "In the `roof`.")) as model:
        done = run(project, "investigate", "-c", "question=Where are the bees?", *model.serve(project, "claude"))
    assert artifact(done.ok(), "report.md") == "In the `roof`.\n"
    assert all(text in model.turns[-1].text for text in ("Where are the bees?", "live in the roof", "In the `roof`."))
    assert done.json["changes"]["added"] == 0


def test_investigate_needs_a_question(project):
    done = run(project, "investigate")
    assert (done.code, done.statuses) == (1, ["failed"])
    assert "'question' is required" in done.steps[0]["error"]
