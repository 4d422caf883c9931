"""However a run ends, nothing of it is left but its record."""

import signal

import pytest

from tests.support.project import wait_for


@pytest.mark.parametrize(
    ("command", "code"), [("rm f; sleep 600 & echo up", 0), ("rm f; mkdir d; chmod 0 d; false", 1)]
)
def test_nothing_is_left_after_a_run(anyone, transfer, command, code):
    anyone.write({"f": "f"})
    done = anyone.run(command, env=transfer)
    assert (done.code, done.json["changes"]["deleted"]) == (code, 1), done
    assert not anyone.leftovers()
    assert not list(anyone.state.glob("live/*"))
    anyone.sh(f"rm -r {anyone.state}")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_prints_the_result_so_far(anyone, number):
    process = anyone.start("echo one | tee f", "echo waiting; sleep 600", "echo never")
    anyone.wait_for_log("waiting")
    process.send_signal(number)
    done = anyone.finish(process)
    assert (done.code, done.statuses) == (128 + number, ["completed", "failed"])
    assert f"interrupted by {number.name}" in done.steps[1]["error"]
    assert done.json["changes"]["added"] == 1
    assert not anyone.leftovers()


def test_a_killed_run_ends_itself_and_the_next_command_keeps_its_changes(anyone):
    anyone.write({"gone": ""})
    other = anyone.start("echo other; sleep 600")
    anyone.wait_for_log("other")
    process = anyone.start("echo one | tee f; rm gone", "echo waiting; sleep 600")
    anyone.wait_for_log("waiting")
    process.kill()
    anyone.finish(process)
    wait_for(lambda: len(anyone.containers()) == 1)
    shown = anyone.cloche("runs", "show", "-f", "json").ok()
    assert (shown.statuses, shown.json["success"]) == (["completed", "failed"], False)
    assert (shown.json["changes"]["added"], shown.json["changes"]["deleted"]) == (1, 1)
    assert other.poll() is None
    other.terminate()
    anyone.finish(other)
    assert not anyone.leftovers()
    assert not list(anyone.state.glob("live/*"))


def test_with_no_engine_one_line_says_what_to_do(anyone):
    done = anyone.run(f"touch {anyone.dir}/ran", env={"DOCKER_HOST": f"unix://{anyone.base}/none.sock"})
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("amplihack.recipe.log_pointer")]
    assert line.startswith(f"Error: Cannot reach the Docker engine at unix://{anyone.base}/none.sock")
    assert "start Docker" in line
    assert (done.code, done.stdout, done.pointers[1]["status"]) == (1, "", "spawn_failure")
    assert not (anyone.dir / "ran").exists()
    assert anyone.cloche("runs", "list", "-f", "json").json == []
