import sys


def states(done):
    return {check["name"]: check["state"] for check in done.json}


def test_a_healthy_machine(anyone):
    assert states(anyone.cloche("doctor", "-f", "json").ok())["a run"] == "ok"
    assert anyone.cloche("runs", "list", "-f", "json").json == []


def test_each_problem_comes_with_its_fix(project):
    done = project.cloche("doctor", "--agent", "codex", env={"DOCKER_HOST": f"unix://{project.base}/none"})
    assert (done.code, "start Docker" in done.stdout, "Set OPENAI_API_KEY" in done.stdout) == (1, True, True)
    assert "has no runtime 'nosuch'" in project.cloche("doctor", env={"CLOCHE_RUNTIME": "nosuch"}).stdout


def test_containment_is_shown_as_a_line_for_each_check(project):
    lines = project.cloche("doctor", "--containment").ok().stdout.splitlines()
    assert "the workspace can be read" in lines[0]
    assert all(line.endswith(" holds") for line in lines)


def test_containment_needs_an_engine(project):
    done = project.cloche("doctor", "--containment", env={"DOCKER_HOST": f"unix://{project.base}/none"})
    assert done.code != 0
    assert "start Docker" in done.stderr


def test_containment_notices_a_guard_that_is_gone(project):
    start = "from cloche_sandbox.workspace.hiding import rule; rule.hidden_among = lambda *_: set()\n"
    start += "from cloche_cli.main import main; main()"
    done = project.finish(project.popen([sys.executable, "-c", start, "doctor", "--containment", "-f", "json"]))
    assert (done.code, [name for name, state in states(done).items() if state != "ok"]) == (
        1,
        ["the workspace's .env is hidden"],
    )
