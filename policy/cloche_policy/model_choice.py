"""Which model each agent CLI is asked for, given a step's providers in order of preference."""

import re
from collections.abc import Iterable

_PROVIDERS = {
    "claude": ("anthropic",),
    "codex": ("openai", "azure-openai"),
    "copilot": ("github-copilot", "anthropic", "openai"),
}


def _name(cli: str, model: str) -> str:
    """There is no list of models to match a pattern against, but Claude Code's aliases mean the newest of a family."""
    if cli == "claude" and (family := re.fullmatch(r"(?:claude-)?(haiku|sonnet|opus)(?:[-\d.]*\*.*)?", model)):
        return family[1]
    return "" if re.search(r"[*?\[]", model) else model


def by_cli(preferences: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A CLI that serves none of them is left out, and uses its default."""
    chosen: dict[str, str] = {}
    for provider, model in preferences:
        for cli, served in _PROVIDERS.items():
            if provider.removeprefix("provider-") in served and (name := _name(cli, model)):
                chosen.setdefault(cli, name)
    return chosen
