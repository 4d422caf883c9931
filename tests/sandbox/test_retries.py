import json
import re
import socket
import threading
import time
from email.utils import formatdate
from itertools import product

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


def failing_once(status=503, headers=None, path="/ok"):
    """A server that fails the first request for one path."""

    def respond(seen):
        is_first = seen.path == path and [each.path for each in web.seen].count(path) == 1
        return (status, headers or {}, b"") if is_first else (200, {}, b"new")

    web = Web(respond)
    return web


def test_a_backup_is_not_made_again_from_the_download(project):
    project.write({"app.json": "old"})
    with failing_once() as web:
        project.policy(retries=QUICK, network={"allow": [web.host]})
        backup = f"set -e; cp app.json app.json.bak; curl -fsSO {web.url}/app.json; curl -fsS {web.url}/ok"
        done = project.run({"command": backup, "continue_on_error": True}, "cat app.json.bak")
    assert (done.statuses[0], done.steps[0]["attempts"], done.outputs[1]) == ("failed", 1, "old")


@pytest.mark.parametrize(
    "script",
    [
        "old=$(git rev-parse HEAD) && git pull --ff-only && curl -fsS URL && git log $old..HEAD > f",
        'git clone "file://$PWD/up" r && curl -fsS URL',
    ],
)
def test_what_git_has_done_is_not_done_again(project, script):
    project.git_init()
    project.sh("git clone -q . up; git -C up commit -q --allow-empty -m new; git remote add origin up")
    project.sh("git fetch -q; git branch -qu origin/main")
    with failing_once() as web:
        project.policy(retries=QUICK, network={"allow": [web.host]})
        (step,) = project.run(script.replace("URL", f"{web.url}/ok")).steps
    assert (step["status"], step["attempts"]) == ("failed", 1)
    assert "returned error: 503" in step["error"]


def test_a_download_and_its_filter_are_repeated(project):
    with failing_once() as web:
        project.policy(retries=QUICK, network={"allow": [web.host]})
        done = project.run(f"mkdir -p d && curl -fsS {web.url}/a -o d/a && curl -fsS {web.url}/ok && tr n N < d/a")
    assert (done.outputs, done.steps[0]["attempts"]) == (["newNew"], 2)


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_the_wait_that_a_server_asks_for_is_kept(project, form):
    value = "2" if form == "seconds" else formatdate(time.time() + 600, usegmt=True)
    with failing_once(429, {"Retry-After": value}) as web:
        project.policy(retries={**QUICK, "max_delay": 1}, network={"allow": [web.host]})
        done = project.run({"command": f"curl -fsS {web.url}/ok", "timeout": 60})
    if form == "seconds":
        assert "runs again in 2.0s: the server answered 429, and asked for a wait of 2s" in done.ok().stderr
    else:
        assert re.search(r"asked for a wait of [56]\d\ds, which is longer than the step's timeout of 60s", done.stderr)
        assert (done.code, done.steps[0]["attempts"]) == (1, 1)


@pytest.mark.parametrize(
    ("seconds", "limits", "reason"),
    [("600", {"run": 120}, "which is longer than the time that is left"), ("9" * 400, {}, "is longer than 900s")],
    ids=["run", "endless"],
)
def test_a_wait_that_cannot_be_kept_fails_the_step_at_once(project, seconds, limits, reason):
    with failing_once(503, {"Retry-After": seconds}) as web:
        project.policy(timeouts=limits, network={"allow": [web.host]})
        done = project.run(f"curl -fsS {web.url}/ok")
    assert (done.code, done.steps[0]["attempts"]) == (1, 1)
    assert reason in done.stderr


@pytest.mark.parametrize("names", [(), ("host.docker.internal",)], ids=["plain", "tunnel"])
def test_a_final_status_is_not_retried(project, names):
    with Web(lambda _: (501, {"Retry-After": "1"}, b""), names) as web:
        project.policy(retries=QUICK, network={"allow": [web.host]})
        done = project.run(f"curl -kfsS {web.url}")
    assert (done.steps[0]["attempts"], len(web.seen)) == (1, 1)
    assert "is not run again: the server answered 501" in done.stderr


def test_plan_and_the_run_agree(project):
    with Web(lambda _: (503, {}, b"")) as web:
        project.write({"fetch": f"curl -fsS {web.url}"})
        project.policy(retries=QUICK, network={"allow": [web.host]})
        steps = [
            {"id": f"s{number}", "command": command, "continue_on_error": True, **declared}
            for number, (command, declared) in enumerate(
                product(
                    ["sh fetch", f"curl -fsS {web.url}", "false"], [{}, {"idempotent": True}, {"idempotent": False}]
                )
            )
        ]
        done = project.run(*steps)
    project.write({"planned.yaml": json.dumps({"name": "planned", "steps": steps})})
    planned = project.cloche("recipe", "plan", "planned.yaml", "-f", "json").json["steps"]
    assert [step["attempts"] for step in done.steps] == [1, 3, 1, 3, 3, 1, 1, 1, 1]
    assert [step["retry"] == "transient" for step in planned] == [step["attempts"] == 3 for step in done.steps]


@pytest.mark.parametrize("sent", [b"", b"HTTP/1.1 200 O", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc"])
def test_a_dropped_connection_is_called_that(project, sent):
    def drop():
        for _ in range(2):
            with server.accept()[0] as connection:
                connection.recv(65536)
                connection.sendall(sent)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=drop, daemon=True).start()
        host = f"host.docker.internal:{server.getsockname()[1]}"
        project.policy(retries={**QUICK, "attempts": 2}, network={"allow": [host]})
        done = project.run(f"curl -fsS http://{host}")
    assert done.steps[0]["attempts"] == 2
    assert f"{host}: the server closed the connection before its answer was complete" in done.stderr
    assert "malformed" not in done.stderr


def test_a_failure_on_localhost_names_the_way_to_this_machine(project):
    project.policy(retries={"attempts": 1})
    done = project.run("curl -fsS http://localhost:8123", args=["--allow-host", "localhost:8123"])
    for start in ("Warning: the policy allows localhost:8123", "Nothing answered at localhost:8123"):
        assert re.search(f"{start}.*--allow-host host.docker.internal:8123", done.stderr)


def test_a_step_reaches_its_own_server_with_no_rule(project):
    serve = "python3 -m http.server 8123 --bind 127.0.0.1 >/dev/null 2>&1 &"
    fetch = "curl -fsS --retry 20 --retry-delay 1 --retry-connrefused -o /dev/null http://127.0.0.1:8123"
    done = project.run(f"{serve} {fetch} && kill $!").ok()
    assert "host.docker.internal" not in done.stderr


def test_a_refusal_names_the_variable_of_an_unset_credential(project):
    host = f"host.docker.internal:{free_port()}"
    project.policy(credentials={"mine": {"from_env": "MY_TOKEN", "hosts": [host]}})
    done = project.run(f"curl -fsS http://{host}")
    assert "To allow it: set $MY_TOKEN, for the credential mine" in done.stderr
    assert "--allow-host" not in done.stderr
