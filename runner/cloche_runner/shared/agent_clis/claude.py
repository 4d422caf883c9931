"""Claude Code."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche_runner.shared.agent_clis.call import Answer, Call

# In the CLI's own order: other providers' guides set the first, beside a key for Anthropic in the second.
KEY_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
MODEL_VARIABLE, URL_VARIABLE = "ANTHROPIC_MODEL", "ANTHROPIC_BASE_URL"
URL, PATHS = "https://api.anthropic.com", ("/messages", "/messages/count_tokens")
# A workspace's settings could run a command or redirect the API, and its .mcp.json would start a server.
IGNORE_WORKSPACE = ("--setting-sources", "", "--strict-mcp-config")
QUIET = {
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # @path in a prompt reads the file, and no hook fires
    "ENABLE_TOOL_SEARCH": "false",
}
MAX_ARGUMENT = 30_000


def hook_settings(command: str, seconds: int) -> dict[str, Any]:
    hook = {"type": "command", "timeout": seconds, "onFailure": "block", "command": command}
    return {"hooks": {"PreToolUse": [{"matcher": "*", "hooks": [hook]}]}}


def managed_config(command: str, seconds: int) -> tuple[str, str]:
    settings = {"allowManagedHooksOnly": True, **hook_settings(command, seconds)}
    return "/etc/claude-code/managed-settings.json", json.dumps(settings)


def launch(call: Call) -> tuple[list[str], dict[str, str], str]:
    """Arguments, variables and standard input."""
    arguments = ["-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence", *IGNORE_WORKSPACE]
    # Under a mode, dontAsk is a second barrier: only the hook's `allow` lets a tool run.
    arguments += ["--permission-mode", "dontAsk" if call.has_mode else "bypassPermissions"]
    arguments += ["--tools="] if call.no_tools else ["--allowedTools=Glob,Grep", "--disallowedTools=WebSearch"]
    arguments += [f"--model={call.model}"] if call.model else []
    prompt = call.joined()
    if len(call.system) < MAX_ARGUMENT and "\0" not in call.system:
        arguments.append(f"--append-system-prompt={call.system}")
        prompt = call.prompt
    variables = {**QUIET, URL_VARIABLE: call.url, call.key_variable: call.token, "IS_SANDBOX": "1"}
    return arguments, variables, as_task(prompt)


def as_task(prompt: str) -> str:
    """A prompt that begins with a slash would be taken for a command, which neither the model nor a hook sees."""
    return f"Task:\n{prompt}" if prompt.lstrip().startswith("/") else prompt


def read(event: dict[str, Any], answer: Answer) -> None:
    if event.get("type") == "result":
        answer.text = str(event.get("result") or "")
        answer.error = (answer.text or str(event.get("subtype"))) if event.get("is_error") else ""
        usage, answer.usage = event.get("usage") or {}, {}
        answer.count(output_tokens=usage.get("output_tokens"), cost_usd=event.get("total_cost_usd"))
        for name in ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"):
            answer.count(input_tokens=usage.get(name))
