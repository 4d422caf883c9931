"""What each agent CLI's adapter is given, and what it reports."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Call:
    def __init__(self, prompt: str, system: str, model: str, grant: dict[str, Any]) -> None:
        self.prompt, self.system, self.model = prompt, system, model
        self.url: str = grant["url"]  # of the gateway, without /v1
        self.token: str = grant["token"]  # stands in for the key while this step runs
        self.key_variable: str = grant["key_variable"]
        self.has_mode: bool = grant["has_mode"]
        self.no_tools: bool = grant["no_tools"]

    def joined(self) -> str:
        """For a CLI that takes no system prompt of any size."""
        return f"{self.system}\n\n{self.prompt}"


class Answer:
    def __init__(self) -> None:
        self.text = self.error = ""
        self.usage: dict[str, float] = {}

    def count(self, **amounts: Any) -> None:
        for name, amount in amounts.items():
            if type(amount) in (int, float) and 0 <= amount < 1e15:
                self.usage[name] = self.usage.get(name, 0) + amount
