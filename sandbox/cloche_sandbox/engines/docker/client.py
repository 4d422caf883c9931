"""The connection to a Docker engine, and what that engine can do."""

import os
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import docker
from docker.context import ContextAPI
from docker.errors import APIError, DockerException
from docker.utils import kwargs_from_env, version_lt

from cloche_runner.shared.errors import ClocheError

MIN_API_VERSION = "1.41"
DEFAULT_ENDPOINT = "unix:///var/run/docker.sock"
CONNECT_SECONDS, REQUEST_SECONDS = 15, 300


class EngineError(ClocheError):
    """The engine did not do what was asked."""


class EngineUnreachable(EngineError):
    """Nothing is known of what the engine still holds."""


def _root_cause(error: BaseException) -> str:
    seen = {id(error)}
    while (inner := error.__cause__ or error.__context__) and id(inner) not in seen:
        seen.add(id(error := inner))
    return " ".join(str(getattr(error, "strerror", None) or error).split())


def _settings(environ: Mapping[str, str]) -> dict[str, Any]:
    """As the docker command chooses: DOCKER_HOST, else the current context."""
    variables = {"": "", **environ}  # never empty, which would mean os.environ
    try:
        settings: dict[str, Any] = kwargs_from_env(variables)
        if "base_url" in settings:
            return settings
        if context := ContextAPI.kwargs_from_context(environment=variables):
            return {"base_url": DEFAULT_ENDPOINT, **context}
    except (DockerException, ValueError) as error:
        raise EngineUnreachable(f"Cannot read the Docker settings: {error}") from None
    raise EngineUnreachable("The current Docker context does not exist; choose one from `docker context ls`.")


class Engine:
    def __init__(self, environ: Mapping[str, str]) -> None:
        settings = _settings(environ)
        self.endpoint: str = settings["base_url"].replace("http+unix://", "unix://")
        with self.asking("answer"):
            probe = self._client(settings, MIN_API_VERSION, environ)
            # The ping names the newest API version, at a tenth of the cost of /version.
            pong = probe.get(f"{probe.base_url}/_ping", timeout=CONNECT_SECONDS)
            self.api_version = pong.headers.get("Api-Version", "0")
            probe.close()
            if "Libpod-Api-Version" in pong.headers:
                raise EngineError(
                    f"The engine at {self.endpoint} is Podman, whose Docker API refuses the mounts that give steps "
                    "a home of their own, so the run is refused. Use a Docker engine."
                )
            if not self.api_version.replace(".", "").isdigit() or version_lt(self.api_version, MIN_API_VERSION):
                raise EngineError(
                    f"The engine at {self.endpoint} speaks API {self.api_version}, and Cloche needs "
                    f"{MIN_API_VERSION} or later; upgrade it to Docker 20.10 or later."
                )
            self.api = self._client(settings, self.api_version, environ)
            self.info: dict[str, Any] = self.api.info()
        options = " ".join(self.info.get("SecurityOptions") or ())
        self.rootless = "name=rootless" in options
        self.remaps_users = "name=userns" in options
        self.has_seccomp = "name=seccomp" in options and "unconfined" not in options
        # A first guess: a container that cannot find our files corrects it.
        self.sees_our_files = (
            sys.platform == "linux"
            and self.endpoint.startswith("unix://")
            and self.info.get("Name") == socket.gethostname()
            and "Docker Desktop" not in self.info.get("OperatingSystem", "")
            and not self.remaps_users
        )

    def _client(self, settings: dict[str, Any], version: str, environ: Mapping[str, str]) -> docker.APIClient:
        if self.endpoint.startswith("ssh://"):
            from cloche_sandbox.engines.docker.ssh import ssh_client

            client = ssh_client(self.endpoint, version, REQUEST_SECONDS, environ)
        else:
            client = docker.APIClient(version=version, timeout=REQUEST_SECONDS, **settings)
        client.trust_env = False  # proxy variables and .netrc are for other traffic
        return client

    @contextmanager
    def asking(self, what: str) -> Iterator[None]:
        """Turns the many errors of docker, requests and the socket into ours."""
        try:
            yield
        except APIError as error:
            reason = " ".join(str(error.explanation or error).split())
            raise EngineError(f"The engine at {self.endpoint} could not {what}: {reason}") from None
        except (DockerException, OSError) as error:
            reason = _root_cause(error)
            advice = "start Docker, or point DOCKER_HOST or `docker context use` at an engine"
            if reason == os.strerror(13):
                advice = "add your user to the docker group, or use a rootless engine"
            raise EngineUnreachable(
                f"Cannot reach the Docker engine at {self.endpoint} ({reason}); {advice}."
            ) from None

    def close(self) -> None:
        self.api.close()
