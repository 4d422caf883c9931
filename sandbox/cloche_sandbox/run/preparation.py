"""Sets the stage for one container: its image, mounts and settings, and what the runner is told."""

import errno
import hashlib
import os
import shlex
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cloche_policy.folders import cache_folder
from cloche_policy.model import Policy, size_in_bytes
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.messages import Setup
from cloche_sandbox.core.environment import whole_number
from cloche_sandbox.engines import layers
from cloche_sandbox.engines.docker import container, images
from cloche_sandbox.engines.docker.client import Engine
from cloche_sandbox.guest import account, git_settings, portable_python, variables
from cloche_sandbox.records.store import Record
from cloche_sandbox.run.request import Job
from cloche_sandbox.workspace import programs
from cloche_sandbox.workspace.areas import PROGRAMS, Area, own_folders
from cloche_sandbox.workspace.hiding import scanning

if TYPE_CHECKING:
    from cloche_sandbox.agents.grants import AgentGrant

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NESTED = "recipe-runner-rs"
NESTED_SCRIPT = f'#!/bin/sh\nexec {shlex.join(portable_python.command("nested_client"))} "$@"\n'


class Stage(NamedTuple):
    config: dict[str, Any]
    setup: Setup
    areas: list[Area]
    scans: list[scanning.Scan]
    began: int  # in nanoseconds
    copied: bool
    image: images.Image
    notes: list[str]


def state_label(state: Path) -> str:
    return hashlib.sha256(os.fsencode(f"{os.uname().nodename}:{state}")).hexdigest()[:16]


def require_workspaces(stage: Stage) -> None:
    """A run's changes can be told only beside its workspaces. Raises OSError if one has moved."""
    for area in stage.areas:
        if area.role == "workspace" and area.source and not os.path.isdir(area.source):
            raise OSError(errno.ENOENT, "The workspace has to be back in its place", area.source)


def must_copy(engine: Engine, areas: list[Area], live: Path, policy: Policy, failure: str) -> bool:
    """`failure` is why mounting has just not worked, if it was tried."""
    if policy.workspace.transfer == "copy":
        return True
    reason = failure or (
        "it cannot see this machine's files"
        if not engine.sees_our_files
        else "it is rootless"
        if engine.rootless
        else layers.why_not_mount(areas, live)
    )
    if reason and policy.workspace.transfer == "mount":
        raise ClocheError(f"The engine cannot mount the workspace ({reason}); set workspace.transfer to auto or copy.")
    return bool(reason)


