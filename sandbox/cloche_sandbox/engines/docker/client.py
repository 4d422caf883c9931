"""The connection to a Docker engine, and what it says of itself."""

import errno
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import docker
from docker.context import ContextAPI
from docker.errors import APIError, DockerException
from docker.utils import kwargs_from_env, version_lt

from cloche_sandbox.core import log
from cloche_sandbox.engines.base import EngineError, EngineUnreachable

MIN_API_VERSION = "1.41"
DEFAULT_ENDPOINT = "unix:///var/run/docker.sock"
CONNECT_SECONDS = 15
REQUEST_SECONDS = 300


class Info(NamedTuple):
    """The part of `docker info` that Cloche goes by."""

    version: str
    is_linux: bool
    is_this_machine: bool  # by its name, which is a first guess
    is_rootless: bool
    remaps_users: bool
    has_seccomp: bool
    limits_memory: bool
    limits_swap: bool
    limits_pids: bool
    limits_cpus: bool
    cpus: int
    runtimes: Sequence[str]
    default_runtime: str


class Client:
    """docker-py's client, for the engine that the docker command would use."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._settings = _settings(environ)
        self.endpoint: str = self._settings["base_url"].replace("http+unix://", "unix://")
        with self.asking("answer"):
            self.api_version = self._newest_api_version()
            self.api = self._connect(self.api_version)
            self.info = _info_from(self.api.info())

    @contextmanager
    def asking(self, what: str) -> Iterator[None]:
        """Turns the many errors of docker, requests and the socket into ours. `what` follows the words "could not"."""
        log.debug("asking the engine to %s", what)
        try:
            yield
        except APIError as error:
            reason = _on_one_line(error.explanation or error)
            raise EngineError(f"The engine at {self.endpoint} could not {what}: {reason}") from None
        except (DockerException, OSError) as error:
            cause = _root_cause(error)
            reason = _on_one_line(getattr(cause, "strerror", None) or cause)
            advice = "start Docker, or point DOCKER_HOST or `docker context use` at an engine"
            if getattr(cause, "errno", None) == errno.EACCES:
                advice = "add your user to the docker group, or use a rootless engine"
            raise EngineUnreachable(
                f"Cannot reach the Docker engine at {self.endpoint} ({reason}); {advice}."
            ) from None

    def close(self) -> None:
        self.api.close()

    def _connect(self, api_version: str) -> docker.APIClient:
        if self.endpoint.startswith("ssh://"):
            from cloche_sandbox.engines.docker.ssh import ssh_client

            api = ssh_client(self.endpoint, api_version, REQUEST_SECONDS, self._environ)
        else:
            api = docker.APIClient(version=api_version, timeout=REQUEST_SECONDS, **self._settings)
        api.trust_env = False  # proxy variables and .netrc are for other traffic
        return api

    def _newest_api_version(self) -> str:
        """The ping names it, at a tenth of the cost of /version. Raises EngineError for an engine that will not do."""
        with self._connect(MIN_API_VERSION) as probe:
            headers = probe.get(f"{probe.base_url}/_ping", timeout=CONNECT_SECONDS).headers
        if "Libpod-Api-Version" in headers:
            raise EngineError(
                f"The engine at {self.endpoint} is Podman, whose Docker API refuses the mounts that give steps "
                "a home of their own, so the run is refused. Use a Docker engine."
            )
        version: str = headers.get("Api-Version", "0")
        if not version.replace(".", "").isdigit() or version_lt(version, MIN_API_VERSION):
            raise EngineError(
                f"The engine at {self.endpoint} speaks API {version}, and Cloche needs "
                f"{MIN_API_VERSION} or later; upgrade it to Docker 20.10 or later."
            )
        return version


def _settings(environ: Mapping[str, str]) -> dict[str, Any]:
    """As the docker command chooses: DOCKER_HOST, else the current context."""
    variables = {"": "", **environ}  # never empty, which docker-py would take for the process's own
    try:
        if "base_url" in (settings := kwargs_from_env(variables)):
            return dict(settings)
        if context := ContextAPI.kwargs_from_context(environment=variables):
            return {"base_url": DEFAULT_ENDPOINT, **context}
    except (DockerException, ValueError) as error:
        raise EngineUnreachable(f"Cannot read the Docker settings: {error}") from None
    raise EngineUnreachable("The current Docker context does not exist; choose one from `docker context ls`.")


def _info_from(answer: Mapping[str, Any]) -> Info:
    security = " ".join(answer.get("SecurityOptions") or ())
    is_desktop = "Docker Desktop" in answer.get("OperatingSystem", "")
    return Info(
        version=str(answer.get("ServerVersion")),
        is_linux=answer.get("OSType") == "linux",
        is_this_machine=sys.platform == "linux" and answer.get("Name") == socket.gethostname() and not is_desktop,
        is_rootless="name=rootless" in security,
        remaps_users="name=userns" in security,
        has_seccomp="name=seccomp" in security and "unconfined" not in security,
        limits_memory=bool(answer.get("MemoryLimit")),
        limits_swap=bool(answer.get("SwapLimit")),
        limits_pids=bool(answer.get("PidsLimit")),
        limits_cpus=bool(answer.get("CpuCfsQuota")),
        cpus=answer.get("NCPU", 1),
        runtimes=list(answer.get("Runtimes") or ()),
        default_runtime=answer.get("DefaultRuntime", "the engine's default"),
    )


def _root_cause(error: BaseException) -> BaseException:
    seen = {id(error)}
    while (inner := error.__cause__ or error.__context__) and id(inner) not in seen:
        error = inner
        seen.add(id(error))
    return error


def _on_one_line(text: object) -> str:
    return " ".join(str(text).split())
