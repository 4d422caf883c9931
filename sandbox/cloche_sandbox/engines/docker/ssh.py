"""An engine at `ssh://`, reached as the docker command does: through the user's own ssh, with its config and agent."""

import socket
import subprocess
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

import docker
from docker.transport.unixconn import UnixHTTPAdapter, UnixHTTPConnection, UnixHTTPConnectionPool


def ssh_client(endpoint: str, version: str, timeout: int, environ: Mapping[str, str]) -> Any:
    """docker-py's own transport needs paramiko, whose import would slow every local run."""
    url = urlsplit(endpoint)
    command = ["ssh", "-T", "-o", "ConnectTimeout=15"]
    command += ["-l", unquote(url.username)] if url.username else []
    command += ["-p", url.netloc.rpartition(":")[2]] if url.netloc.rpartition(":")[2].isdigit() else []
    command += ["--", url.hostname or "", "docker"]
    command += ["--host", f"unix://{url.path}"] if url.path.strip("/") else []

    class Connection(UnixHTTPConnection):  # type: ignore[misc]
        def connect(self) -> None:
            self.sock, theirs = socket.socketpair()
            self.sock.settimeout(timeout)
            with theirs:  # ssh ends when our end closes
                fd = theirs.fileno()
                self.ssh = subprocess.Popen([*command, "system", "dial-stdio"], stdin=fd, stdout=fd, env=environ)

    class Pool(UnixHTTPConnectionPool):  # type: ignore[misc]
        def _new_conn(self) -> Connection:
            return Connection(endpoint, "", timeout)

    class Adapter(UnixHTTPAdapter):  # type: ignore[misc]
        def get_connection(self, url: str, proxies: object = None) -> Any:
            # One pool for all URLs, since each new connection is a login.
            return self.pools.setdefault("all", Pool(endpoint, "", timeout))

    client = docker.APIClient("unix:///unused", version=version, timeout=timeout)
    client.mount("http+docker://", Adapter("http+unix:///unused", timeout))
    return client
