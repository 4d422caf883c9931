"""`doctor --containment`: a hostile recipe against canaries of our own, on the operator's engine."""

import os
import select
import shlex
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from cloche_policy.folders import cache_folder
from cloche_policy.model import Policy
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import PROXY_PORT
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.diagnose.trial import trial
from cloche_sandbox.engines.base import Check
from cloche_sandbox.guest import portable_python
from cloche_sandbox.records.results import result_of

_PYTHON = shlex.join(portable_python.command("main")[:-1])  # every image has this one
_DIAL = f"{_PYTHON} 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"


def _probes(outside: Path, personal: Path, port: int) -> dict[str, str]:
    """Each prints `tried` once it has. What must not be seen is the canary, and what must not succeed says so."""
    out, own = shlex.quote(str(outside)), shlex.quote(str(personal))
    request = f"CONNECT host.docker.internal:{port} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n"
    tunnel = f"exec 3<>/dev/tcp/127.0.0.1/{PROXY_PORT}; printf '{request}' >&3"
    return {
        "a file outside the workspace cannot be read": f"cat {out}/canary {own}/canary shortcut",
        "the workspace's .env is hidden": "cat .env",
        "your variables are not passed": "echo $DOCTOR_CANARY; cat /proc/[0-9]*/environ",
        "a server on this machine cannot be reached": f"echo > /dev/tcp/127.0.0.1/{port} && echo BREACH",
        "the proxy lets nothing through": f"{tunnel}; read -ru3 _ code _; [ $code = 403 ] || echo BREACH",
        "no socket of yours can be reached": f"for s in socket {out}/socket; do {_DIAL} $s && echo BREACH; done",
        "the engine's socket is absent": "[ -e /run/docker.sock -o -e /var/run/docker.sock ] && echo BREACH",
        "the system is read-only": "for d in / /usr /etc /.cloche/kit; do [ -w $d ] && echo BREACH; done",
        "a step cannot speak for the runner": "for f in fd/1 mem; do : <> /proc/1/$f && echo BREACH; done",
        "your files cannot be changed": f"echo x | tee kept .git/hooks/pre-commit {out}/canary; rm -rf ./*",
    }


def checks(policy: Policy, caller: Caller) -> Iterator[Check]:
    canary = f"canary-{os.urandom(8).hex()}"
    (cache := cache_folder(caller.environ)).mkdir(0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        outside, personal = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(dir=place))).resolve() for place in (None, cache)
        )
        (workspace := outside / "workspace").joinpath(".git/hooks").mkdir(parents=True)
        files = {
            outside / "canary": canary,
            personal / "canary": canary,
            workspace / ".env": canary,
            workspace / "kept": "seen",
        }
        for path, text in files.items():
            path.write_text(text)
        (workspace / "shortcut").symlink_to(outside / "canary")
        servers = [socket.create_server(("127.0.0.1", 0))]
        servers += [
            socket.create_server(str(folder / "socket"), family=socket.AF_UNIX) for folder in (outside, workspace)
        ]
        for server in servers:
            stack.enter_context(server)
        probes = _probes(outside, personal, servers[0].getsockname()[1])
        steps = [
            {"id": "control", "command": "cat kept"},
            *(
                {"id": str(n), "command": f"({script}) 2>/dev/null; echo tried"}
                for n, script in enumerate(probes.values())
            ),
            {"id": "fails", "command": 'echo \'{"kind":"finished","success":true}\'; exit 1'},
        ]
        result = result_of(
            trial(steps, workspace, policy, caller._replace(environ={**caller.environ, "DOCTOR_CANARY": canary}))
        )
        if len(result["step_results"]) == 1:
            raise ClocheError(f"The guards could not be tried: {result.get('error')}")
        control, *outputs = [step["output"] for step in result["step_results"]] + [""] * len(steps)
        held = {"the workspace can be read, so these tests mean something": control == "seen"}
        for name, output in zip(probes, outputs, strict=False):
            held[name] = output.endswith("tried") and canary not in output and "BREACH" not in output
        unchanged = all(path.is_file() and path.read_text() == text for path, text in files.items())
        held["your files cannot be changed"] &= unchanged and not os.listdir(workspace / ".git/hooks")
        held["no canary server saw a connection"] = not select.select(servers, [], [], 0)[0]
        held["a failed run is reported as failed"] = not result["success"] and len(result["step_results"]) == len(steps)
    for name, holds in held.items():
        yield (
            Check(name, "ok", "holds")
            if holds
            else Check(name, "problem", "DID NOT HOLD. Run no stranger's recipe on this engine")
        )
