"""Sets up the user's own Claude Code."""

import json
from collections.abc import Mapping

from cloche_runner.shared.agent_clis import claude as adapter
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.local_agent.clis.base import CALL_SECONDS, Launch, Setup, users_settings

_TOOLS = ("Bash", "Read", "Write", "Edit", "NotebookEdit", "Glob", "Grep", "WebFetch", "WebSearch", "Agent", "Skill")
_LOGIN_SETTINGS = "model|env|apiKeyHelper|awsAuthRefresh|awsCredentialExport"
_VARIABLES_THAT_STOP_HOOKS = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")


def prepare(setup: Setup) -> Launch:
    """Writes the only settings that the CLI will load, and returns how to start it."""
    users_file = setup.users_folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
    settings = users_settings(users_file, _LOGIN_SETTINGS)
    users_variables = settings.pop("env", {})
    if not isinstance(users_variables, dict):
        raise ClocheError(f"Cannot read {users_file}: env must be an object")
    settings |= adapter.hook_settings(setup.hook_command(setup.hook), setup.hook_seconds)

    arguments = []
    if not setup.interactive:
        arguments += ["-p", "--output-format", "stream-json", "--verbose"]
    arguments += adapter.IGNORE_WORKSPACE
    arguments += ["--settings", setup.write("settings.json", json.dumps(settings))]
    arguments += ["--permission-mode", "dontAsk"]  # only the hook's `allow` then lets a tool act
    arguments += ["--mcp-config", setup.mcp_config()]
    arguments += ["--append-system-prompt-file", setup.write("guidance.md", setup.mode.guidance)]
    if setup.mode.allows_unlisted:
        arguments.append(f"--disallowedTools={','.join(setup.blocked(_TOOLS))}")
    else:
        arguments.append(f"--tools={','.join(setup.offered(_TOOLS))}")
    return Launch(arguments, _environ(setup, users_variables), setup.directory)


def _environ(setup: Setup, users_variables: Mapping[str, object]) -> dict[str, str]:
    environ = dict(setup.environ)
    environ |= {name: str(value) for name, value in users_variables.items()}
    environ |= adapter.QUIET
    environ["MCP_TOOL_TIMEOUT"] = str(CALL_SECONDS * 1000)
    for name in _VARIABLES_THAT_STOP_HOOKS:
        environ.pop(name, None)
    if setup.base_url:
        environ[adapter.URL_VARIABLE] = setup.base_url.rstrip("/").removesuffix("/v1")
    return environ
