"""Starts the user's own agent on this machine, in a mode, with the recipe server attached."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from cloche_policy import modes
from cloche_policy.model import Policy
from cloche_runner.shared import hook
from cloche_runner.shared.agent_clis.adapters import ADAPTERS
from cloche_runner.shared.agent_clis.call import Answer
from cloche_runner.shared.agent_clis.claude import as_task
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.guest.agent_cli import choose_cli
from cloche_sandbox.local_agent.services import Judge, Servers, listening
from cloche_sandbox.local_agent.setups import LAUNCHES, Launch, Setup
from cloche_sandbox.progress.events import Confirm
from cloche_sandbox.run.confinement import Confinement

# Isolated and by its whole path, so that nothing in the working directory is imported in its place.
LINK = [sys.executable, "-IS", str(Path(__file__).with_name("link.py"))]
_HOOKS_OFF = r"\b(allowManagedHooksOnly|allow_managed_hooks_only|disableAllHooks)\W+true|\bhooks\s*=\s*false"


class Outcome(NamedTuple):
    status: int
    answer: str = ""
    error: str = ""


def list_modes(environ: Mapping[str, str]) -> list[dict[str, str]]:
    listed = []
    for name, path in sorted(modes.files(environ).items()):
        entry = {"name": name, "source": "built-in" if path.parent == modes.BUILT_IN else str(path)}
        try:
            listed.append(entry | {"description": modes.read(path).description})
        except ClocheError as error:
            listed.append(entry | {"error": str(error)})
    return listed


def run(
    mode: modes.Mode,
    policy: Policy,
    caller: Caller,
    prompt: str | None,
    server_command: list[str],
    confirm: Confirm | None,
    refused: Callable[[str], None],
) -> Outcome:
    """With no prompt, the agent has the terminal. Call it from the main thread, which passes signals on."""
    if not policy.agents.cli:
        raise ClocheError("Name the agent to start: --agent claude, --agent codex or --agent copilot.")
    # A relative entry would let the working directory supply the agent, or the shell that runs its hook.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(caller.environ))) or os.defpath
    environ = {**caller.environ, "PATH": path}
    cli = choose_cli(policy.agents.cli, environ)
    if not (program := shutil.which(cli, path=path)):
        others = " Neither is another agent CLI." * (
            policy.agents.cli == "auto" and "AMPLIHACK_AGENT_BINARY" not in environ
        )
        raise ClocheError(f"{cli} is not on your PATH.{others} Install it, or name another --agent.")
    _check_enforceable(cli, mode, interactive=prompt is None)
    directory = Confinement(policy, caller).directory  # what the server would refuse is refused here, in sight
    seconds = hook.SECONDS_TO_CONFIRM if mode.tools.get("confirm") else hook.SECONDS
    with ExitStack() as stack:
        private = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cloche-", ignore_cleanup_errors=True)))
        servers = stack.enter_context(closing(Servers(server_command, policy, private, environ)))
        stack.enter_context(listening(private / "mcp", servers))
        stack.enter_context(listening(private / "hook", Judge(mode, confirm, refused)))
        setup = Setup(
            mode=mode,
            directory=directory,
            private=private,
            environ=environ,
            base_url=policy.agents.base_url,
            interactive=prompt is None,
            hook=hook.guarded(shlex.join([*LINK, str(private / "hook")]), seconds),
            hook_seconds=seconds + 30,
            server=[*LINK, str(private / "mcp")],
        )
        return _attend(cli, program, LAUNCHES[cli](setup), prompt, stack)


def _check_enforceable(cli: str, mode: modes.Mode, *, interactive: bool) -> None:
    if interactive and mode.tools.get("confirm"):
        raise ClocheError(
            f"The mode {mode.name} asks at the terminal, where an interactive {cli} would take the answer. "
            "Give a PROMPT."
        )
    managed = Path(ADAPTERS[cli].managed_config("", 0)[0])
    with suppress(OSError):
        if re.search(_HOOKS_OFF, managed.read_text(errors="replace")):
            raise ClocheError(f"{managed} lets {cli} run no hook of yours, so no mode can be enforced.")


def _attend(cli: str, program: str, launch: Launch, prompt: str | None, stack: ExitStack) -> Outcome:
    pipe = None if prompt is None else subprocess.PIPE
    agent = subprocess.Popen(
        [program, *launch.arguments], cwd=launch.directory, env=launch.environ, stdin=pipe, stdout=pipe, stderr=pipe
    )

    def pass_on(number: int, _frame: object) -> None:
        if prompt is not None or number != signal.SIGINT:  # an interactive agent has had its Ctrl-C already
            agent.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            stack.callback(signal.signal, number, signal.signal(number, pass_on))
    stdout, stderr = agent.communicate(None if prompt is None else os.fsencode(as_task(prompt)))
    status, answer = agent.returncode if agent.returncode >= 0 else 128 - agent.returncode, Answer()
    for line in (stdout or b"").splitlines():
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # not every line is an event
            ADAPTERS[cli].read(json.loads(line), answer)
    if status and prompt is not None:
        return Outcome(status, error=answer.error or stderr.decode(errors="replace").strip()[-4000:])
    return Outcome(status, answer.text)
