"""One hardened container: its settings, its life, and its removal."""

import io
import socket
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from docker.errors import APIError, NotFound

from cloche_policy.model import Policy, size_in_bytes
from cloche_runner.shared.frames import Message
from cloche_sandbox.engines.docker.client import Engine, EngineError, EngineUnreachable
from cloche_sandbox.guest import portable_python

HOSTNAME = "cloche"
RUN_LABEL, STATE_LABEL = "cloche.run", "cloche.state"
REMOVAL_SECONDS = 120


class Container(NamedTuple):
    id: str
    stdio: socket.socket
    pid: int


def settings(
    engine: Engine,
    policy: Policy,
    image: str,
    user: str,
    labels: dict[str, str],
    mounts: list[Any],
    tmpfs: dict[str, str],
) -> dict[str, Any]:
    """No secret goes in here: `docker inspect` shows it all."""
    require_protections(engine, policy)
    memory = size_in_bytes(policy.limits.memory)
    return {
        "Image": image,
        "Entrypoint": portable_python.command("main"),
        "Cmd": [],
        "User": user,
        "WorkingDir": "/",
        "Hostname": HOSTNAME,
        "Labels": labels,
        "Healthcheck": {"Test": ["NONE"]},
        # StdinOnce closes the runner's input when the CLI dies, however it dies.
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True),
        # Halves the start, but leaves /etc/hosts empty, so it needs ours mounted.
        "NetworkDisabled": engine.sees_our_files,
        "HostConfig": {
            "NetworkMode": "none",
            "ExtraHosts": [] if engine.sees_our_files else [f"{HOSTNAME}:127.0.0.1"],
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "IpcMode": "private",
            "Init": False,
            "AutoRemove": True,
            "LogConfig": {"Type": "none"},
            "Memory": memory,
            "MemorySwap": memory if engine.info.get("SwapLimit") else 0,
            "NanoCpus": int(min(policy.limits.cpus or 0, engine.info.get("NCPU", 1)) * 1e9),
            "PidsLimit": policy.limits.pids,
            "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
            "Runtime": policy.runtime or "",
            "Mounts": mounts,
            "Tmpfs": tmpfs,
        },
    }


def require_protections(engine: Engine, policy: Policy) -> None:
    info = engine.info
    given = {
        "Linux containers": info.get("OSType") == "linux",
        "a seccomp profile": engine.has_seccomp,
        "a memory limit": info.get("MemoryLimit"),
        "a limit on processes": info.get("PidsLimit"),
        "a CPU limit": info.get("CpuCfsQuota") or not policy.limits.cpus,
    }
    if missing := [name for name, present in given.items() if not present]:
        advice = " A rootless engine needs cgroup v2 with delegation for limits." if engine.rootless else ""
        raise EngineError(
            f"The engine at {engine.endpoint} cannot give {' or '.join(missing)}, so the run is refused.{advice} "
            "`docker info` lists what it supports."
        )
    if policy.runtime and policy.runtime not in (runtimes := info.get("Runtimes") or {}):
        raise EngineError(f"The engine has no runtime '{policy.runtime}'; it has {', '.join(runtimes)}.")


def check_protections(ready: Message, *, own_kernel: bool) -> None:
    """What the runner sees from inside must be what was asked for. A runtime like gVisor filters calls itself."""
    held = {
        "dropped capabilities": ready["capabilities"] == 0,
        "no-new-privileges": ready["no_new_privileges"],
        "a seccomp filter": ready["seccomp"] or own_kernel,
        "a cut-off network": set(ready["interfaces"]) <= {"lo"},
        "a runner that steps cannot write to (/proc/1 is open, as under some releases of gVisor)": ready["sealed"],
        "a read-only root": ready["read_only_root"],
    }
    if missing := [name for name, present in held.items() if not present]:
        raise EngineError(f"The container started without {' or '.join(missing)}, so the run is refused.")


@contextmanager
def running(engine: Engine, config: dict[str, Any]) -> Iterator[Container]:
    """Afterwards the container and its volumes are gone, whatever happened."""
    with engine.asking("create the container"):
        created = engine.api.create_container_from_config(config)
    stream: Any = None
    try:
        hand_over_volumes(engine, config, created["Id"])
        with engine.asking("start the container"):
            # Attached before the start, so no output can be left behind in the HTTP client's buffer.
            stream = engine.api.attach_socket(created["Id"], {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
            engine.api.start(created["Id"])
            pid = 0
            with suppress(NotFound):
                pid = engine.api.inspect_container(created["Id"])["State"]["Pid"]
        yield Container(created["Id"], getattr(stream, "_sock", stream), pid)
    finally:
        if stream is not None:
            stream._response.close()
            stream.close()
        with suppress(EngineUnreachable):  # then the next command's sweep removes it
            remove(engine, created["Id"])


def remove(engine: Engine, container: str) -> None:
    with engine.asking("remove the container"), suppress(NotFound):
        try:
            engine.api.remove_container(container, v=True, force=True)
        except APIError as error:
            if error.status_code == 404 or (error.status_code != 409 and "in progress" not in str(error)):
                raise
            engine.api.wait(container, timeout=REMOVAL_SECONDS, condition="removed")


@contextmanager
def unstarted(engine: Engine, config: dict[str, Any], purpose: str) -> Iterator[str]:
    """A container in which nothing runs, for reaching its files through the engine."""
    with engine.asking(purpose):
        created = engine.api.create_container_from_config({**config, "Entrypoint": ["never-started"]})["Id"]
    try:
        with engine.asking(purpose):
            yield created
    finally:
        with suppress(EngineUnreachable):
            remove(engine, created)


def hand_over_volumes(engine: Engine, config: dict[str, Any], container: str) -> None:
    """A new volume is root's, and nothing in the container may change that.

    The engine will, for an archive that names it from above. That needs a second container, whose root is writable.
    """
    uid, gid = map(int, config["User"].split(":"))
    volumes = [mount for mount in config["HostConfig"]["Mounts"] if mount["Type"] == "volume"]
    empty = [mount["Target"] for mount in volumes if not mount["VolumeOptions"]["DriverConfig"]["Options"]]
    if empty and (uid or gid):
        with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
            for path in empty:
                folder = tarfile.TarInfo(path.lstrip("/"))
                folder.type, folder.mode, folder.uid, folder.gid = tarfile.DIRTYPE, 0o755, uid, gid
                archive.addfile(folder)
        second = {"Image": config["Image"], "Labels": config["Labels"], "HostConfig": {"VolumesFrom": [container]}}
        with unstarted(engine, second, "give the volumes to the run's user") as helper:
            engine.api.put_archive(helper, "/", content.getvalue())
