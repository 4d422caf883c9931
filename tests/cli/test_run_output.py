"""What `recipe run` prints and logs."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest
import yaml

from tests.support.meanwhile import PAUSE, go_on
from tests.support.project import CLOCHE, wait_for


@pytest.mark.parametrize(("command", "status"), [("echo fine", "success"), ("seq 100 >&2; exit 4", "failure")])
def test_one_run_id_ties_everything_together(project, command, status):
    project.git_init()
    log = project.base / "logs/run.jsonl"
    env = {"AMPLIHACK_RECIPE_LOG_JSONL": log, "AMPLIHACK_RECIPE_SNIPPET_LINES": 3}
    done = project.run("echo $AMPLIHACK_RECIPE_RUN_ID", command, env=env, args=["-c", "issue= 42 "])
    result, (early, final) = done.json, done.pointers
    events = [json.loads(line) for line in log.read_text().splitlines()]
    assert {each["run_id"] for each in (result, early, final, *events)} == {done.steps[0]["output"]}
    assert (early["event"], early["branch"], early["issue_number"]) == ("early", "main", "42")
    assert (final["status"], final["log_paths"], final["exit_code"]) == (status, {"jsonl": str(log)}, done.code)
    assert [event["status"] for event in events[:3]] == ["started", "completed", "started"]
    assert all(result[name].startswith("sha256:") for name in ("recipe_digest", "policy_digest", "image_id"))
    if status == "failure":
        context = result["failure_context"]
        assert (context["step_id"], context["exit_code"]) == ("s2", 4)
        assert (context["recent_output"][0]["text"], context["recent_output"][0]["truncated"]) == (
            "98\n99\n100\n",
            True,
        )
        assert events[-1]["recent_output"]["line_count"] == 3
        assert "recent stderr from step:s2 (last 3 lines, 8192 bytes max):\n  98\n  99\n  100\n" in done.stderr


def test_the_log_is_not_written_through_a_link(project):
    (project.dir / "run.jsonl").symlink_to(project.home / "victim")
    assert project.run("true", env={"AMPLIHACK_RECIPE_LOG_JSONL": "run.jsonl"}).code == 1
    assert not (project.home / "victim").exists()


def test_progress_and_heartbeats_go_to_stderr(project):
    skipped = {"command": "true", "condition": "false"}
    log = project.base / "events.jsonl"
    env = {"AMPLIHACK_RECIPE_HEARTBEAT_INTERVAL_SECONDS": 1, "AMPLIHACK_RECIPE_LOG_JSONL": log}
    process = project.start(PAUSE, skipped, env=env)
    wait_for(lambda: log.exists() and '"heartbeat"' in log.read_text())
    go_on(project)
    done = project.finish(process)
    lines = [re.sub(r"=\d+s", "=Ns", line) for line in done.stderr.splitlines()[1:-1]]
    assert list(dict.fromkeys(lines)) == [
        "[recipe recipe] started (2 steps)",
        "[step 01/02 s1] started",
        "[step 01/02 s1] heartbeat elapsed=Ns status=running phase=bash",
        "[step 01/02 s1] completed elapsed=Ns",
        "[step 02/02 s2] skipped elapsed=Ns",
        "[recipe recipe] completed",
    ]
    assert done.json["progress_summary"]["heartbeat_count"] >= 1


def test_a_step_cannot_drive_the_terminal_or_ci(project):
    text = "\x1b]0;title\x07a\r::set-env name=X::1\n::error::x ##[add-mask]"
    steps = [{"id": "::warning::\x1b[2J", "command": "printf %s {{v}}"}, "printf %s {{v}} >&2; false"]
    recipe = project.recipe(*steps)
    shown = {
        form: project.cloche(
            "recipe", "run", recipe, "-v", "-c", f"v={text}", "-c", f"task_description={text}", "-f", form
        )
        for form in ("table", "json", "yaml")
    }
    for done in (*shown.values(), project.cloche("runs", "logs"), project.cloche("runs", "logs", "--step", "s2")):
        assert not re.search(r"[\x1b\x07\r]|##\[|(?m:^\s*::)", done.stdout + done.stderr), done
    assert shown["json"].steps[0]["output"] == yaml.safe_load(shown["yaml"].stdout)["step_results"][0]["output"] == text


def test_the_table(project):
    project.recipe("echo inner", file="leaf.yaml")
    recipe = project.recipe(
        "printf 'x%.0s' $(seq 300)", {"recipe": "leaf"}, {"command": "true", "condition": "0"}, "exit 2"
    )
    lines = project.cloche("recipe", "run", recipe).stdout.splitlines()
    assert (lines[0], lines[2], lines[5]) == ("Recipe: recipe", "Status: ✗ Failed", "Steps:")
    assert lines[7] == f"    Output: {'x' * 200}... (truncated)"
    assert lines[-5:] == [
        "      ✓ s1: completed",
        "        Output: inner",
        "  ⊘ s3: skipped",
        "  ✗ s4: failed",
        "    Error: Step 's4' failed: bash step failed: Command failed (exit 2): ",
    ]


@pytest.mark.parametrize("colour", [True, False])
def test_a_terminal_gets_the_live_view(project, colour):
    ours, theirs = pty.openpty()
    process = project.start("true", stderr=theirs, env={"TERM": "xterm", "NO_COLOR": None if colour else "1"})
    os.close(theirs)
    screen = subprocess.run(["cat"], stdin=ours, capture_output=True, text=True).stdout
    os.close(ours)
    assert project.finish(process).statuses == ["completed"]
    assert "✓" in screen
    assert "[step" not in screen
    assert ("\x1b[32m" in screen) == colour


@pytest.mark.parametrize("arguments", [["list"], ["show", "R"], ["validate", "R"], ["run", "R", "--dry-run"]])
def test_reading_recipes_needs_no_engine(project, arguments):
    arguments = [project.recipe("true") if word == "R" else word for word in arguments]
    done = project.finish(project.popen([sys.executable, "-X", "importtime", CLOCHE, "recipe", *arguments])).ok()
    assert not re.search(r"\| +(docker|pydantic|rich)\b", done.stderr)


def test_the_depth_guard(project):
    done = project.run("true", env={"AMPLIHACK_SESSION_DEPTH": 3})
    assert (done.code, done.stdout) == (1, "")
    assert "recipe run recursion depth guard exceeded: depth 3 reached configured max 3" in done.stderr


def test_files_as_people_save_them(project):
    recipe = "name: r\nsteps:\n  - id: a\n    command: |\n      cat <<E\n      $X\n      E\n"
    for save in (str, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n  \r\n"):
        project.write({"r.yaml": save(recipe), "p.yaml": save("env:\n  set:\n    X: one\n")})
        assert project.cloche("recipe", "run", "r.yaml", "--policy", "p.yaml", "-f", "json").outputs == ["one"]


def test_validate_warns_of_near_misses(project):
    recipe = project.recipe("echo {{ x }} {{ .Id }}", context={"x": 1}, context_validation={"x": "non_empty"})
    first, second = project.cloche("recipe", "validate", recipe).ok().stderr.splitlines()
    assert "checks nothing; did you mean 'nonempty'?" in first
    assert "{{ x }} is plain text; write {{x}}" in second
