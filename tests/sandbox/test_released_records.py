"""Records in format version 1, as the release that wrote them left them."""

import json
import os

import pytest

from tests.support.meanwhile import PAUSE, at_fault
from tests.support.project import wait_for

GATE = 'test -n "$OPEN"'
pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="the release ran no step on this Python")


def old_run(project, released_cloche, *steps, args=(), env=None):
    command = [*released_cloche, "recipe", "run", project.recipe(*steps), "-f", "json", *args]
    done = project.finish(project.popen(command, env=env))
    assert json.loads((project.state / "runs" / done.json["run_id"] / "run.json").read_text())["version"] == 1
    return done


def test_its_masks_give_back_what_steps_were_given_and_never_a_credential(project, released_cloche):
    project.policy(credentials={"mine": {"from_env": "MY_TOKEN", "hosts": ["host.docker.internal:9"]}})
    project.env |= {"MY_TOKEN": "made-up-credential", "ISSUE_KEY": "made-up-passed"}
    steps = [
        {"command": "echo $ISSUE_KEY '***MY_TOKEN***' | tee $TMPDIR/t", "output": "t"},
        GATE,
        "{ echo {{t}}; cat $TMPDIR/t; echo {{given}}; } | rev",
    ]
    flags = ["--env", "ISSUE_KEY", "--env", "MY_TOKEN", "-c", "given=made-up-passed"]
    old_run(project, released_cloche, *steps, args=flags)
    done = project.cloche("runs", "resume", "--env", "OPEN=1", "-f", "json")
    assert [line[::-1] for line in done.outputs[2].splitlines()] == [
        *["made-up-passed ***MY_TOKEN***"] * 2,
        "made-up-passed",
    ]


def test_its_result_and_changes_open_whole(project, released_cloche, transfer):
    project.git_init()
    old = old_run(
        project, released_cloche, "echo a > a; git add a; git commit -qm second; echo b > README", env=transfer
    )
    notes = [note.replace("1 in git", "1 update to git's refs or index") for note in old.json["notes"]]
    assert project.cloche("runs", "show", "-f", "json").json == {**old.json, "notes": notes}
    assert "+b" in project.cloche("runs", "diff").ok().stdout
    project.finish(project.popen([*released_cloche, "runs", "apply"])).ok()
    project.cloche("runs", "undo").ok()
    assert project.sh("git log --format=%s; git status -s") == "first"
    project.cloche("runs", "apply").ok()
    assert project.sh("git log --format=%s; git status -s") == "second\nfirst\n M README"


def test_its_journal_is_rolled_back(project, released_cloche):
    project.write({"edited": "0"})
    old_run(project, released_cloche, "mkdir a; touch a/runs z; echo 1 > edited")
    kill = "import os, sys; sys.addaudithook(lambda e, a: e == 'os.rename' and str(a[1]).endswith('/z') and os.kill(os.getpid(), 9))"
    *python, code = released_cloche
    assert project.finish(project.popen([*python, f"{kill}\n{code}", "runs", "apply"])).code == -9
    project.sh("touch a/users")
    project.cloche("runs", "list").ok()
    assert project.sh("find . -type f | sort; cat edited") == "./a.kept-by-cloche/users\n./edited\n0"


def test_a_run_of_its_that_was_killed_keeps_its_changes(project, released_cloche):
    project.write({"a": "0", "both": "0", "dir/old": "0"})
    recipe = project.recipe("echo 1 | tee a both; rm -r dir", PAUSE)
    process = project.popen([*released_cloche, "recipe", "run", recipe])
    project.wait_for_log("waiting")
    process.kill()
    project.finish(process)
    wait_for(lambda: not project.containers())
    project.sh("echo mine > both")
    project.cloche("runs", "list").ok()
    assert at_fault(project, "apply") == ["both"]
    project.cloche("runs", "apply", "--exclude", "both").ok()
    assert project.sh("ls; cat a") == "a\nboth\n1"


def test_a_run_of_its_that_waits_at_a_gate_goes_on(project, released_cloche, transfer):
    project.git_init()
    project.policy(env={"set": {"COUNT": 3, "ON": True}}, limits={"memory": "1g"}, network={"allow": ["pypi"]})
    commit = "echo {0} > {0}; git add {0}; git commit -qm {0}; echo $COUNT $ON".format
    stages = [
        {
            "name": "a",
            "steps": [{"id": "a", "type": "bash", "command": commit("one"), "output": "o"}],
            "approval": {"required": True, "prompt": "Go?"},
        },
        {"name": "b", "steps": [{"id": "b", "type": "bash", "command": commit("two") + ' "{{o}}"'}]},
    ]
    project.write({"../r.yaml": json.dumps({"name": "r", "description": "d", "version": "1.0.0", "stages": stages})})
    assert project.finish(project.popen([*released_cloche, "recipe", "run", "../r.yaml"], env=transfer)).code == 3
    project.cloche("runs", "approve").ok()
    assert project.cloche("runs", "resume", "--apply", "-f", "json").outputs[-1].split() == ["3", "true"] * 2
    assert project.sh("git log --format=%s; git status -s") == "two\none\nfirst"


def test_resuming_a_run_of_its_drops_no_commit_of_the_users(project, released_cloche):
    project.git_init()
    old_run(project, released_cloche, "git commit -q --allow-empty -m run; echo x > README; git stash -q", GATE)
    project.sh("git commit -q --allow-empty -m mine")
    project.cloche("runs", "resume", "--env", "OPEN=1", "--apply").ok()
    assert (
        project.sh("git log --format=%s; git log -1 --format=%s --glob=refs/cloche; git show stash:README")
        == "mine\nfirst\nrun\nx"
    )


