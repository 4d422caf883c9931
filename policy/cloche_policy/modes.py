"""Modes, in Amplifier's file format: which tools an agent may use. They come from the operator alone."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cloche_policy import folders
from cloche_recipe import yaml_text
from cloche_runner.shared.errors import ClocheError

Action = Literal["safe", "block", "confirm", "warn"]

BUILT_IN = Path(__file__).with_name("built_in_modes")
CASCADE: tuple[Action, ...] = ("safe", "block", "confirm", "warn")  # the first list that has a tool decides
MCP_SERVER = "recipes"
RECIPE_TOOLS = ("recipe_execute", "recipe_resume", "recipe_list", "recipe_validate")
ALWAYS_SAFE = ("mode", "todo")
# Amplifier's name for a tool, and what Claude Code, Codex and Copilot call it.
_NATIVE = {
    "bash": "Bash bash exec_command write_stdin read_bash write_bash stop_bash list_bash Monitor",
    "read_file": "Read view view_image",
    "write_file": "Write create",
    "edit_file": "Edit edit NotebookEdit",
    "glob": "Glob",
    "grep": "Grep rg",
    "web_fetch": "WebFetch",
    "web_search": "WebSearch",
    "load_skill": "Skill skill",
    "delegate": "Agent Task task spawn_agent collaborationspawn_agent read_agent list_agents ListAgents",
    "todo": "TodoWrite TaskCreate TaskUpdate TaskList TaskGet update_plan update_todo",
    "recipes": " ".join(f"mcp__{MCP_SERVER}__{tool} {MCP_SERVER}-{tool}" for tool in RECIPE_TOOLS),
}
_NAMES: dict[str, tuple[str, ...]] = {
    native: (name,) for name, natives in _NATIVE.items() for native in natives.split()
}
_NAMES["apply_patch"] = ("write_file", "edit_file")  # it does both, so it needs both
_KNOWN = (*_NATIVE, *_NAMES, *ALWAYS_SAFE, "LSP", "python_check")
_KEYS = ("name", "description", "shortcut", "tools", "default_action", "allowed_transitions", "allow_clear")


class Mode(NamedTuple):
    name: str
    description: str
    tools: Mapping[Action, frozenset[str]]
    allows_unlisted: bool
    guidance: str  # for the model

    def action(self, tool: str) -> Action:
        """A list may name a tool as Amplifier does or as the CLI does."""
        actions = [self._action({tool, name}) for name in _NAMES.get(tool, (tool,))]
        return next((action for action in CASCADE[1:] if action in actions), "safe")

    def doubts(self) -> list[str]:
        """Where unlisted tools are allowed, a misspelt name lets the real tool through."""
        named = (
            {name for action in CASCADE[1:] for name in self.tools.get(action, ())} if self.allows_unlisted else set()
        )
        return [
            f"the mode {self.name} limits '{name}', which is not a tool that Cloche knows"
            for name in sorted(named.difference(_KNOWN))
        ]

    def _action(self, names: set[str]) -> Action:
        if not names.isdisjoint(ALWAYS_SAFE):
            return "safe"
        listed = (action for action in CASCADE if not names.isdisjoint(self.tools.get(action, ())))
        return next(listed, "safe" if self.allows_unlisted else "block")


class Ruling(NamedTuple):
    action: Action  # safe, block, confirm, or warn for the one refusal
    mode: str = ""
    reason: str = ""


def rule_on(tool: str, modes: Iterable[Mode], warned: set[tuple[str, str]]) -> Ruling:
    """Every mode must agree, so a second one can only narrow the first. A warning is added to `warned`."""
    actions = [(mode.action(tool), mode.name) for mode in modes]
    if blocking := [name for action, name in actions if action == "block"]:
        return Ruling("block", blocking[0], f"The mode {blocking[0]} blocks the tool {tool}.")
    if warning := [name for action, name in actions if action == "warn" and (name, tool) not in warned]:
        warned.update((name, tool) for name in warning)
        return Ruling("warn", warning[0], f"The mode {warning[0]} warns against {tool}. Call it again if you must.")
    if asking := [name for action, name in actions if action == "confirm"]:
        return Ruling("confirm", asking[0], f"The mode {asking[0]} needs consent for {tool}, and it was not given.")
    return Ruling("safe")


def parse(data: bytes, source: str) -> Mode:
    data = re.sub(rb"\r\n?", b"\n", data)
    if not (match := re.match(rb"(?s)(?:\xef\xbb\xbf)?\s*?(---[ \t]*\n.*?\n)---[ \t]*(?:\n|\Z)", data)):
        raise ClocheError(
            f"{source}: a mode begins with YAML front matter between two lines of ---, not in a code fence"
        )
    front = yaml_text.parse_as_text(match[1], source)
    fields: Any = front.get("mode") if isinstance(front, dict) else None
    if not isinstance(fields, dict):
        raise ClocheError(f"{source}: the front matter needs a mapping under `mode:`")
    tools = fields.get("tools") or {}
    # A misspelt key could let through a tool that was meant to be blocked.
    unknown = (
        [*(key for key in fields if key not in _KEYS), *(key for key in tools if key not in CASCADE)]
        if isinstance(tools, dict)
        else ["tools"]
    )
    if unknown:
        raise ClocheError(f"{source}: cannot read '{unknown[0]}'; `tools` holds the lists {', '.join(CASCADE)}")
    for action, names in tools.items():
        if not (names is None or (isinstance(names, list) and all(isinstance(name, str) for name in names))):
            raise ClocheError(f"{source}: tools.{action} must be a list of names")
    return Mode(
        str(fields.get("name") or Path(source).stem),
        str(fields.get("description") or ""),
        {action: frozenset(map(_tool_name, names or ())) for action, names in tools.items()},
        str(fields.get("default_action")).strip().lower() == "allow",
        data[match.end() :].decode(errors="replace").strip(),
    )


def _tool_name(written: str) -> str:
    """A known tool's name, whatever its letter case."""
    if written in _KNOWN:
        return written
    return next((name for name in _KNOWN if name.lower() == written.strip().lower()), written)


def files(environ: Mapping[str, str]) -> dict[str, Path]:
    """By name. The working directory is never searched."""
    places = (BUILT_IN, folders.home(environ) / ".amplifier/modes", folders.config_folder(environ) / "modes")
    return {path.stem: path for place in places for path in sorted(place.glob("*.md"))}


def read(path: Path) -> Mode:
    try:
        return parse(yaml_text.read(path), str(path))
    except OSError as error:
        raise ClocheError(f"Cannot read the mode {path}: {error.strerror}") from None


def is_path(choice: str) -> bool:
    return "/" in choice or choice.endswith(".md")


def load(choice: str, environ: Mapping[str, str], cwd: Path) -> Mode:
    """The operator's choice: a name, or a file."""
    if is_path(choice):
        return read(Path(os.path.abspath(cwd / choice)))
    known = files(environ)
    if not (path := known.get(choice) or known.get(choice.lower())):
        raise ClocheError(f"No mode is named '{choice}'; there are {', '.join(sorted(known))}.")
    return read(path)
