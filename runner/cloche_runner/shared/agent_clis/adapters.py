"""The module that knows each agent CLI, in the order in which `--agent auto` looks for them."""

from __future__ import annotations

from cloche_runner.shared.agent_clis import claude, codex, copilot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ADAPTERS: dict[str, Any] = {"claude": claude, "copilot": copilot, "codex": codex}
