"""A run's secrets: which steps are given, and how all of them are kept out of what is shown and stored."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from cloche_policy import secrets
from cloche_policy.tokens import holds_token
from cloche_runner.shared.values import starting_context, text_form
from cloche_sandbox.core.gaps import Cutter
from cloche_sandbox.core.masking import Masker
from cloche_sandbox.guest import variables

if TYPE_CHECKING:
    from cloche_policy.model import Policy
    from cloche_sandbox.run.request import Job


class Given(NamedTuple):
    """The secrets that steps can read."""

    variables: dict[str, str]
    context: dict[str, str]  # from the operator
    defaults: dict[str, str]  # tokens that are written in the recipe

    def by_name(self) -> dict[str, str]:
        """A context key goes by its own name, unless a variable has that."""
        from_context = self.defaults | self.context
        named = {f"context.{key}" if key in self.variables else key: text for key, text in from_context.items()}
        return self.variables | named


class Redaction(NamedTuple):
    """It knows every secret of a run, and can only remove them."""

    masker: Masker  # for what is shown
    texts: Cutter  # for the outputs and context that `resume` needs again
    files: Cutter  # for temporary files and artifacts, and to tell which files hold a secret
    is_idle: bool  # there are no secrets
    variables: tuple[str, ...] = ()  # the names of the secrets that steps are given
    context_keys: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()  # those of a past run whose values are not at hand


def _secret_variables(policy: "Policy", environ: Mapping[str, str]) -> dict[str, str]:
    passed = variables.passed(policy, environ)
    return {name: value for name, value in passed.items() if secrets.looks_secret(name, value)}


def given_to(job: "Job", policy: "Policy", environ: Mapping[str, str]) -> Given:
    credentials = secrets.credential_values(policy, environ).values()
    operators = {key: job.given.text[key] for key in sorted(job.given.from_operator)}
    context = {
        key: text
        for key, text in operators.items()
        if secrets.looks_secret(key, text) or any(credential in text for credential in credentials)
    }
    # A recipe chooses its keys, so their names count for nothing: it could have any text masked.
    written = {key: text_form(value) for key, value in starting_context(job.plan).items() if key not in operators}
    defaults = {key: text for key, text in written.items() if holds_token(text)}
    return Given(_secret_variables(policy, environ), context, defaults)


def for_run(job: "Job", policy: "Policy", environ: Mapping[str, str], salt: str) -> Redaction:
    given = given_to(job, policy, environ)
    credentials = secrets.credential_values(policy, environ)
    inside, operators = given.by_name(), given._replace(defaults={}).by_name()
    outside = {f"credential.{name}" if name in inside else name: text for name, text in credentials.items()}
    masker = Masker(outside | inside)
    texts = Cutter(inside | outside, salt)
    files = _for_files(operators | outside, salt)
    is_idle = not (inside or outside)
    return Redaction(masker, texts, files, is_idle, tuple(given.variables), tuple(given.context))


def for_record(facts: Mapping[str, Any], environ: Mapping[str, str]) -> Redaction:
    """For a past run. Its record has only the names of its secrets, so this knows the variables that are still set."""
    salt, names = facts["salt"], facts["masked"]
    known = {name: environ[name] for name in names if name in environ}
    unknown = [name for name in names if name not in known] + facts["secret_context"]
    return Redaction(Masker(known), Cutter(known, salt), _for_files(known, salt), not known, unknown=tuple(unknown))


def _for_files(known: Mapping[str, str], salt: str) -> Cutter:
    return Cutter({name: value for name, value in known.items() if not secrets.is_spelt_by_name(name, value)}, salt)
