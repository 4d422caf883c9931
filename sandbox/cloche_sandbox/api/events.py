"""What a command is told while a run goes on."""

from cloche_sandbox.core.codec import to_data
from cloche_sandbox.progress.events import (
    Confirm,
    Controls,
    LastLines,
    Listener,
    Notice,
    Output,
    PointerLine,
    RecipeEnded,
    RecipeStarted,
    RunEvent,
    ShellOpened,
    Source,
    StepChanged,
    ToolBlocked,
)

__all__ = [
    "Confirm",
    "Controls",
    "LastLines",
    "Listener",
    "Notice",
    "Output",
    "PointerLine",
    "RecipeEnded",
    "RecipeStarted",
    "RunEvent",
    "ShellOpened",
    "Source",
    "StepChanged",
    "ToolBlocked",
    "to_data",
]
