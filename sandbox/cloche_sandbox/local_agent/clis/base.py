"""Defines what each CLI's module is given, and what it returns."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_policy import folders
from cloche_policy.modes import Mode
from cloche_policy.tool_names import MCP_SERVER
from cloche_runner.shared.errors import ClocheError

CALL_SECONDS = 7 * 86_400  # for a call of a recipe tool; the policy's own deadline ends a run
_COMMENT_LINE = r"(?m)^\s*//.*"  # which a CLI may keep in its JSON


class Program(NamedTuple):
    """Names a program that the agent is to start."""

    path: str
    arguments: list[str]


class Launch(NamedTuple):
    """Says how to start the CLI."""

    arguments: list[str]
    environ: dict[str, str]
    directory: Path


class Setup(NamedTuple):
    """Holds what the agent is to be started with, whichever CLI it is."""

    mode: Mode
    directory: Path
    private: Path  # a folder that is removed when the agent ends
    environ: Mapping[str, str]
    base_url: str | None
    interactive: bool
    hook: str  # shell text that prints the decision
    hook_seconds: int
    mcp_server: Program

    def allows(self, tool: str) -> bool:
        """Returns whether the mode may let the tool through."""
        return self.mode.action(tool) != "block"

    def offered(self, tools: Iterable[str]) -> list[str]:
        """Returns those that the mode may let through, of the tools given and the ones that it names itself."""
        candidates = list(tools)
        for names in self.mode.tools.values():
            candidates += sorted(names)
        return [tool for tool in dict.fromkeys(candidates) if self.allows(tool)]

    def blocked(self, tools: Iterable[str]) -> list[str]:
        """Returns those of the tools that the mode never lets through."""
        return [tool for tool in tools if not self.allows(tool)]

    def write(self, name: str, text: str) -> str:
        """Writes a file in the private folder, and returns its path."""
        path = self.private / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return str(path)

    def hook_command(self, script: str) -> str:
        """Returns a command that runs the script in /bin/sh. The user's own shell need not understand the script."""
        return shlex.join(["/bin/sh", self.write("hook.sh", script)])

    def users_folder(self, variable: str, default: str) -> Path:
        """Returns the folder of the user's own settings: the one that `variable` names, or `default` in their home."""
        named = self.environ.get(variable, "")
        if named.startswith("/"):
            return Path(named)
        return folders.home(self.environ) / default

    def mcp_config(self, **more: object) -> str:
        """Returns the JSON that attaches the recipe server, with the CLI's own fields added."""
        entry = {"command": self.mcp_server.path, "args": self.mcp_server.arguments, **more}
        return json.dumps({"mcpServers": {MCP_SERVER: entry}})

    def versioned_url(self) -> str:
        """Returns the base URL with the API's version. As in the gateway, a URL with a path is taken to have it."""
        url = (self.base_url or "").rstrip("/")
        has_path = url.count("/") > 2
        return url if has_path else f"{url}/v1"


def users_settings(path: Path, wanted_keys: str) -> dict[str, object]:
    """Returns the settings in a TOML or JSON file whose keys match the pattern `wanted_keys`.

    Only keys that choose a model or log in should be wanted: the rest could add tools or switch hooks off.
    """
    try:
        text = path.read_text()
        if path.suffix == ".toml":
            settings = tomllib.loads(text)
        else:
            settings = json.loads(re.sub(_COMMENT_LINE, "", text) or "{}")
        return {key: value for key, value in settings.items() if re.fullmatch(wanted_keys, key)}
    except FileNotFoundError:
        return {}
    except (ValueError, AttributeError) as error:
        raise ClocheError(f"Cannot read {path}: {error}") from None
