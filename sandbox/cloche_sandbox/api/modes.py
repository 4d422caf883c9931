"""Lists modes, and starts the user's own agent in one."""

from cloche_policy import modes
from cloche_policy.modes import Mode
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.local_agent.launching import list_modes
from cloche_sandbox.local_agent.launching import run as run_agent

__all__ = ["Mode", "list_modes", "load_mode", "mode_names", "run_agent"]


def mode_names(caller: Caller) -> list[str]:
    return sorted(modes.files(caller.environ))


def load_mode(choice: str, caller: Caller) -> Mode:
    """A mode by its name, or from a file."""
    return modes.load(choice, caller.environ, caller.cwd)
