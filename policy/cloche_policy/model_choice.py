"""Chooses the model that each agent CLI is asked for, given a step's providers in order of preference."""

import re
from collections.abc import Iterable

from cloche_recipe.model import Preference

_PROVIDERS_BY_CLI = {
    "claude": ("anthropic",),
    "codex": ("openai", "azure-openai"),
    "copilot": ("github-copilot", "anthropic", "openai"),
}
# A family alone, or a pattern for its versions, such as `claude-sonnet-4-*`.
_CLAUDE_FAMILY = r"(?:claude-)?(?P<family>haiku|sonnet|opus)(?:[-\d.]*\*.*)?"
_GLOB_CHARACTER = r"[*?\[]"


def by_cli(preferences: Iterable[Preference]) -> dict[str, str]:
    """Returns the first model that each CLI can serve. A CLI that serves none is left out, and uses its default."""
    chosen: dict[str, str] = {}
    for preference in preferences:
        provider = preference.provider.removeprefix("provider-")
        for cli, providers in _PROVIDERS_BY_CLI.items():
            if provider not in providers:
                continue
            if name := _model_name(cli, preference.model):
                chosen.setdefault(cli, name)
    return chosen


def _model_name(cli: str, model: str) -> str:
    """Returns what to ask a CLI for, or nothing if `model` is a pattern that it cannot follow."""
    # There is no list of models to match a pattern against, but Claude Code's aliases mean the newest of a family.
    if cli == "claude":
        match = re.fullmatch(_CLAUDE_FAMILY, model)
        if match:
            return match["family"]
    if re.search(_GLOB_CHARACTER, model):
        return ""
    return model
