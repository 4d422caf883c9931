"""Builds the image of compose.yaml, which takes packages from the package index as any user's build would."""

import io
import os
import ssl
import subprocess
import tarfile

from tests.sandbox.test_anywhere import OUTPUTS, STEPS
from tests.support.programs import require
from tests.support.project import REPOSITORY, engine


def base_that_trusts_what_this_machine_does():
    dockerfile = b"FROM cloche-standard\nCOPY ca.pem /ca.pem\nENV PIP_CERT=/ca.pem SSL_CERT_FILE=/ca.pem\n"
    with tarfile.open(fileobj=(context := io.BytesIO()), mode="w", dereference=True) as archive:
        archive.add(ssl.get_default_verify_paths().cafile, "ca.pem")
        (member := tarfile.TarInfo("Dockerfile")).size = len(dockerfile)
        archive.addfile(member, io.BytesIO(dockerfile))
    list(engine().build(fileobj=io.BytesIO(context.getvalue()), custom_context=True, tag="cloche-test-base", rm=True))
    return "cloche-test-base"


def test_through_compose(make_project, standard_image):
    project = make_project(4321 if os.geteuid() == 0 else None)
    project.write({"input": "1\n2\n", ".env": "secret"})
    project.recipe(
        *STEPS[:2], STEPS[2].replace("ls -A", "ls -A -I r.yaml"), "ls /var/run/docker.sock 2>/dev/null; true"
    ).rename(project.dir / "r.yaml")
    compose = [require("docker-compose"), "-f", REPOSITORY / "compose.yaml", "-p", "cloche-test"]

    def call(*arguments):
        env = {**os.environ, "PWD": str(project.dir), "DOCKER_BUILDKIT": "0"}
        return project.finish(
            subprocess.Popen(
                [*compose, *arguments],
                cwd=project.dir,
                env=env,
                text=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            ),
            900,
        ).ok()

    try:
        call("build", "--build-arg", f"BASE={base_that_trusts_what_this_machine_does()}")
        assert call("run", "--rm", "cloche", "recipe", "run", "r.yaml", "-c", "v=it's é", "-f", "json").outputs == [
            *OUTPUTS,
            "",
        ]
        call("run", "--rm", "cloche", "runs", "apply")
        call("run", "--rm", "cloche", "runs", "export", "out")
        assert {path.lstat().st_uid for path in project.dir.rglob("*")} == {project.uid}
        assert (project.dir / "made").exists()
    finally:
        call("down", "--volumes")
