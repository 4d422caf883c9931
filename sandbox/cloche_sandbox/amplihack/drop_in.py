"""Undoes, for `cloche-runner`, what amplihack does with a recipe's context before it starts a runner."""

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
from cloche_sandbox.engines.choice import ENGINE_VARIABLES
from cloche_sandbox.workspace.programs import TOOLCHAINS

# Each is a pattern for variables by which Cloche itself, or a program that it starts on this machine, can be steered.
_STEERING_VARIABLES = (
    r"CLOCHE_POLICY|XDG_\w+",  # the policy, and Cloche's folders
    ENGINE_VARIABLES,
    r"(HTTPS?|ALL|NO)_PROXY",  # where the gateway's traffic goes
    r"SSL_CERT_(FILE|DIR)|SSLKEYLOGFILE|OPENSSL_\w+",  # whom it trusts
    r"GIT_(CONFIG\w*|EXEC_PATH)|RECIPE_RUNNER_\w+|PYTHON[A-Z]+",  # which programs and code are run
)


def refuse_steering(keys: Iterable[str]) -> None:
    """Refuses a context key that would steer Cloche, since amplihack exports each, in capitals, to this process."""
    for key in keys:
        name = key.upper()
        if _steers(name):
            raise ClocheError(
                f"The context key '{key}' is refused: as ${name} it would set Cloche's policy, directories or engine. "
                "Rename it, or use `cloche recipe run`."
            )


def without_defaults(pairs: Mapping[str, str], recipe: Recipe) -> dict[str, str]:
    """Returns the pairs that the operator gave, without those that only repeat the recipe's defaults.

    amplihack passes the defaults as if they had been typed, and a typed `repo_path` grants a workspace.
    """
    return {key: text for key, text in pairs.items() if not _is_default(key, text, recipe)}


def _steers(name: str) -> bool:
    if any(name == toolchain.variable for toolchain in TOOLCHAINS):
        return True
    if any(name == adapter.URL_VARIABLE for adapter in ADAPTERS.values()):
        return True
    return is_policy_variable(name) or bool(re.fullmatch("|".join(_STEERING_VARIABLES), name))


def _is_default(key: str, text: str, recipe: Recipe) -> bool:
    if key not in recipe.context:
        return False
    default = recipe.context[key]
    if isinstance(default, list | dict):  # amplihack writes these as YAML
        with suppress(ClocheError):
            return bool(yaml_text.parse(text.encode(errors="replace"), key) == default)
    if isinstance(default, int | float) and text.strip() == json.dumps(default):  # it writes 3.10 as 3.1
        return True
    return text.strip() == text_form(default).strip()
