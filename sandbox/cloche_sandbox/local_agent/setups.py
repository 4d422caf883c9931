"""How each CLI takes a hook, an MCP server and tool limits without root, and with the user's own login."""

import json
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cloche_policy import folders
from cloche_policy.modes import MCP_SERVER, RECIPE_TOOLS, Mode
from cloche_runner.shared.agent_clis import claude, codex, copilot
from cloche_runner.shared.errors import ClocheError

CALL_SECONDS = 7 * 86_400  # the policy's own deadline ends a run
CLAUDE_TOOLS = "Bash Read Write Edit NotebookEdit Glob Grep WebFetch WebSearch Agent Skill"
COPILOT_TOOLS = (
    "bash read_bash write_bash stop_bash list_bash view create edit apply_patch grep rg glob web_fetch web_search "
    "task read_agent list_agents skill"
)
# Codex's features, each with a tool that it brings.
CODEX_FEATURES = {
    "shell_tool": "Bash",
    "view_image": "view_image",
    "multi_agent": "spawn_agent",
    "goals": "get_goal",
    "sleep_tool": "sleep",
}
# No hook is known to see these, or they run the user's shell unasked.
CODEX_ALWAYS_OFF = ("apps", "browser_use", "computer_use", "image_generation", "tool_suggest", "shell_snapshot")


