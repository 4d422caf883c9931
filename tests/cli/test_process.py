"""`--debug`, and what an error that Cloche did not expect leaves."""

import re
import stat
import subprocess
import sys
from pathlib import Path

import pytest

SECRET = "made-up-secret-91c4"
BROKEN = """
from cloche_sandbox.run import lifecycle
def fail(request, *_):
    raise ValueError(request.context)
lifecycle.make_job = fail
from cloche_cli.main import main
main()
"""


def crash(project, *flags, **variables):
    command = [sys.executable, "-c", BROKEN, "recipe", "run", "hello", "-c", f"token={SECRET}", *flags]
    return subprocess.run(command, cwd=project.dir, env=project.env | variables, capture_output=True, text=True)


def test_a_crash_prints_one_line_that_names_a_log_with_versions_and_no_secret(project):
    done = crash(project)
    [line] = done.stderr.splitlines()
    log = Path(line.rpartition(" ")[2])
    assert (done.returncode, log.parent, stat.S_IMODE(log.stat().st_mode)) == (1, project.state / "crashes", 0o600)
    text = log.read_text()
    assert all(re.search(rf"(?m)^{name}: \d", text) for name in ("python", "cloche", "docker", "click"))
    assert "command: cloche recipe run\n" in text and "ValueError" in text and "lifecycle.py" in text
    assert SECRET not in text + line


def test_debug_shows_a_crash_whole(project):
    assert f"ValueError: {{'token': '{SECRET}'}}" in crash(project, "--debug").stderr


def test_a_crash_is_logged_even_if_the_state_folder_cannot_be_written(project):
    project.write({"../file": "", "../tmp/keep": ""})
    done = crash(project, XDG_STATE_HOME=str(project.base / "file"), TMPDIR=str(project.base / "tmp"))
    assert Path(done.stderr.split()[-1]).parent == project.base / "tmp"


def test_only_the_last_crash_logs_are_kept(project):
    project.write({f"{project.state}/crashes/cloche-crash-2000-{number:02}.log": "" for number in range(25)})
    crash(project)
    names = sorted(path.name for path in (project.state / "crashes").iterdir())
    assert (len(names), names[0]) == (20, "cloche-crash-2000-06.log")


@pytest.mark.parametrize("words", [["--debug", "recipe", "run"], ["recipe", "run", "--debug"]])
def test_debug_logs_the_hosts_work_and_nothing_of_the_recipes(project, words):
    project.git_init()
    recipe = project.recipe("echo from-the-recipe {{token}} $PASSED; git commit -q --allow-empty -m from-the-recipe")
    done = project.cloche(*words, recipe, "-c", f"token={SECRET}", "--env", "PASSED=from-a-variable").ok()
    logged = "\n".join(line for line in done.stderr.splitlines() if line.startswith("debug "))
    assert all(text in logged for text in ("create the container", "git ls-files exited", "the runner said Finished"))
    assert not any(text in logged for text in (SECRET, "from-the-recipe", "from-a-variable"))


def test_nothing_is_logged_unasked(project):
    assert "\ndebug " not in "\n" + project.run("true").ok().stderr


def test_a_command_in_a_group_of_its_own_takes_debug(project):
    assert "image" in project.cloche("policy", "show", "--debug").ok().stdout
