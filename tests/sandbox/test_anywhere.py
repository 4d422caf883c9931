"""One recipe gives the same outputs in any image and on any engine."""

import json
import subprocess
from hashlib import sha256

import pytest

from tests.support.engines import BARE, import_bare_image, ssh_server
from tests.support.programs import require
from tests.support.project import REPOSITORY, engine

STEPS = [
    {"command": "printf 'said {\"n\": %s}' $(wc -l < input)", "parse_json": True, "output": "o"},
    {"command": "echo $(( {{o.n}} * 2 )) '{{v}}' | tee made", "condition": "o.n == 2"},
    "ls -A; touch ~/x /tmp/x $TMPDIR/x; whoami >/dev/null && grep -c localhost /etc/hosts >/dev/null && echo $CI",
]
OUTPUTS = ['{"n":2}', "4 it's é", "input\nmade\ntrue"]


def check(project, args=(), env=None):
    project.write({"input": "1\n2\n", ".env": "secret"})
    done = project.run(*STEPS, args=["-c", "v=it's é", "--apply", *args], env=env)
    assert done.outputs == OUTPUTS
    assert ((project.dir / "made").read_text(), (project.dir / "made").stat().st_uid) == ("4 it's é\n", project.uid)
    return done.json


def test_on_host(anyone, transfer):
    assert check(anyone, env=transfer)["image"] == "host"


def test_on_standard(anyone, standard_image):
    assert check(anyone, ["--policy", "ci"])["image"] == "standard"
    assert anyone.run(
        "for p in git curl jq gh python3; do $p --version >/dev/null || exit; done", args=["--image", "standard"]
    ).ok()


def test_on_an_image_with_no_python_or_glibc(anyone):
    assert check(anyone, ["--image", import_bare_image(engine())])["image_id"] == engine().inspect_image(BARE)["Id"]


@pytest.mark.parametrize("way", ["unix", "tcp", "context", "ssh"])
def test_on_an_engine_that_cannot_see_the_workspace(project, other_engine, way, tmp_path):
    env = {"DOCKER_HOST": other_engine.endpoints.get(way)}
    if way == "context":
        context = {
            "Name": "far",
            "Metadata": {},
            "Endpoints": {"docker": {"Host": other_engine.endpoints["tcp"], "SkipTLSVerify": False}},
        }
        meta = f"../home/.docker/contexts/meta/{sha256(b'far').hexdigest()}/meta.json"
        project.write({meta: json.dumps(context), "../home/.docker/config.json": '{"currentContext": "far"}'})
    if way == "ssh":
        with ssh_server(tmp_path) as port:
            env = {
                "DOCKER_HOST": f"ssh://root@127.0.0.1:{port}{other_engine.socket}",
                "PATH": f"{tmp_path}:{project.env['PATH']}",
            }
            result = check(project, ["--image", BARE], env)
    else:
        result = check(project, ["--image", BARE], env)
    assert result["transfer"] == "copy"
    assert (other_engine.api.containers(all=True), other_engine.api.volumes()["Volumes"] or []) == ([], [])


def test_what_such_an_engine_cannot_do_is_refused(project, other_engine):
    env = {"DOCKER_HOST": other_engine.endpoints["unix"]}
    assert "use --image standard" in project.run("true", args=["--image", "host"], env=env).stderr
    done = project.run("true", args=["--image", BARE], env=env | {"CLOCHE_WORKSPACE__TRANSFER": "mount"})
    assert "cannot mount the workspace" in done.stderr


def test_the_example_workflow_is_valid():
    done = subprocess.run(
        [require("actionlint"), REPOSITORY / "examples/github-actions.yml"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")
