"""The ruling on an agent's use of a tool, whether the agent runs in the sandbox or on this machine."""

from collections.abc import Callable, Sequence

from cloche_policy import modes

MAX_SHOWN = 4000
ASKED_TWICE = ("Write", "Edit")  # by Claude Code, though the operator should answer once


class ToolJudge:
    """Holds one agent to its modes. `warned` has the warnings that have been given, and may be shared."""

    def __init__(self, active: Sequence[modes.Mode], warned: set[tuple[str, str]]) -> None:
        self._modes = list(active)
        self._warned = warned
        self._confirmed: set[tuple[str, str]] = set()  # each is a call's id and its tool

    def rule(self, call_id: str, tool: str) -> modes.Ruling:
        """What the modes say. A call that the operator has just confirmed passes once more."""
        if (call_id, tool) in self._confirmed:
            self._confirmed.remove((call_id, tool))
            return modes.Ruling("safe")
        return modes.rule_on(tool, self._modes, self._warned)

    def allows(self, ruling: modes.Ruling, call_id: str, tool: str, ask: Callable[[], bool]) -> bool:
        """Whether the call may go ahead. `ask` puts it to the operator, if the ruling wants that."""
        if ruling.action != "confirm":
            return ruling.action == "safe"
        if ask() is not True:
            return False
        if call_id and tool in ASKED_TWICE:
            self._confirmed.add((call_id, tool))
        return True


def abridged(tool_input: str) -> str:
    """A tool's input for the operator, who must know if they are asked to allow more than they see."""
    unseen = len(tool_input) - MAX_SHOWN
    if unseen > 0:
        return f"{tool_input[:MAX_SHOWN]}... and {unseen} or more characters that are not shown"
    return tool_input
