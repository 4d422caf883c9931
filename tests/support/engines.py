"""A second Docker engine, which cannot see the tests' files, and an image with bash but no Python or glibc."""

import io
import os
import socket
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import docker

from tests.support.programs import require, unavailable
from tests.support.project import wait_for
from tests.support.servers import join, serve, unix_connection

BARE = "cloche-test-bare"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def import_bare_image(api):
    if api.images(BARE):
        return BARE
    content, busybox = io.BytesIO(), require("busybox")
    with tarfile.open(fileobj=content, mode="w") as archive:
        archive.add("/usr", "bin", recursive=False)
        archive.add(require("bash-static"), "bin/bash")
        archive.add(busybox, "bin/busybox")
        for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    api.import_image_from_data(content.getvalue(), repository=BARE)
    return BARE


class SecondEngine:
    def __init__(self, folder, process):
        self.process, self.socket = process, folder / "docker.sock"
        self.forwarder = serve(lambda client: join(client, unix_connection(self.socket)))
        self.endpoints = {"unix": f"unix://{self.socket}", "tcp": f"tcp://127.0.0.1:{self.forwarder.getsockname()[1]}"}

    @property
    def api(self):
        return docker.APIClient(self.endpoints["unix"])

    def stop(self):
        self.forwarder.close()
        self.process.terminate()
        self.process.wait(60)


@contextmanager
def second_engine(*options):
    if os.geteuid():
        unavailable("starting an engine needs root")
    with tempfile.TemporaryDirectory(prefix="engine-", dir="/var/tmp") as name:
        folder = Path(name)
        (folder / "daemon.json").write_text("{}")
        # A network namespace of its own: with no bridge, dockerd deletes the one that it finds, the first engine's.
        private = " && ".join(
            f"mount -t tmpfs tmpfs {path}" for path in (tempfile.gettempdir(), "/run", folder / "data")
        )
        command = [
            *("unshare", "--net", "--mount", "--propagation=private", "sh", "-c", f'{private} && exec "$@"', "-"),
            *(require("dockerd"), f"--config-file={folder}/daemon.json", f"--data-root={folder}/data", "--bridge=none"),
            *("--storage-driver=vfs", "--shutdown-timeout=1", "--iptables=false", f"-Hunix://{folder}/docker.sock"),
            *options,
        ]
        (folder / "data").mkdir()
        with (folder / "log").open("w") as log:
            engine = SecondEngine(folder, subprocess.Popen(command, stdout=log, stderr=log))
        try:
            wait_for(lambda: engine.process.poll() is not None or "API listen on" in (folder / "log").read_text())
            assert engine.process.poll() is None, (folder / "log").read_text()
            import_bare_image(engine.api)
            yield engine
        finally:
            engine.stop()


@contextmanager
def ssh_server(folder):
    """Yields its port, and a PATH entry whose `ssh` has the key to it."""
    port = free_port()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qN", "", "-ted25519", "-f", folder / key], check=True)
    options = (
        f"-i {folder}/user -F /dev/null -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no -o LogLevel=error"
    )
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {require("ssh")} {options} "$@"\n')
    (folder / "ssh").chmod(0o755)
    os.makedirs("/run/sshd", exist_ok=True)
    settings = [
        f"ListenAddress=127.0.0.1:{port}",
        f"AuthorizedKeysFile={folder}/user.pub",
        "StrictModes=no",
        "PidFile=none",
    ]
    settings += [f"SetEnv=HOME={folder}", "PermitUserRC=no"]
    command = [require("sshd"), "-De", "-f/dev/null", "-h", folder / "host", *(f"-o{setting}" for setting in settings)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            assert b"listening" in server.stderr.readline()
            yield port
        finally:
            server.terminate()
