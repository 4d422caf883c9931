"""Each fault gives a clear error, keeps earlier results and leaves nothing behind."""

import os
import subprocess
import sys

import pytest

from tests.support.engines import BARE, second_engine
from tests.support.project import CLOCHE, engine

STEPS = ("echo first | tee f", "echo waiting; sleep 600")


def survived(project, done, cause):
    assert (done.code, done.statuses, done.steps[0]["output"]) == (1, ["completed", "failed"], "first"), done
    assert cause in done.json["error"]
    assert not list(project.state.glob("live/*"))
    assert not project.leftovers()


def test_the_engine_is_stopped(project):
    with second_engine() as other:
        process = project.start(*STEPS, args=["--image", BARE], env={"DOCKER_HOST": other.endpoints["unix"]})
        project.wait_for_log("waiting")
        other.stop()
        done = project.finish(process)
    survived(project, done, "stopped")
    assert project.cloche("runs", "show", "-f", "json").statuses == ["completed", "failed"]


def test_the_container_is_killed(anyone):
    process = anyone.start(*STEPS)
    anyone.wait_for_log("waiting")
    engine().kill(anyone.containers()[0]["Id"])
    survived(anyone, done := anyone.finish(process), "stopped from outside")
    assert (done.json["changes"]["added"], done.pointers[1]["status"]) == (1, "parse_failure")


def test_the_state_disk_is_full(project):
    recipe = project.recipe(STEPS[0], "head -c 9m /dev/zero; sleep 600")
    project.state.mkdir(parents=True)
    script = f"""
        mount -t tmpfs -o size=1m tmpfs {project.state}
        {CLOCHE} recipe run {recipe} -f json; code=$?
        {CLOCHE} runs rm >&2 && {CLOCHE} recipe run hello >&2 && ls {project.state}/live && exit $code"""
    done = project.finish(project.popen(["unshare", "-m", *["-r"] * bool(project.uid), "sh", "-c", script]))
    survived(project, done, "No space left on device")


@pytest.mark.parametrize("redirection", [">&- 2>&-", "2>&1 | true"])
def test_the_output_is_closed(project, redirection):
    project.sh(f"set -o pipefail; {CLOCHE} recipe run {project.recipe('sleep .1; touch f')} -v {redirection}")
    assert project.cloche("runs", "show", "-f", "json").ok().json["changes"]["added"] == 1
    project.sh(f"set -o pipefail; {CLOCHE} runs diff {redirection}")
    assert not project.leftovers()


def test_two_commands_act_on_one_run(project):
    project.run("for n in $(seq 300); do echo $n > f$n; done").ok()
    results = [project.finish(process) for process in [project.popen([CLOCHE, "runs", "apply"]) for _ in range(4)]]
    assert sorted(done.code for done in results) == [0, 1, 1, 1]
    assert all(
        "in use by another command" in done.stderr or "applied already" in done.stderr for done in results if done.code
    )
    assert len(os.listdir(project.dir)) == 300


# A runner that says something else when a step prints "waiting", as one that had been taken over might.
TAKEN_OVER = """
import sys
from cloche_sandbox.box import kit
lie, real = sys.argv.pop(1), kit.command
code = f'''
from cloche_runner import channel, main
from cloche_runner.frames import pack
send = channel.send
channel.send = lambda kind, body=b"", **fields: channel.write({lie}) if b"waiting" in body else send(kind, body, **fields)
main.main()'''
kit.command = lambda module: [*real(module)[:-1], code]
from cloche_cli.main import main
main()
"""


@pytest.mark.parametrize(
    "lie",
    [
        'b"garbage, and plenty of it"',
        'b"\\0\\0\\0\\2\\xff\\xff\\xff\\xff{}"',
        'b"\\0\\0\\0\\2\\0\\0\\0\\0[]"',
        'pack(dict(kind="ended", key="1", status="completed"))',
        'pack(dict(kind="ended", key="7", status="completed", error="", duration=0))',
        'pack(dict(kind="entry", root=0, path="../x", type="dir", mode=0))',
    ],
)
def test_a_bad_frame(project, lie):
    command = [sys.executable, "-c", TAKEN_OVER, lie, "recipe", "run", project.recipe(*STEPS), "-f", "json"]
    survived(project, project.finish(project.popen(command, stdin=subprocess.DEVNULL)), "the runner sent")


def test_a_crash_of_the_runner_shows_its_cause(project):
    command = [sys.executable, "-c", TAKEN_OVER, "1 // 0", "recipe", "run", project.recipe(*STEPS), "-f", "json"]
    survived(project, project.finish(project.popen(command)), "the runner failed: ZeroDivisionError: ")
