"""Checks that this machine can run recipes, and says how to mend what cannot."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import yaml

from cloche_policy.folders import state_folder
from cloche_policy.model import Policy, Workspace
from cloche_runner.shared.agent_clis.adapters import ADAPTERS
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.agents import grants
from cloche_sandbox.core import git
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.environment import find_program
from cloche_sandbox.engines.docker import container, image_build, images
from cloche_sandbox.engines.docker.client import Engine
from cloche_sandbox.records.results import Result
from cloche_sandbox.records.store import Store
from cloche_sandbox.run.lifecycle import run
from cloche_sandbox.run.request import Request

LOW_SPACE = 2 << 30
# The first release of each line with no known way out of a container (CVE-2025-31133, -52565 and -52881).
MENDED_RUNC = {(1, 2): 8, (1, 3): 3}


class Check(NamedTuple):
    name: str
    state: Literal["ok", "warning", "problem"]
    detail: str


def trial(steps: list[dict[str, Any]], folder: Path, policy: Policy, environ: Mapping[str, str]) -> Result:
    """Run steps in `folder` with the operator's engine, image and limits, and none of their grants. No record stays."""
    bare = Policy(
        image=policy.image,
        runtime=policy.runtime,
        workspace=Workspace(transfer=policy.workspace.transfer),
        limits=policy.limits,
    )
    (recipe := folder.parent / "trial.yaml").write_text(yaml.safe_dump({"name": "doctor", "steps": steps}))
    environ = {name: value for name, value in environ.items() if not name.startswith("AMPLIHACK_")}
    result = run(
        Request(str(recipe), working_dir=str(folder)), bare, Caller.here(None, None, None)._replace(environ=environ)
    )
    Store(environ).record(result["run_id"]).remove()
    return result


def _runtime(engine: Engine, policy: Policy) -> Check:
    with engine.asking("tell its version"):
        parts = {part["Name"]: part["Version"] for part in engine.api.version().get("Components") or ()}
    if policy.runtime or not (match := re.match(r"(\d+)\.(\d+)\.(\d+)", parts.get("runc", ""))):
        return Check("runtime", "ok", policy.runtime or engine.info.get("DefaultRuntime", "the engine's default"))
    major, minor, patch = map(int, match.groups())
    if (major, minor) > max(MENDED_RUNC) or patch >= MENDED_RUNC.get((major, minor), patch + 1):
        return Check("runtime", "ok", f"runc {parts['runc']}")
    advice = "Upgrade to 1.2.8, 1.3.3 or later, unless your distribution has mended this one"
    return Check("runtime", "warning", f"runc {parts['runc']} is older than the fixes for known escapes. {advice}")


def _engine(policy: Policy, environ: Mapping[str, str]) -> Iterator[Check]:
    with closing(Engine(environ)) as engine:
        kind = "rootless, " * engine.rootless
        yield Check(
            "engine", "ok", f"{engine.info.get('ServerVersion')} ({kind}API {engine.api_version}) at {engine.endpoint}"
        )
        yield _runtime(engine, policy)
        container.require_protections(engine, policy)
        needed = policy.image == "standard" or (policy.image == "auto" and not engine.sees_our_files)
        built = bool(images.find(engine, image_build.standard_reference(), "standard"))
        advice = "not built; the first run that needs it builds it, as does `cloche image build`"
        yield Check("standard image", "warning" if needed and not built else "ok", "built" if built else advice)
    if built or not needed:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch, "workspace")).mkdir()
            result = trial([{"id": "trial", "command": "echo x > file"}], folder, policy, environ)
        how = f"image {result.get('image')}, {result.get('transfer')} transfer, {result['duration']:.2f} s"
        worked = result["success"] and result["changes"].get("added") == 1
        yield (
            Check("a run", "ok", how)
            if worked
            else Check("a run", "problem", result.get("error") or "its change was lost")
        )


def _agents(policy: Policy, environ: Mapping[str, str]) -> Iterator[Check]:
    wanted = policy.agents.cli and grants.choose_cli(policy.agents.cli, environ)
    for cli in ADAPTERS:
        granted = grants.grant([], replace(policy, agents=replace(policy.agents, cli=cast(Any, cli))), environ)
        found = find_program(cli, environ)
        if not found and cli != wanted:
            yield Check(cli, "ok", "not installed, and not needed by this policy")
        elif refusal := (grants.on_host(granted, environ) if policy.image in ("auto", "host") else granted).refusal:
            yield Check(cli, "problem" if cli == wanted else "warning", refusal)
        else:
            key = f"the key in {granted.key_variable}" if granted.key else "no key"
            yield Check(cli, "ok", f"{found or 'from the image'}, with {key}")


def _machine(_policy: Policy, environ: Mapping[str, str]) -> Iterator[Check]:
    state = state_folder(environ)
    free = shutil.disk_usage(next(path for path in (state, *state.parents) if path.exists())).free
    advice = ". Free some space, or move them with XDG_STATE_HOME" * (free < LOW_SPACE)
    yield Check("records", "warning" if advice else "ok", f"{state}, {free / 1e9:.1f} GB free{advice}")
    if program := find_program("git", environ):
        yield Check("git", "ok", f"{git.version(program)} at {program}")
    else:
        yield Check("git", "warning", "not installed, so a run's commits cannot come back. Install it")


def checks(policy: Policy, environ: Mapping[str, str]) -> Iterator[Check]:
    for name, group in (("engine", _engine), ("machine", _machine), ("agents", _agents)):
        try:
            yield from group(policy, environ)
        except ClocheError as error:
            yield Check(name, "problem", str(error))
