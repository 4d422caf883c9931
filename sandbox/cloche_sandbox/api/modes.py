"""Lists modes, and starts the user's own agent in one."""

from typing import NotRequired, TypedDict

from cloche_policy import modes
from cloche_policy.modes import Mode
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.local_agent.launching import run_agent

__all__ = ["ListedMode", "Mode", "list_modes", "load_mode", "mode_names", "run_agent"]


class ListedMode(TypedDict):
    """Holds what `mode list` says of a mode: its description, or else why it does not parse."""

    name: str
    source: str  # `built-in`, or a path
    description: NotRequired[str]
    error: NotRequired[str]


def mode_names(caller: Caller) -> list[str]:
    """Returns the names of the built-in modes and the user's own, in order."""
    return sorted(modes.files(caller.environ))


def list_modes(caller: Caller) -> list[ListedMode]:
    """Describes the built-in modes and the user's own, in order of name."""
    listed = []
    for name, path in sorted(modes.files(caller.environ).items()):
        entry = ListedMode(name=name, source="built-in" if path.parent == modes.BUILT_IN else str(path))
        try:
            entry["description"] = modes.read(path).description
        except ClocheError as error:
            entry["error"] = str(error)
        listed.append(entry)
    return listed


def load_mode(choice: str, caller: Caller) -> Mode:
    """Reads the mode that has this name or path."""
    return modes.load(choice, caller.environ, caller.cwd)
