"""A run's secrets: which steps are given, and how all of them are kept out of what is shown and stored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cloche_policy import secrets
from cloche_policy.model import Policy
from cloche_sandbox.box import variables
from cloche_sandbox.channel.gaps import NO_SALT, Cutter
from cloche_sandbox.channel.masking import Masker


class Redaction(NamedTuple):
    """It knows every secret of a run, and can only remove them."""

    masker: Masker  # for what is shown
    cutter: Cutter  # for what `resume` needs again
    names: tuple[str, ...]


def given_secrets(policy: Policy, environ: Mapping[str, str]) -> dict[str, str]:
    """The secrets that steps can read, by name."""
    passed = variables.passed(policy, environ)
    return {name: value for name, value in passed.items() if secrets.looks_secret(name, value)}


def for_run(policy: Policy, environ: Mapping[str, str], salt: str) -> Redaction:
    given = given_secrets(policy, environ)
    kept_outside = {name: value for name, value in secrets.to_mask(policy, environ).items() if name not in given}
    return _redaction(given | kept_outside, salt)


def for_record(facts: Mapping[str, Any], environ: Mapping[str, str]) -> Redaction:
    """For a past run. Its record has only the names of its secrets, so this knows those that are still set."""
    known = {name: environ[name] for name in facts.get("masked", ()) if name in environ}
    return _redaction(known, facts.get("salt", NO_SALT))


def _redaction(known: Mapping[str, str], salt: str) -> Redaction:
    return Redaction(Masker(known), Cutter(known, salt), tuple(known))
