"""Sets up the user's own Copilot CLI."""

import json
from pathlib import Path

from cloche_policy.tool_names import MCP_SERVER, RECIPE_TOOLS
from cloche_runner.shared.agent_clis import copilot as adapter
from cloche_sandbox.local_agent.clis.base import CALL_SECONDS, Launch, Setup, users_settings

_TOOLS = (
    *("bash", "read_bash", "write_bash", "stop_bash", "list_bash"),
    *("view", "create", "edit", "apply_patch", "grep", "rg", "glob"),
    *("web_fetch", "web_search", "task", "read_agent", "list_agents", "skill"),
    *(f"{MCP_SERVER}-{tool}" for tool in RECIPE_TOOLS),
)
# The model, who is logged in, and their tokens, whether the keys are in snake case or in camel case.
_LOGIN_SETTINGS = "(?i)model|(last_?)?logged_?in_?users?|copilot_?tokens"


def prepare(setup: Setup) -> Launch:
    """Writes a private COPILOT_HOME, and returns how to start the CLI with it.

    It starts in an empty folder, since no flag keeps a workspace's settings from switching a user's hooks off.
    """
    start_folder = setup.private / "start"
    start_folder.mkdir()
    _write_home(setup, start_folder)
    setup.write("start/AGENTS.md", f"The project is in {setup.directory}.\n\n{setup.mode.guidance}\n")

    arguments = []
    if not setup.interactive:
        arguments += ["--output-format", "json", "--no-ask-user"]
    arguments.append("--disable-builtin-mcps")
    arguments += ["--additional-mcp-config", setup.mcp_config(type="local", tools=["*"], timeout=CALL_SECONDS * 1000)]
    if not setup.mode.allows_unlisted:
        offered = setup.offered(_TOOLS) or ["none"]  # an empty list would offer every tool
        arguments.append(f"--available-tools={','.join(offered)}")
    elif blocked := setup.blocked(_TOOLS):
        arguments.append(f"--excluded-tools={','.join(blocked)}")
    return Launch(arguments, _environ(setup), start_folder)


def _write_home(setup: Setup, start_folder: Path) -> None:
    users_home = setup.users_folder("COPILOT_HOME", ".copilot")
    login = users_settings(users_home / "config.json", _LOGIN_SETTINGS)
    setup.write("copilot/config.json", json.dumps({**login, "trustedFolders": [str(start_folder)]}))
    setup.write("copilot/settings.json", json.dumps(users_settings(users_home / "settings.json", "model")))
    _, hooks = adapter.managed_config(setup.hook_command(setup.hook) + " || exit 1", setup.hook_seconds)
    setup.write("copilot/hooks/cloche.json", hooks)


def _environ(setup: Setup) -> dict[str, str]:
    environ = dict(setup.environ)
    environ["COPILOT_HOME"] = str(setup.private / "copilot")
    environ["COPILOT_AUTO_UPDATE"] = "false"
    environ["GIT_CEILING_DIRECTORIES"] = str(setup.private)  # so that it finds no repository above its empty folder
    environ.pop("COPILOT_ALLOW_ALL", None)
    if setup.base_url:
        environ |= adapter.QUIET
        environ[adapter.URL_VARIABLE] = setup.versioned_url()
        environ.setdefault(adapter.MODEL_VARIABLE, adapter.DEFAULT_MODEL)
    return environ
