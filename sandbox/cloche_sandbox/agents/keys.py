"""Which of the operator's keys a model API gets. A key goes only to the service that it is for."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cloche_runner.shared.agent_clis.adapters import ADAPTERS

# These open a whole account, and only their issuer has any use for them. Any other key is for the address beside it.
_ISSUERS = {
    "COPILOT_GITHUB_TOKEN": r"api(\.[a-z]+)?\.githubcopilot\.com|copilot-api\.[a-z0-9-]+\.ghe\.com",
    "CLAUDE_CODE_OAUTH_TOKEN": r"api\.anthropic\.com",
}
_PROVIDER_KEY = "COPILOT_PROVIDER_API_KEY"  # for anyone but GitHub


class Key(NamedTuple):
    variable: str  # the one in which the CLI finds its stand-in
    value: str  # empty for a provider that takes none
    refusal: str = ""


def _is_for(variable: str, url: str) -> bool:
    if variable == _PROVIDER_KEY:
        return not _is_for("COPILOT_GITHUB_TOKEN", url)
    if variable in _ISSUERS:
        return bool(re.fullmatch(f"(?i)https://({_ISSUERS[variable]})(:443)?(/.*)?", url))
    return True


def choose_key(cli: str, url: str, environ: Mapping[str, str]) -> Key:
    """The first of the CLI's keys that is set and is meant for `url`."""
    adapter = ADAPTERS[cli]
    fitting = [name for name in adapter.KEY_VARIABLES if _is_for(name, url)]
    present = [name for name in adapter.KEY_VARIABLES if environ.get(name, "").strip()]
    for name in present:
        if name in fitting:
            value = environ[name].strip()
            if value.isascii() and value.isprintable():
                return Key(name, value)
            return Key(name, "", f"{name} is not one line of ASCII, so it cannot be a key; set it again")
    if _PROVIDER_KEY in fitting:
        return Key(_PROVIDER_KEY, "")  # Copilot's own providers, such as Ollama, need no key
    if _PROVIDER_KEY in present:
        address = f"agents.base_url or {adapter.URL_VARIABLE}"
        return Key("", "", f"{_PROVIDER_KEY} needs its provider's address, in {address}")
    advice = f"Set {' or '.join(fitting)}; it stays outside the container"
    if present:
        return Key("", "", f"{present[0]} goes only to its issuer, and the model API's address is another. {advice}")
    return Key("", "", f"{cli} has no key. {advice}")
