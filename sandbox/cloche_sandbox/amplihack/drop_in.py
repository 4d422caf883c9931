"""What `cloche-runner` must undo of what amplihack does before it starts."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from cloche_policy.layers import is_policy_variable
from cloche_recipe import yaml_text
from cloche_recipe.model import Recipe
from cloche_runner.shared.agent_clis.adapters import ADAPTERS
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import text_form
from cloche_sandbox.workspace.programs import TOOLCHAINS

_STEERING = (
    r"CLOCHE_POLICY|XDG_\w+|DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS\w*)|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|SSLKEYLOGFILE"
    r"|SSH_(AUTH_SOCK|ASKPASS\w*)|GIT_(CONFIG\w*|EXEC_PATH)|RECIPE_RUNNER_\w+|OPENSSL_\w+|PYTHON[A-Z]+"
)


def refuse_steering(keys: Iterable[str]) -> None:
    """amplihack exports each context key, in capitals, into this process's environment."""
    named = {variable for variable, *_ in TOOLCHAINS} | {adapter.URL_VARIABLE for adapter in ADAPTERS.values()}
    for key in keys:
        if (name := key.upper()) in named or is_policy_variable(name) or re.fullmatch(_STEERING, name):
            raise ClocheError(
                f"The context key '{key}' is refused: as ${name} it would set Cloche's policy, directories or engine. "
                "Rename it, or use `cloche recipe run`."
            )


def operators_own(pairs: Mapping[str, str], recipe: Recipe) -> dict[str, str]:
    """amplihack passes a recipe's defaults as if they had been typed, and a typed `repo_path` grants a workspace."""

    def is_default(key: str, text: str) -> bool:
        if isinstance(default := recipe.context.get(key), list | dict):  # these come as YAML
            with suppress(ClocheError):
                return bool(yaml_text.parse(text.encode(errors="replace"), key) == default)
        if isinstance(default, int | float) and text.strip() == json.dumps(default):  # it writes 3.10 as 3.1
            return True
        return key in recipe.context and text.strip() == text_form(default).strip()

    return {key: text for key, text in pairs.items() if not is_default(key, text)}
