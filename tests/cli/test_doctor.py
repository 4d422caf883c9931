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


def test_containment_holds(anyone, transfer):
    found = states(anyone.cloche("doctor", "--containment", "-f", "json", env=transfer).ok())
    assert (len(found), set(found.values())) == (13, {"ok"})


def test_containment_notices_a_guard_that_is_gone(project):
    start = "from cloche_sandbox.workspace.hiding import rule; rule.hidden_among = lambda *_: set()\n"
    start += "from cloche_cli.main import main; main()"
    done = project.finish(project.popen([sys.executable, "-c", start, "doctor", "--containment", "-f", "json"]))
    assert (done.code, [name for name, state in states(done).items() if state != "ok"]) == (
        1,
        ["the workspace's .env is hidden"],
    )
