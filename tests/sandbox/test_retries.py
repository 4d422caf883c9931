import pytest

from tests.support.engines import free_port
from tests.support.programs import require
from tests.support.servers import Web

QUICK = {"initial_delay": 0.01}


@pytest.mark.parametrize("names", [(), ("host.docker.internal",)], ids=["plain", "tunnel"])
def test_a_passing_fault_is_retried(project, names):
    with Web(lambda _: (503 if len(web.seen) < 3 else 200, {}, b"up"), names) as web:
        project.policy(retries=QUICK, network={"allow": [web.host]})
        done = project.run(f"curl -kf {web.url}")
    assert (done.outputs, done.steps[0]["attempts"]) == (["up"], 3)
    assert done.stderr.count("[retry] step 's1' runs again in 0.0s: the server answered 503") == 2


def test_retries_end(project):
    host = f"host.docker.internal:{free_port()}"
    project.policy(retries={**QUICK, "attempts": 2}, network={"allow": [host]})
    done = project.run(f"curl -sf https://{host}")
    assert done.steps[0]["attempts"] == 2
    assert "that was attempt 2 of 2" in done.stderr


def test_these_run_once(project):
    require("gh")
    project.git_init()
    with Web(lambda seen: (404 if "missing" in seen.path else 503, {}, b"")) as web:
        project.policy(retries=QUICK, network={"allow": [web.host]})
        once = {
            f"curl -f {web.url}/missing": "the server answered 404",
            "curl -f http://host.docker.internal:1/": "the policy refused a request",
            f"curl -f -X POST {web.url}": "may not be safe to repeat",
            f"curl -f -d x {web.url}": "may not be safe to repeat",
            f"GH_ENTERPRISE_TOKEN=x gh issue create -R {web.host}/o/r -t t -b b": "may not be safe to repeat",
            f"git push {web.url}/r.git main": "may not be safe to repeat",
            f"curl -f {web.url} >> file": "may not be safe to repeat",
            f"curl -f {web.url}; ./script": "may not be safe to repeat",
        }
        steps = [{"command": command} for command in once]
        steps += [
            {"command": f"curl -f -d x {web.url}", "idempotent": True},
            {"command": f"curl -f {web.url}", "idempotent": False},
        ]
        steps += [{"command": "echo 'HTTP 503: connection refused' >&2; exit 7", "idempotent": True}]
        done = project.run(*[{**step, "continue_on_error": True} for step in steps])
    assert [(step["status"], step["attempts"]) for step in done.steps] == [("failed", 1)] * 11
    said = [line for line in done.stderr.splitlines() if line.startswith("[retry]")]
    for line, reason in zip(said, [*once.values(), "the gateway saw a POST", "idempotent: false"], strict=True):
        assert reason in line


def test_a_step_can_vouch_for_its_own_script(project):
    with Web(lambda _: (429 if len(web.seen) < 2 else 200, {}, b"up")) as web:
        project.write({"fetch": f"curl -sf {web.url}"})
        project.policy(retries=QUICK, network={"allow": [web.host]})
        assert project.run({"command": "sh fetch", "idempotent": True}).ok().steps[0]["attempts"] == 2


def test_a_client_that_hangs_up_is_not_a_network_fault(project):
    with Web(lambda _: (404, {}, bytes(2_000_000))) as web:
        done = project.run(
            *[{"command": f"curl -fs {web.url}", "continue_on_error": True}] * 5, args=["--allow-host", web.host]
        )
    assert [step["attempts"] for step in done.steps] == [1] * 5
    assert [entry.get("status") for entry in project.cloche("runs", "logs", "--network", "-f", "json").json] == [
        404
    ] * 5


def test_a_bad_certificate_is_named_and_not_retried(project):
    with Web(lambda _: (200, {}, b""), ["host.docker.internal"]) as web:
        project.policy(network={"allow": [{"host": web.host, "access": "read"}]})
        done = project.run(f"curl -fsS {web.url}")
    assert (done.steps[0]["attempts"], web.seen) == (1, [])
    assert "CERTIFICATE_VERIFY_FAILED" in done.stderr.splitlines()[-1]
