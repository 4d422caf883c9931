"""Sets up the user's own Codex."""

from pathlib import Path

import tomli_w

from cloche_policy.tool_names import MCP_SERVER
from cloche_runner.shared.agent_clis import codex as adapter
from cloche_sandbox.local_agent.clis.base import CALL_SECONDS, Launch, Setup, users_settings

_LOGIN_SETTINGS = "model|model_reasoning_effort|model_providers?|openai_base_url"
_TOOL_OF_FEATURE = {
    "shell_tool": "Bash",
    "view_image": "view_image",
    "multi_agent": "spawn_agent",
    "goals": "get_goal",
    "sleep_tool": "sleep",
}
# No hook is known to see these, or they run the user's shell unasked.
_FEATURES_ALWAYS_OFF = ("apps", "browser_use", "computer_use", "image_generation", "tool_suggest", "shell_snapshot")


def prepare(setup: Setup) -> Launch:
    """Writes a private CODEX_HOME, and returns how to start the CLI with it.

    That home trusts no project, so no workspace's config or hooks are loaded.
    """
    users_home = setup.users_folder("CODEX_HOME", ".codex")
    config = users_settings(users_home / "config.toml", _LOGIN_SETTINGS) | _mode_config(setup)
    if model := setup.environ.get(adapter.MODEL_VARIABLE):
        config["model"] = model
    home = Path(setup.write("codex/config.toml", tomli_w.dumps(config))).parent
    users_login = users_home / "auth.json"
    is_logged_in = users_login.is_file()
    if is_logged_in:
        (home / "auth.json").symlink_to(users_login)  # a refreshed token must reach the user's own file

    arguments = ["--no-daemon"] if setup.interactive else ["exec", "--json", "--skip-git-repo-check"]
    arguments += adapter.QUIET
    arguments.append("--dangerously-bypass-hook-trust")  # the only hook that it loads is ours
    arguments += _provider_arguments(setup, has_own_provider=is_logged_in or "model_provider" in config)
    if not setup.interactive:
        arguments.append("-")  # the prompt comes on standard input
    return Launch(arguments, {**setup.environ, "CODEX_HOME": str(home)}, setup.directory)


def _mode_config(setup: Setup) -> dict[str, object]:
    """Returns the settings that hold Codex to the mode, and attach the recipe server."""
    hook = {"type": "command", "timeout": setup.hook_seconds, "command": setup.hook_command(_hook_script(setup))}
    server = {
        "command": setup.mcp_server.path,
        "args": setup.mcp_server.arguments,
        "required": True,
        "startup_timeout_sec": 60,
        "default_tools_approval_mode": "approve",
        "tool_timeout_sec": CALL_SECONDS,
    }
    features_off = [feature for feature, tool in _TOOL_OF_FEATURE.items() if not setup.allows(tool)]
    features_off += _FEATURES_ALWAYS_OFF
    return {
        "developer_instructions": setup.mode.guidance,
        "approval_policy": "never",
        "sandbox_mode": "workspace-write" if setup.allows("apply_patch") else "read-only",
        "projects": {str(path): {"trust_level": "untrusted"} for path in (setup.directory, *setup.directory.parents)},
        "features": {**dict.fromkeys(features_off, False), "hooks": True},
        "agents": {"enabled": setup.allows("spawn_agent")},
        "hooks": {"PreToolUse": [{"matcher": ".*", "hooks": [hook]}]},
        "mcp_servers": {MCP_SERVER: server},
    }


def _hook_script(setup: Setup) -> str:
    """Returns a hook that refuses by exiting with 2, which Codex always obeys.

    Codex runs a tool if it cannot parse a printed answer, and a login shell may print before that.
    """
    lines = [
        f"answer=$({setup.hook})",
        """case $answer in *'"allow"'*) exit 0;; esac""",
        'echo "refused $answer" >&2; exit 2',
    ]
    return "\n".join(lines)


def _provider_arguments(setup: Setup, *, has_own_provider: bool) -> list[str]:
    """Points Codex at the policy's URL, or else at a key in the environment if the user has set up nothing else."""
    key_variable = next((name for name in adapter.KEY_VARIABLES if setup.environ.get(name)), None)
    if setup.base_url:
        return adapter.provider(setup.versioned_url(), key_variable or adapter.KEY_VARIABLES[0])
    if key_variable and not has_own_provider:
        return adapter.provider(setup.environ.get(adapter.URL_VARIABLE) or adapter.URL, key_variable)
    return []
