"""Which of the operator's values are secrets."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cloche_policy.model import Policy
from cloche_runner.values import text_form

# A shorter value, such as TOKENIZERS_PARALLELISM=false, would mask ordinary words.
MIN_LENGTH = 6
_NAME = r"(?i)TOKEN(?!IZ)|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|APIKEY|(^|_)(KEY|PAT|PASS|PWD|AUTH|COOKIE|DSN)(_|$)"
_VALUE = r"gh[pousr]_\w{16}|github_pat_|glpat-|sk-[\w-]{16}|xox[a-z]-|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]+\.eyJ|-----BEGIN|\w+://[^/\s]*:[^/\s]+@"


def looks_secret(name: str, value: str) -> bool:
    return len(value) >= MIN_LENGTH and bool(re.search(_NAME, name) or re.match(_VALUE, value))


def granted_variables(policy: Policy, environ: Mapping[str, str]) -> dict[str, str]:
    passed = {name: environ[name] for name in policy.env.pass_ if name in environ}
    return passed | {name: text_form(value) for name, value in policy.env.set.items()}


def credential_variables(policy: Policy, environ: Mapping[str, str]) -> set[str]:
    """The variables that hold a placeholder inside, whatever else the policy says of them."""
    if not policy.credentials:
        return set()
    from cloche_policy.network import grants

    return {name for grant in grants(policy, environ)[0] for name in grant.variables}


def shown_value(key: str, value: Any) -> Any:
    return "***" if key.startswith("env.set.") and looks_secret(key.removeprefix("env.set."), str(value)) else value


def to_mask(policy: Policy, environ: Mapping[str, str]) -> dict[str, str]:
    secrets = {name: value for name, value in granted_variables(policy, environ).items() if looks_secret(name, value)}
    if policy.credentials:
        from cloche_policy.network import grants

        secrets |= {name: value for grant in grants(policy, environ)[0] for name, value in grant.secrets.items()}
    return secrets


def without_secrets(policy: Policy) -> Policy:
    """A policy that is fit to store: a secret that it sets is passed by name instead."""
    names = [name for name, value in policy.env.set.items() if looks_secret(name, text_form(value))]
    kept = {name: value for name, value in policy.env.set.items() if name not in names}
    return replace(policy, env=replace(policy.env, pass_=(*policy.env.pass_, *names), set=kept))
