"""An engine at `ssh://`, reached as the docker command does: through the user's own ssh, with its config and agent."""

import socket
import subprocess
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

import docker
from requests import PreparedRequest
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

MAX_CONNECTIONS = 10


def ssh_client(endpoint: str, api_version: str, timeout: int, environ: Mapping[str, str]) -> docker.APIClient:
    """docker-py's own transport needs paramiko, whose import would slow every local run."""
    command = _ssh_command(endpoint)

    class Connection(HTTPConnection):
        def connect(self) -> None:
            self.sock, theirs = socket.socketpair()
            self.sock.settimeout(timeout)
            with theirs:  # ssh ends when our end closes
                self.ssh = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno(), env=environ)

    class Pool(HTTPConnectionPool):
        ConnectionCls = Connection

    client = docker.APIClient("unix:///unused", version=api_version, timeout=timeout)
    client.mount("http+docker://", _OnePool(Pool("localhost", maxsize=MAX_CONNECTIONS)))
    return client


class _OnePool(HTTPAdapter):
    """Sends every request through one pool, since each new connection is a login."""

    def __init__(self, pool: HTTPConnectionPool) -> None:
        super().__init__()
        self._pool = pool

    def get_connection_with_tls_context(
        self, request: PreparedRequest, verify: Any, proxies: Any = None, cert: Any = None
    ) -> HTTPConnectionPool:
        return self._pool

    def close(self) -> None:
        self._pool.close()


def _ssh_command(endpoint: str) -> list[str]:
    url = urlsplit(endpoint)
    command = ["ssh", "-T", "-o", "ConnectTimeout=15"]
    if url.username:
        command += ["-l", unquote(url.username)]
    port = url.netloc.rpartition(":")[2]
    if port.isdigit():
        command += ["-p", port]
    command += ["--", url.hostname or "", "docker"]
    if url.path.strip("/"):
        command += ["--host", f"unix://{url.path}"]
    return [*command, "system", "dial-stdio"]