WORK = "echo new > added; echo 1 > edited; rm removed"
COMMITTED = f"{WORK}; git add -A; git commit -qm second"
LAST = "cat added edited > last"


def failed(project, released_cloche, work, env):
    assert old_run(project, released_cloche, work, GATE, LAST, env=env).code == 1


def paused_at_a_gate(project, released_cloche, work, env):
    approval = {"required": True, "prompt": "Go?"}
    stages = [
        {"name": "a", "steps": [{"id": "a", "type": "bash", "command": work}], "approval": approval},
        {"name": "b", "steps": [{"id": "b", "type": "bash", "command": LAST}]},
    ]
    project.write({"../r.yaml": json.dumps({"name": "r", "description": "d", "version": "1.0.0", "stages": stages})})
    assert project.finish(project.popen([*released_cloche, "recipe", "run", "../r.yaml"], env=env)).code == 3


def killed(project, released_cloche, work, env):
    recipe = project.recipe(work, f"{GATE} || {{ {PAUSE}; }}", LAST)
    process = project.popen([*released_cloche, "recipe", "run", recipe], env=env)
    project.wait_for_log("waiting")
    process.kill()
    project.finish(process)
    wait_for(lambda: not project.containers())


FORMS = [
    pytest.param(failed, WORK, "mount", id="mounted"),
    pytest.param(failed, WORK, "copy", id="copied"),
    pytest.param(failed, COMMITTED, "mount", id="mounted with commits"),
    pytest.param(failed, COMMITTED, "copy", id="copied with commits"),
    pytest.param(paused_at_a_gate, COMMITTED, "mount", id="mounted and paused"),
    pytest.param(paused_at_a_gate, COMMITTED, "copy", id="copied and paused"),
    pytest.param(killed, COMMITTED, "mount", id="killed"),
]


def contents(project):
    """Each file's text, and the subjects of the commits."""
    files = {path.name: path.read_text() for path in project.dir.iterdir() if path.is_file()}
    return files, project.sh("git log --format=%s").split()


@pytest.mark.parametrize("resumed", [False, True], ids=["as it is", "resumed"])
@pytest.mark.parametrize(("leave", "work", "how"), FORMS)
def test_each_form_opens_applies_and_undoes(project, released_cloche, leave, work, how, resumed):
    project.git_init(first := {"edited": "0\n", "removed": "0\n"})
    leave(project, released_cloche, work, {"CLOCHE_WORKSPACE__TRANSFER": how})
    [record] = project.state.glob("runs/*/run.json")
    assert json.loads(record.read_text())["version"] == 1
    assert project.cloche("runs", "show", "-f", "json").json["changes"]["state"] == "held"
    assert "+new" in project.cloche("runs", "diff").ok().stdout
    files = {"added": "new\n", "edited": "1\n"}
    if resumed:
        if leave is paused_at_a_gate:
            project.cloche("runs", "approve").ok()
        project.cloche("runs", "resume", "--env", "OPEN=1").ok()  # the work would fail if it ran again
        assert "+++ b/last" in project.cloche("runs", "diff").ok().stdout
        files["last"] = "new\n1\n"
    project.cloche("runs", "apply").ok()
    assert contents(project) == (files, ["second", "first"] if work == COMMITTED else ["first"])
    project.cloche("runs", "undo").ok()
    assert contents(project) == (first, ["first"])
    assert project.sh("git status -s") == ""


def test_a_copied_run_of_its_that_was_killed_opens_and_says_what_was_lost(project, released_cloche):
    killed(project, released_cloche, "touch f", {"CLOCHE_WORKSPACE__TRANSFER": "copy"})
    shown = project.cloche("runs", "show", "-f", "json")
    assert (shown.statuses[0], shown.json["changes"]["state"]) == ("completed", "lost")
    assert not project.leftovers()


EVERY_KEY = """
version: 1
extends: ci
image: mine
runtime: runsc
workspace: {changes: discard, transfer: copy, scratch: true, hide: ["*.db"], show: [.env.test], mounts: [data], tools: [jq]}
env: {pass: [MINE], set: {TEXT: a, COUNT: 3, RATE: 1.5, FLAG: true}, reserved: [OURS_*]}
network:
  allow: [pypi, example.test, "*.example.org:8443", {host: api.example.test, access: read, private: true}]
credentials: {github: {}, mine: {from_env: MY_TOKEN, hosts: [api.example.test], header: "X-Key: {}"}}
retries: {attempts: 5, initial_delay: 0.5, max_delay: 10}
agents: {cli: codex, mode: careful, base_url: "https://models.example.test/v1", max_requests: 7}
timeouts: {step: 60, run: 0, network_floor: 120}
limits: {memory: 1.5GiB, cpus: 0.5, pids: 64, disk: 1000000}
"""


@pytest.mark.parametrize("text", [None, EVERY_KEY], ids=["as policy init wrote it", "with every key"])
def test_its_policy_file_means_the_same(project, released_cloche, text):
    project.finish(project.popen([*released_cloche, "policy", "init"])).ok()
    path = project.home / ".config/cloche/policy.yaml"
    if text:
        path.write_text(text)
    old = project.finish(project.popen([*released_cloche, "policy", "show", "-f", "json"])).ok().json
    new = project.cloche("policy", "show", "-f", "json").ok().json
    assert old["version"] == {"value": 1, "from": str(path)}
    for key, shown in old.items():
        if key.startswith("env.set.") and not isinstance(shown["value"], str):
            shown["value"] = json.dumps(shown["value"])  # now shown as the text that a step gets
    assert {key: new.get(key) for key in old} == old
