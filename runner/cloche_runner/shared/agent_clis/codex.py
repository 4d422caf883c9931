"""Codex."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche_runner.shared.agent_clis.call import Answer, Call

KEY_VARIABLES = ("OPENAI_API_KEY", "CODEX_API_KEY")
MODEL_VARIABLE, URL_VARIABLE = "CODEX_MODEL", "OPENAI_BASE_URL"
URL, PATHS = "https://api.openai.com/v1", ("/responses", "/responses/compact")
QUIET = (
    *("-c", 'web_search="disabled"', "-c", "analytics.enabled=false", "-c", "check_for_update_on_startup=false"),
    *("--disable", "plugins", "--disable", "unbounded_connection_retries"),
    *("--disable", "unified_exec_tty"),  # one allowed terminal would take any further command, and no hook fires
)


def provider(url: str, key_variable: str) -> list[str]:
    table = f'{{name="cloche",base_url={json.dumps(url)},env_key="{key_variable}",wire_api="responses"}}'
    return ["-c", 'model_provider="cloche"', "-c", f"model_providers.cloche={table}"]


def managed_config(command: str, seconds: int) -> tuple[str, str]:
    lines = (
        *("allow_managed_hooks_only = true", "[features]", "hooks = true", "[hooks]", 'managed_dir = "/.cloche"'),
        *("[[hooks.PreToolUse]]", 'matcher = ".*"', "[[hooks.PreToolUse.hooks]]", 'type = "command"'),
        *(f"timeout = {seconds}", f"command = {json.dumps(command)}", ""),
    )
    return "/etc/codex/requirements.toml", "\n".join(lines)


def launch(call: Call) -> tuple[list[str], dict[str, str], str]:
    """Arguments, variables and standard input."""
    arguments = [
        "exec",
        "--json",
        "--skip-git-repo-check",
        "--ephemeral",
        "--ignore-user-config",
        "-s",
        "danger-full-access",
    ]
    arguments += [*QUIET, *provider(f"{call.url}/v1", call.key_variable)]
    arguments += [f"--model={call.model}"] if call.model else []
    return [*arguments, "-"], {call.key_variable: call.token}, call.joined()


def read(event: dict[str, Any], answer: Answer) -> None:
    if event.get("type") == "item.completed" and event["item"].get("type") == "agent_message":
        answer.text = str(event["item"]["text"])
    elif event.get("type") == "turn.completed":
        answer.count(input_tokens=event["usage"].get("input_tokens"), output_tokens=event["usage"].get("output_tokens"))
    elif event.get("type") == "turn.failed":
        answer.error = str(event["error"]["message"])