class Setup(NamedTuple):
    mode: Mode
    directory: Path
    private: Path  # removed when the agent ends
    environ: Mapping[str, str]
    base_url: str | None
    interactive: bool
    hook: str  # shell text that prints the decision
    hook_seconds: int
    server: list[str]

    def offered(self, tools: Iterable[str]) -> list[str]:
        """Of the tools given and those that the mode names, the ones that it may let through."""
        named = (name for names in self.mode.tools.values() for name in sorted(names))
        return [tool for tool in dict.fromkeys((*tools, *named)) if self.allows(tool)]

    def allows(self, tool: str) -> bool:
        return self.mode.action(tool) != "block"

    def write(self, name: str, text: str) -> str:
        (path := self.private / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return str(path)

    def hook_command(self, script: str) -> str:
        """A CLI may hand this to the user's own shell, which need not understand the script."""
        return shlex.join(["/bin/sh", self.write("hook.sh", script)])

    def users_folder(self, variable: str, default: str) -> Path:
        named = self.environ.get(variable, "")
        return Path(named) if named.startswith("/") else folders.home(self.environ) / default

    def mcp_config(self, **more: Any) -> str:
        entry = {"command": self.server[0], "args": self.server[1:], **more}
        return json.dumps({"mcpServers": {MCP_SERVER: entry}})

    def api_url(self) -> str:
        """For the CLIs that want the version in it. As in the gateway, a URL with a path is taken to have it."""
        url = (self.base_url or "").rstrip("/")
        return url if url.count("/") > 2 else f"{url}/v1"


class Launch(NamedTuple):
    arguments: list[str]
    environ: dict[str, str]
    directory: Path


def _users_settings(path: Path, keys: str) -> dict[str, Any]:
    """Only the keys that choose a model or log in: the rest could add tools or switch hooks off."""
    try:
        text = path.read_text()
        data = tomllib.loads(text) if path.suffix == ".toml" else json.loads(re.sub(r"(?m)^\s*//.*", "", text) or "{}")
        return {key: value for key, value in data.items() if re.fullmatch(keys, key)}
    except FileNotFoundError:
        return {}
    except (ValueError, AttributeError) as error:
        raise ClocheError(f"Cannot read {path}: {error}") from None


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _for_claude(setup: Setup) -> Launch:
    path = setup.users_folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
    settings = _users_settings(path, "model|env|apiKeyHelper|awsAuthRefresh|awsCredentialExport")
    if not isinstance(variables := settings.pop("env", {}), dict):
        raise ClocheError(f"Cannot read {path}: env must be an object")
    environ = {**setup.environ, **{name: str(value) for name, value in variables.items()}, **claude.QUIET}
    environ["MCP_TOOL_TIMEOUT"] = str(CALL_SECONDS * 1000)
    for name in ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"):  # each switches hooks off
        environ.pop(name, None)
    if setup.base_url:
        environ[claude.URL_VARIABLE] = setup.base_url.rstrip("/").removesuffix("/v1")
    settings |= claude.hook_settings(setup.hook_command(setup.hook), setup.hook_seconds)
    arguments = [] if setup.interactive else ["-p", "--output-format", "stream-json", "--verbose"]
    arguments += [*claude.IGNORE_WORKSPACE, "--settings", setup.write("settings.json", json.dumps(settings))]
    # With dontAsk only the hook's `allow` lets a tool act.
    arguments += ["--permission-mode", "dontAsk", "--mcp-config", setup.mcp_config()]
    arguments += ["--append-system-prompt-file", setup.write("guidance.md", setup.mode.guidance)]
    if setup.mode.allows_unlisted:
        arguments.append(f"--disallowedTools={','.join(t for t in CLAUDE_TOOLS.split() if not setup.allows(t))}")
    else:
        arguments.append(f"--tools={','.join(setup.offered(CLAUDE_TOOLS.split()))}")
    return Launch(arguments, environ, setup.directory)


def _for_codex(setup: Setup) -> Launch:
    """A private CODEX_HOME trusts no project, so no workspace's config or hooks are loaded."""
    users = setup.users_folder("CODEX_HOME", ".codex")
    config = _users_settings(users / "config.toml", "model|model_reasoning_effort|model_providers?|openai_base_url")
    # Codex runs a tool unless it can parse the answer, and a login shell may print before it. Exit 2 always refuses.
    script = f'answer=$({setup.hook})\ncase $answer in *\'"allow"\'*) exit 0;; esac\necho "refused $answer" >&2; exit 2'
    hook = {"type": "command", "timeout": setup.hook_seconds, "command": setup.hook_command(script)}
    server = {"command": setup.server[0], "args": setup.server[1:], "required": True, "startup_timeout_sec": 60}
    server |= {"default_tools_approval_mode": "approve", "tool_timeout_sec": CALL_SECONDS}
    features = {name: False for name, tool in CODEX_FEATURES.items() if not setup.allows(tool)}
    config |= {
        "developer_instructions": setup.mode.guidance,
        "approval_policy": "never",
        "sandbox_mode": "workspace-write" if setup.allows("apply_patch") else "read-only",
        "projects": {str(path): {"trust_level": "untrusted"} for path in (setup.directory, *setup.directory.parents)},
        "features": {**features, **dict.fromkeys(CODEX_ALWAYS_OFF, False), "hooks": True},
        "agents": {"enabled": setup.allows("spawn_agent")},
        "hooks": {"PreToolUse": [{"matcher": ".*", "hooks": [hook]}]},
        "mcp_servers": {MCP_SERVER: server},
    }
    if model := setup.environ.get(codex.MODEL_VARIABLE):
        config["model"] = model
    home = Path(setup.write("codex/config.toml", "".join(f"{k}={_toml(v)}\n" for k, v in config.items()))).parent
    arguments = ["--no-daemon"] if setup.interactive else ["exec", "--json", "--skip-git-repo-check"]
    arguments += [*codex.QUIET, "--dangerously-bypass-hook-trust"]  # the only hook that it loads is ours
    key = next((name for name in codex.KEY_VARIABLES if setup.environ.get(name)), None)
    if logged_in := (users / "auth.json").is_file():
        (home / "auth.json").symlink_to(users / "auth.json")  # a refreshed token must reach the user's own file
    if setup.base_url:
        arguments += codex.provider(setup.api_url(), key or codex.KEY_VARIABLES[0])
    elif key and not logged_in and "model_provider" not in config:
        arguments += codex.provider(setup.environ.get(codex.URL_VARIABLE) or codex.URL, key)
    arguments += [] if setup.interactive else ["-"]
    return Launch(arguments, {**setup.environ, "CODEX_HOME": str(home)}, setup.directory)


def _for_copilot(setup: Setup) -> Launch:
    """It starts in an empty folder: no flag keeps a workspace's settings from switching a user's hooks off."""
    users, start = setup.users_folder("COPILOT_HOME", ".copilot"), setup.private / "start"
    start.mkdir()
    login = _users_settings(users / "config.json", "(?i)model|(last_?)?logged_?in_?users?|copilot_?tokens")
    setup.write("copilot/config.json", json.dumps({**login, "trustedFolders": [str(start)]}))
    setup.write("copilot/settings.json", json.dumps(_users_settings(users / "settings.json", "model")))
    _, hooks = copilot.managed_config(setup.hook_command(setup.hook) + " || exit 1", setup.hook_seconds)
    setup.write("copilot/hooks/cloche.json", hooks)
    setup.write("start/AGENTS.md", f"The project is in {setup.directory}.\n\n{setup.mode.guidance}\n")
    environ = {**setup.environ, "COPILOT_HOME": str(setup.private / "copilot"), "COPILOT_AUTO_UPDATE": "false"}
    environ["GIT_CEILING_DIRECTORIES"] = str(setup.private)
    environ.pop("COPILOT_ALLOW_ALL", None)
    if setup.base_url:
        environ |= {**copilot.QUIET, copilot.URL_VARIABLE: setup.api_url()}
        environ.setdefault(copilot.MODEL_VARIABLE, copilot.DEFAULT_MODEL)
    arguments = [] if setup.interactive else ["--output-format", "json", "--no-ask-user"]
    config = setup.mcp_config(type="local", tools=["*"], timeout=CALL_SECONDS * 1000)
    arguments += ["--disable-builtin-mcps", "--additional-mcp-config", config]
    tools = [*COPILOT_TOOLS.split(), *(f"{MCP_SERVER}-{tool}" for tool in RECIPE_TOOLS)]
    if not setup.mode.allows_unlisted:
        # An empty list would offer every tool.
        arguments.append(f"--available-tools={','.join(setup.offered(tools)) or 'none'}")
    elif blocked := [tool for tool in tools if not setup.allows(tool)]:
        arguments.append(f"--excluded-tools={','.join(blocked)}")
    return Launch(arguments, environ, start)


LAUNCHES: dict[str, Callable[[Setup], Launch]] = {"claude": _for_claude, "codex": _for_codex, "copilot": _for_copilot}
