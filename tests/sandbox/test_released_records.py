"""Records in format versions 1 and 2, as the code that wrote them left them."""

import json
import os
import sys

import pytest

from tests.support import released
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


VERSION_2 = "f9a69fb"
# Each kind of thing that a history holds: a commit, a branch, an upstream, a stash, an index and a merge under way.
IN_GIT = (
    f"{COMMITTED}; git switch -qc topic --track main; echo 2 > edited; git stash -q; "
    "mkdir folder; echo s > folder/staged; git add folder; echo message > .git/MERGE_MSG"
)
# Kills the command once the files and the refs have moved, and before the index has.
KILL_BEFORE_THE_INDEX = (
    "import os, sys; sys.addaudithook("
    "lambda e, a: e == 'os.rename' and str(a[0]).endswith('/index.cloche') and os.kill(os.getpid(), 9))"
)


@pytest.fixture(scope="session")
def version_2_cloche(caches):
    (folder := caches / "version-2").mkdir()
    return released.unpack(folder, VERSION_2)


def stored_files(project):
    """The JSON of each file in the state folder that has a format version, by its path."""
    files = {path: json.loads(path.read_text()) for path in project.state.rglob("*.json")}
    return {path: data for path, data in files.items() if "version" in data}


def versions_of(project, *names):
    stored = stored_files(project)
    return [next(data["version"] for path, data in stored.items() if path.match(name)) for name in names]


def everything(project):
    """What the user has, in files and in git."""
    return project.sh(
        "git log --format=%s; git branch --format='%(HEAD)%(refname:short) %(upstream:short)'; "
        "git stash list --format=%gd; git status -s; cat .git/MERGE_MSG || true; grep -r . * | sort; ls -A"
    ).splitlines()


def start_with_a_stash(project):
    project.git_init({"edited": "0\n", "removed": "0\n"})
    project.sh("echo mine > edited; git stash -q")
    return everything(project)


AFTER_IN_GIT = [
    *("second", "first", " main ", "*topic main", "stash@{0}", "stash@{1}", "A  folder/staged", "message"),
    *("added:new", "edited:1", "folder/staged:s", ".git", "added", "edited", "folder"),
]


def kill_an_apply(project, command):
    *python, code = command
    assert project.finish(project.popen([*python, f"{KILL_BEFORE_THE_INDEX}\n{code}", "runs", "apply"])).code == -9


@pytest.mark.parametrize("applier", ["today", "version 2"])
def test_changes_of_version_2_are_applied_and_undone(project, version_2_cloche, applier):
    before = start_with_a_stash(project)
    project.finish(project.popen([*version_2_cloche, "recipe", "run", project.recipe(IN_GIT)])).ok()
    assert versions_of(project, "changes.json") == [2]
    assert "+new" in project.cloche("runs", "diff").ok().stdout
    inode = (project.dir / "edited").stat().st_ino
    if applier == "today":
        project.cloche("runs", "apply").ok()
    else:
        project.finish(project.popen([*version_2_cloche, "runs", "apply"])).ok()
        assert versions_of(project, "applied.json") == [2]
    assert everything(project) == AFTER_IN_GIT
    project.cloche("runs", "undo").ok()
    assert everything(project) == before
    assert (project.dir / "edited").stat().st_ino == inode


def test_a_killed_run_of_version_2_goes_on_from_its_start(project, version_2_cloche):
    before = start_with_a_stash(project)
    killed(project, version_2_cloche, f"{COMMITTED}; git stash drop -q", {"CLOCHE_WORKSPACE__TRANSFER": "mount"})
    assert versions_of(project, "git-start/*.json") == [2]
    project.cloche("runs", "resume", "--env", "OPEN=1", "--apply").ok()
    assert contents(project) == ({"added": "new\n", "edited": "1\n", "last": "new\n1\n"}, ["second", "first"])
    assert project.sh("git stash list") == ""
    project.cloche("runs", "undo").ok()
    assert everything(project) == before


def test_a_killed_apply_of_version_2_is_rolled_back(project, version_2_cloche):
    before = start_with_a_stash(project)
    project.finish(project.popen([*version_2_cloche, "recipe", "run", project.recipe(IN_GIT)])).ok()
    kill_an_apply(project, version_2_cloche)
    assert versions_of(project, "stages.json", "git.json", "moves.json") == [2, 2, 2]
    project.sh("touch folder/users")
    project.cloche("runs", "list").ok()
    assert project.sh("ls folder.kept-by-cloche; rm -r folder.kept-by-cloche") == "users"
    assert everything(project) == before
    project.cloche("runs", "apply").ok()
    assert everything(project) == AFTER_IN_GIT


def rows_in(data, name=""):
    """The name of each list that is neither of records nor of texts alone, or that stands for a known record."""
    if isinstance(data, dict):
        for key, member in data.items():
            yield from rows_in(member, key)
    elif isinstance(data, list):
        kinds = {type(member) for member in data}
        # These records have only texts, so their lists would look like any other list of texts.
        is_record_of_texts = name in ("repository", "head", "stash") or name.startswith(("refs/", "branch.", "MERGE_"))
        if is_record_of_texts or kinds not in (set(), {dict}, {str}):
            yield name
        for member in data:
            yield from rows_in(member, name)


def test_no_file_of_today_has_a_record_as_a_list(project):
    start_with_a_stash(project)
    assert project.run(IN_GIT, GATE).code == 1  # a run that can be resumed keeps its `git-start`
    kill_an_apply(project, [sys.executable, "-c", "from cloche_cli.main import main; main()"])
    names = ("changes.json", "applied.json", "git-start/*.json", "stages.json", "git.json", "moves.json", "run.json")
    assert set(versions_of(project, *names)) == {3}
    rows = [(path.name, name) for path, data in stored_files(project).items() for name in rows_in(data)]
    assert rows == []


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
