import pytest


def test_a_timeout_ends_the_whole_tree_and_spares_earlier_servers(anyone):
    done = anyone.run(
        "setsid sleep 701 & sleep 702 &",
        {"command": "trap '' TERM; (setsid sleep 601 &); sleep 602 & wait", "timeout": 1, "continue_on_error": True},
        "cat /proc/[0-9]*/cmdline | tr '\\0' '\\n' | grep -x '[67]0[12]' | sort",
    )
    assert "exit 124" in done.steps[1]["error"]
    assert "timed out after 1s" in done.steps[1]["error"]
    assert done.outputs[2] == "701\n702"


def test_an_exit_code_is_not_called_a_timeout(project):
    done = project.run({"command": "exit 124", "timeout": 50, "continue_on_error": True}, "exit 137")
    assert [step["error"].split("failed ")[-1] for step in done.steps] == ["(exit 124): ", "(exit 137): "]


def test_step_timeout_zero_lifts_timeouts(project):
    assert project.run({"command": "sleep 1.3; echo ok", "timeout": 1}, args=["--step-timeout", "0"]).outputs == ["ok"]


def test_a_recipe_step_and_the_run_have_deadlines(project):
    project.recipe({"command": "sleep 60", "continue_on_error": True}, "true", file="slow.yaml")
    done = project.run(
        {"recipe": "slow", "timeout": 1, "continue_on_error": True},
        {"command": "sleep 60", "continue_on_error": True},
        "echo never",
        env={"AMPLIHACK_RECIPE_RUNNER_TIMEOUT_SECS": 3},
    )
    assert (done.code, done.statuses) == (1, ["failed", "failed"])
    assert "sub-recipe 'slow' timed out after 1s" in done.steps[0]["error"]
    assert done.json["error"] == "the run timed out after 3s"


@pytest.mark.parametrize(
    ("limits", "command", "cause"),
    [
        ({"memory": "96m"}, "head -c 900m /dev/zero | tail", "limits.memory"),
        ({"pids": 40}, "for i in $(seq 200); do sleep 60 & done; wait", "limits.pids"),
        ({"disk": "20m"}, "for i in $(seq 400); do head -c 2m /dev/zero > big$i; sleep .01; done", "limits.disk"),
        ({"disk": "20m"}, "head -c 50m /dev/zero > $TMPDIR/big", "limits.disk"),
        ({"disk": "5m"}, "yes", "limits.disk"),
        ({"memory": "96m"}, "cat /dev/zero > /tmp/big", "disk space of /tmp"),
    ],
)
def test_an_exhausted_limit_is_named_and_earlier_results_are_kept(anyone, limits, command, cause):
    anyone.policy(limits=limits)
    done = anyone.run("echo first | tee small", command, "echo never")
    assert (done.code, done.statuses) == (1, ["completed", "failed"])
    assert done.steps[0]["output"] == "first"
    assert cause in done.steps[1]["error"]
    assert done.json["changes"]["state"] == "held"
    assert not anyone.leftovers()
