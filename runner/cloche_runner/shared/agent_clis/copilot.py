"""Copilot CLI, in its own-provider mode."""

from __future__ import annotations

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche_runner.shared.agent_clis.call import Answer, Call

KEY_VARIABLES = ("COPILOT_PROVIDER_API_KEY", "COPILOT_GITHUB_TOKEN")
MODEL_VARIABLE, URL_VARIABLE = "COPILOT_MODEL", "COPILOT_PROVIDER_BASE_URL"
URL, PATHS = "https://api.githubcopilot.com", ("/chat/completions", "/responses")
DEFAULT_MODEL = "gpt-5.4"  # in this mode it has none of its own
QUIET = {"COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}


def managed_config(command: str, seconds: int) -> tuple[str, str]:
    hooks = {"PreToolUse": [{"type": "command", "timeoutSec": seconds, "bash": command}]}
    return "/etc/github-copilot/policy.d/cloche.json", json.dumps({"version": 1, "hooks": hooks})


def launch(call: Call) -> tuple[list[str], dict[str, str], str]:
    """Arguments, variables and standard input."""
    arguments = ["--output-format", "json", "--disable-builtin-mcps", "--no-ask-user", "--allow-all-paths"]
    arguments += [] if call.has_mode else ["--allow-all-tools"]
    variables = {
        URL_VARIABLE: f"{call.url}/v1",
        KEY_VARIABLES[0]: call.token,
        MODEL_VARIABLE: call.model or DEFAULT_MODEL,
    }
    return arguments, {**QUIET, **variables}, call.joined()


def read(event: dict[str, Any], answer: Answer) -> None:
    if event.get("type") == "assistant.message":
        answer.count(output_tokens=event["data"].get("outputTokens"))
        if "agentId" not in event:
            answer.text = str(event["data"].get("content") or "")
    elif event.get("type") == "session.error":
        answer.error = str(event["data"]["message"])
