"""Reads modes, which say what tools an agent may use, and rules on a tool by them.

They are in Amplifier's file format, and come from the operator alone.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from cloche_policy import folders, tool_names
from cloche_policy.tool_names import ALWAYS_SAFE
from cloche_recipe import yaml_text
from cloche_runner.shared.errors import ClocheError

Action = Literal["safe", "block", "confirm", "warn"]

BUILT_IN = Path(__file__).with_name("built_in_modes")

_LIMITS: tuple[Action, ...] = ("block", "confirm", "warn")  # the strictest first
_CASCADE: tuple[Action, ...] = ("safe", *_LIMITS)  # the first list that has a tool decides
_KEYS = ("name", "description", "shortcut", "tools", "default_action", "allowed_transitions", "allow_clear")
# YAML between two lines of `---`, after any byte order mark and blank lines.
_FRONT_MATTER = rb"(?s)(?:\xef\xbb\xbf)?\s*?(?P<yaml>---[ \t]*\n.*?\n)---[ \t]*(?:\n|\Z)"


class Mode(NamedTuple):
    """Says what happens when an agent calls each tool."""

    name: str
    description: str
    tools: Mapping[Action, frozenset[str]]
    allows_unlisted: bool
    guidance: str  # for the model

    def action(self, tool: str) -> Action:
        """Returns the action for a CLI's tool. A list may name it as Amplifier does or as the CLI does."""
        actions = [self._action_for({tool, name}) for name in tool_names.amplifier_names(tool)]
        for limit in _LIMITS:
            if limit in actions:
                return limit
        return "safe"

    def doubts(self) -> list[str]:
        """Warns of each unknown tool that the mode limits, if a misspelt name would let the real tool through."""
        if not self.allows_unlisted:
            return []
        limited = {name for limit in _LIMITS for name in self.tools.get(limit, ())}
        unknown = sorted(limited.difference(tool_names.KNOWN))
        return [f"the mode {self.name} limits '{name}', which is not a tool that Cloche knows" for name in unknown]

    def _action_for(self, names: set[str]) -> Action:
        """Returns the action for one tool that goes by any of these names."""
        if names.intersection(ALWAYS_SAFE):
            return "safe"
        for action in _CASCADE:
            if names.intersection(self.tools.get(action, ())):
                return action
        return "safe" if self.allows_unlisted else "block"


class Ruling(NamedTuple):
    """Says what becomes of one call of a tool, and which mode decided."""

    action: Action  # `warn` refuses this one call
    mode: str = ""
    reason: str = ""


def rule_on(tool: str, modes: Iterable[Mode], warned: set[tuple[str, str]]) -> Ruling:
    """Rules on a call of a tool. Every mode must agree, so a second one can only narrow the first.

    A mode warns against a tool once. `warned` holds the names of each mode and tool so far, and is added to.
    """
    modes_that: dict[Action, list[str]] = {action: [] for action in _CASCADE}
    for mode in modes:
        modes_that[mode.action(tool)].append(mode.name)
    if modes_that["block"]:
        name = modes_that["block"][0]
        return Ruling("block", name, f"The mode {name} blocks the tool {tool}.")
    if yet_to_warn := [name for name in modes_that["warn"] if (name, tool) not in warned]:
        warned.update((name, tool) for name in yet_to_warn)
        name = yet_to_warn[0]
        return Ruling("warn", name, f"The mode {name} warns against {tool}. Call it again if you must.")
    if modes_that["confirm"]:
        name = modes_that["confirm"][0]
        return Ruling("confirm", name, f"The mode {name} needs consent for {tool}, and it was not given.")
    return Ruling("safe")


def is_path(choice: str) -> bool:
    """Tells whether the operator's choice of a mode is a file, and not a name."""
    return "/" in choice or choice.endswith(".md")


def load(choice: str, environ: Mapping[str, str], cwd: Path) -> Mode:
    """Reads the mode that the operator chose by its name or its file."""
    if is_path(choice):
        return read(Path(os.path.abspath(cwd / choice)))
    known = files(environ)
    path = known.get(choice) or known.get(choice.lower())
    if not path:
        raise ClocheError(f"No mode is named '{choice}'; there are {', '.join(sorted(known))}.")
    return read(path)


def files(environ: Mapping[str, str]) -> dict[str, Path]:
    """Finds the file of each mode, by name. A later folder wins, and the working directory is never searched."""
    places = (BUILT_IN, folders.home(environ) / ".amplifier/modes", folders.config_folder(environ) / "modes")
    return {path.stem: path for place in places for path in sorted(place.glob("*.md"))}


def read(path: Path) -> Mode:
    """Reads the file of a mode."""
    try:
        return parse(yaml_text.read(path), str(path))
    except OSError as error:
        raise ClocheError(f"Cannot read the mode {path}: {error.strerror}") from None


def parse(data: bytes, source: str) -> Mode:
    """Parses the content of a mode's file. Errors call it `source`."""
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    match = re.match(_FRONT_MATTER, data)
    if not match:
        raise ClocheError(
            f"{source}: a mode begins with YAML front matter between two lines of ---, not in a code fence"
        )
    front_matter = yaml_text.parse_as_text(match["yaml"], source)
    fields = front_matter.get("mode") if isinstance(front_matter, dict) else None
    if not isinstance(fields, dict):
        raise ClocheError(f"{source}: the front matter needs a mapping under `mode:`")
    return Mode(
        name=str(fields.get("name") or Path(source).stem),
        description=str(fields.get("description") or ""),
        tools=_tool_lists(fields, source),
        allows_unlisted=str(fields.get("default_action")).strip().lower() == "allow",
        guidance=data[match.end() :].decode(errors="replace").strip(),
    )


def _tool_lists(fields: Mapping[str, object], source: str) -> dict[Action, frozenset[str]]:
    """Reads the lists under `tools`. It refuses any unknown key, since a misspelt one could let a tool through."""
    tools = fields.get("tools") or {}
    if not isinstance(tools, dict):
        raise _unreadable_key("tools", source)
    for key in fields:
        if key not in _KEYS:
            raise _unreadable_key(key, source)
    for key in tools:
        if key not in _CASCADE:
            raise _unreadable_key(key, source)
    return {action: _tool_list(names, action, source) for action, names in tools.items()}


def _tool_list(names: object, action: Action, source: str) -> frozenset[str]:
    if names is None:
        return frozenset()
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ClocheError(f"{source}: tools.{action} must be a list of names")
    return frozenset(tool_names.in_known_case(name) for name in names)


def _unreadable_key(key: str, source: str) -> ClocheError:
    return ClocheError(f"{source}: cannot read '{key}'; `tools` holds the lists {', '.join(_CASCADE)}")
