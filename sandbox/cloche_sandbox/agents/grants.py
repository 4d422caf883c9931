"""Which agent CLI a run may start, with which key and mode; or why it may start none."""

import difflib
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_policy import modes
from cloche_policy.model import Policy
from cloche_runner.shared import hook
from cloche_runner.shared.agent_clis.adapters import ADAPTERS
from cloche_runner.shared.plan import PlanStep
from cloche_sandbox.agents.keys import choose_key
from cloche_sandbox.core.cache import cached_folder
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.environment import find_program
from cloche_sandbox.guest import portable_python
from cloche_sandbox.guest.agent_cli import choose_cli

HOOK = shlex.join(portable_python.command("shared.hook"))


class AgentGrant(NamedTuple):
    cli: str = ""
    refusal: str = ""  # why agent steps will fail
    key_variable: str = ""
    key: str = ""
    url: str = ""
    model: str = ""
    mode: modes.Mode | None = None
    step_modes: Mapping[str, modes.Mode] = {}
    warnings: tuple[str, ...] = ()


def grant(steps: Iterable[PlanStep], policy: Policy, caller: Caller) -> AgentGrant:
    """What the policy grants these steps.

    Raises ClocheError for a mode that cannot be read, so that no agent runs without it.
    """
    environ = caller.environ
    mode = modes.load(policy.agents.mode, environ, caller.cwd) if policy.agents.mode else None
    if not policy.agents.cli:
        return AgentGrant(
            refusal="no agent CLI is granted. To grant one: --agent claude, --agent codex or --agent copilot"
        )
    cli = choose_cli(policy.agents.cli, environ)
    adapter, known = ADAPTERS[cli], modes.files(environ)
    named = {step.get("mode") for step in steps}
    step_modes = {name: modes.read(path) for name, path in known.items() if name in named}
    url = policy.agents.base_url or environ.get(adapter.URL_VARIABLE) or adapter.URL
    variable, key, refusal = choose_key(cli, url, environ)
    if not re.match("(?i)https?://", url):
        refusal = f"${adapter.URL_VARIABLE} must begin with https:// or http://"
    model = environ.get(adapter.MODEL_VARIABLE) or (
        environ.get("AMPLIHACK_DEFAULT_MODEL", "") if cli == "claude" else ""
    )
    warnings = [doubt for each in (mode, *step_modes.values()) if each for doubt in each.doubts()]
    for name in sorted(filter(None, named - known.keys())):
        if close := difflib.get_close_matches(name[:80], list(known), 1, 0.8):
            warnings.append(
                f"a step's mode '{name[:80]}' names no mode, so it limits nothing; did you mean '{close[0]}'?"
            )
    return AgentGrant(cli, refusal, variable, key, url, model, mode, step_modes, tuple(warnings))


def on_host(granted: AgentGrant, environ: Mapping[str, str]) -> AgentGrant:
    """The `host` image has the CLI only if this machine does."""
    if granted.refusal or find_program(granted.cli, environ):
        return granted
    return granted._replace(refusal=f"{granted.cli} is not on your PATH. Install it, or use --image standard")


def managed_files(granted: AgentGrant, cache: Path) -> dict[str, str]:
    """The CLI's administrator settings, which install the hook. No step can change them."""
    asks = any(mode and mode.tools.get("confirm") for mode in (granted.mode, *granted.step_modes.values()))
    seconds = hook.SECONDS_TO_CONFIRM if asks else hook.SECONDS
    path, text = ADAPTERS[granted.cli].managed_config(hook.guarded(HOOK, seconds), seconds + 30)
    _, etc, top, below = path.split("/", 3)

    def write(folder: Path) -> None:
        os.makedirs((folder / below).parent, exist_ok=True)
        (folder / below).write_text(text)

    return {f"/{etc}/{top}": str(cached_folder(cache, "agent", (path, text), write))}
