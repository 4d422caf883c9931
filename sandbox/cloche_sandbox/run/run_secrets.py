"""Finds a run's secrets: those that steps are given, and the credentials that stay outside."""

from collections.abc import Mapping
from typing import NamedTuple

from cloche_policy import secrets
from cloche_policy.model import Policy
from cloche_policy.tokens import holds_token
from cloche_runner.shared.values import starting_context, text_form
from cloche_sandbox.core.gaps import Cutter
from cloche_sandbox.core.masking import Masker
from cloche_sandbox.core.redaction import Redaction, file_cutter
from cloche_sandbox.guest import variables
from cloche_sandbox.run.job import Job


class StepSecrets(NamedTuple):
    """The secrets that steps can read."""

    variables: dict[str, str]
    context: dict[str, str]  # from the operator
    defaults: dict[str, str]  # tokens that are written in the recipe

    def by_name(self) -> dict[str, str]:
        """A context key goes by its own name, unless a variable has that."""
        from_context = self.defaults | self.context
        named = {f"context.{key}" if key in self.variables else key: text for key, text in from_context.items()}
        return self.variables | named


def _kept_outside(policy: Policy, environ: Mapping[str, str]) -> dict[str, str]:
    """What the gateway adds. Steps are not given these, but may come by a copy, as in a file of the workspace."""
    return variables.model_key_values(policy, environ) | secrets.credential_values(policy, environ)


def _secret_variables(policy: Policy, environ: Mapping[str, str]) -> dict[str, str]:
    passed = variables.passed(policy, environ)
    return {name: value for name, value in passed.items() if secrets.looks_secret(name, value)}


def secrets_of_steps(job: Job, policy: Policy, environ: Mapping[str, str]) -> StepSecrets:
    """The secrets among the variables and the context that this job's steps get."""
    credentials = _kept_outside(policy, environ).values()
    operators = {key: job.given.text[key] for key in sorted(job.given.from_operator)}
    context = {
        key: text
        for key, text in operators.items()
        if secrets.looks_secret(key, text) or any(credential in text for credential in credentials)
    }
    # A recipe chooses its keys, so their names count for nothing: it could have any text masked.
    written = {key: text_form(value) for key, value in starting_context(job.plan).items() if key not in operators}
    defaults = {key: text for key, text in written.items() if holds_token(text)}
    return StepSecrets(_secret_variables(policy, environ), context, defaults)


def redaction_for(job: Job, policy: Policy, environ: Mapping[str, str], salt: str) -> Redaction:
    """What removes all of a run's secrets, whether or not its steps are given them."""
    readable = secrets_of_steps(job, policy, environ)
    inside = readable.by_name()
    from_operator = readable._replace(defaults={}).by_name()
    credentials = _kept_outside(policy, environ)
    outside = {f"credential.{name}" if name in inside else name: text for name, text in credentials.items()}
    return Redaction(
        masker=Masker(outside | inside),
        texts=Cutter(inside | outside, salt),
        files=file_cutter(from_operator | outside, salt),
        is_idle=not (inside or outside),
        variables=tuple(readable.variables),
        context_keys=tuple(readable.context),
    )