def prepare(
    engine: Engine,
    record: Record,
    job: Job,
    policy: Policy,
    environ: Mapping[str, str],
    say: images.Say,
    failure: str,
    begin: Callable[[list[Area]], None],
) -> "tuple[Stage, AgentGrant | None]":
    """`begin` is called once the image is there, just before the areas are first read."""
    workspace, cache = job.workspace, cache_folder(environ)
    agent = None
    if job.calls_agents or policy.agents.cli:  # any step may start a recipe that has agent steps
        from cloche_sandbox.agents import grants

        agent = grants.grant(job.steps(), policy, environ)
    cli = agent.cli if agent and not agent.refusal else ""
    image = images.resolve(engine, policy.image, cli, environ, say)
    tools = [*policy.workspace.tools, *job.tools]
    if resolver := programs.asset_resolver(workspace, environ) if image.name == "host" else "":
        tools.append(resolver)
    if image.name == "host":
        tools += programs.git_lfs(workspace, environ)
    if agent and image.name == "host":
        agent = grants.on_host(agent, environ)
        tools += [] if agent.refusal else [agent.cli]
    granted = programs.grants(workspace, policy, tools, environ)
    areas = [*workspace.areas, *granted.areas]
    copied = must_copy(engine, areas, record.live, policy, failure)
    who = account.choose(workspace, environ, rootless=engine.rootless)
    labels = {container.RUN_LABEL: record.id, container.STATE_LABEL: state_label(record.state)}
    began = time.time_ns()
    begin(areas)
    scans = scanning.scan_areas(areas, policy.workspace, own_folders(environ), granted.programs.values())
    git_inside = git_settings.for_run(areas, scans, environ)
    git_settings.rewrite(areas, scans, git_inside.rewritten)

    etc = account.etc_files(who, cache)
    files = {
        portable_python.INSIDE: str(portable_python.ensure(cache)),
        **{f"/etc/{name}": str(etc / name) for name in ("passwd", "group")},
    }
    files |= granted.files | (grants.managed_files(agent, cache) if agent and not agent.refusal else {})
    inherited, notes = dict(image.environment), []
    masks = {}
    if image.name == "host":
        binds, moved = programs.host_binds(workspace, environ)
        files = {path: path for path in binds} | files
        visible = [*files, *(area.path for area in areas)]
        inherited |= {**moved, "PATH": programs.search_path(visible, environ)}
        notes = programs.venv_warning(workspace, visible)
        masks = {path: "ro,size=4k" for path in programs.MASKED if os.path.isdir(path)}
    files = {path: source for path, source in files.items() if path not in {area.path for area in areas}}
    mounts: list[dict[str, Any]] = []
    image_id = image.id
    if engine.sees_our_files:
        mounts += [layers.bind(source, path) for path, source in {**files, "/etc/hosts": str(etc / "hosts")}.items()]
    else:
        from cloche_sandbox.engines.docker.image_build import furnished

        if granted.files:  # they would stay behind in a cached image
            raise ClocheError(f"This engine cannot be given the single file {min(granted.files)}; mount its directory.")
        image_id = furnished(engine, image, files, cache, labels)
    for index, (area, scan) in enumerate(zip(areas, scans, strict=True)):
        if copied:
            mounts.append(layers.volume(area.path, labels, {}))
        else:
            mounts.append(layers.mount(area, scan, record.live / str(index), (who.uid, who.gid), labels))
    tmpfs = account.tmpfs(who, [mount["Target"] for mount in mounts], size_in_bytes(policy.limits.memory)) | masks
    config = container.settings(engine, policy, image_id, f"{who.uid}:{who.gid}", labels, mounts, tmpfs)

    passed = variables.passed(policy, environ)
    path = passed.get("PATH") or inherited.get("PATH") or DEFAULT_PATH
    named = {"USER": who.name, "LOGNAME": who.name, "RECIPE_RUNNER_RS_PATH": f"{PROGRAMS}/{NESTED}"}
    named |= git_inside.variables
    named |= {"AMPLIHACK_ASSET_RESOLVER": os.path.realpath(resolver)} if resolver else {}
    nested = {} if NESTED in granted.programs else {f"{PROGRAMS}/{NESTED}": NESTED_SCRIPT}
    notes += variables.warnings(policy, environ) + git_inside.warnings
    if agent and agent.refusal:
        notes += [f"Warning: agent steps will fail: {agent.refusal}"] * job.calls_agents
    elif agent:
        named["AMPLIHACK_AGENT_BINARY"] = agent.cli
        notes += [f"Warning: {warning}" for warning in agent.warnings]
    personal = {"HOME": who.home, "PATH": f"{PROGRAMS}:{path}"}
    witness = next((name for name in scans[0].listing.get("", ()) if name not in scans[0].hidden and not copied), "")
    setup: Setup = {
        "roots": [{"path": area.path, "copied": copied or area.source is None} for area in areas],
        "directory": workspace.directory,
        "witness": f"{areas[0].path}/{witness}",
        "programs": granted.programs,
        "files": {f"{who.home}/.gitconfig": git_inside.config, **git_inside.files, **nested, **job.files},
        "proxy": "",
        "has_agent": bool(agent and not agent.refusal),
        "environment": inherited,
        "fixed": variables.fixed(record.id, workspace, policy, named | passed, environ) | personal,
        "environment_budget": whole_number(environ, "AMPLIHACK_CONTEXT_ENV_BUDGET_BYTES", 1 << 30),
        "disk": size_in_bytes(policy.limits.disk),
        "umask": account.umask(),
        "grace": whole_number(environ, "AMPLIHACK_TEARDOWN_GRACE_SECS", 5),
    }
    return Stage(config, setup, areas, scans, began, copied, image, notes), agent
