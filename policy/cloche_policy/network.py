"""What a policy lets through the gateway, and which secrets the gateway adds."""

import base64
from collections.abc import Mapping
from typing import NamedTuple

from cloche_policy.hosts import Rule, Target, flag_for, loopback_advice, parse_rules, rule_for
from cloche_policy.model import Credential, Policy, rules_of

GITHUB_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_GITHUB_API = ("api.github.com", "uploads.github.com", "raw.githubusercontent.com", "codeload.github.com")
GITHUB_GIT_CONFIG = '[url "https://github.com/"]\n\tinsteadOf = git@github.com:\n\tinsteadOf = ssh://git@github.com/\n'


class Injection(NamedTuple):
    rule: Rule
    header: str
    value: str


class Grant(NamedTuple):
    """A credential whose secret has been found."""

    name: str
    variables: tuple[str, ...]  # these hold a placeholder inside
    secrets: dict[str, str]  # each form in which the secret travels
    injections: list[Injection]


def allowed(policy: Policy) -> list[Rule]:
    return [rule for entry in policy.network.allow for rule in rules_of(entry)]


def credential_hosts(name: str, credential: Credential) -> list[Rule]:
    return [rule for host in credential.hosts or (name,) for rule in parse_rules(host)]


def source_variables(credential: Credential) -> tuple[str, ...]:
    return (credential.from_env,) if credential.from_env else GITHUB_VARIABLES


def grants(policy: Policy, environ: Mapping[str, str]) -> tuple[list[Grant], list[str]]:
    """The credentials that can be used, and a warning for each that cannot."""
    found, warnings = [], []
    for name, credential in policy.credentials.items():
        sources = source_variables(credential)
        secret = next((environ[source].strip() for source in sources if environ.get(source, "").strip()), "")
        if not (secret.isascii() and secret.isprintable() and secret):
            problem = "is not one line of ASCII" if secret else "is not set"
            warnings.append(f"Warning: the credential {name} is not used, since ${sources[0]} {problem}.")
        elif credential.hosts:
            header, _, value = credential.header.partition(":")
            injections = [
                Injection(rule, header, value.strip().replace("{}", secret))
                for rule in credential_hosts(name, credential)
            ]
            found.append(Grant(name, sources[:1], {sources[0]: secret}, injections))
        else:
            basic = base64.b64encode(f"x-access-token:{secret}".encode()).decode()
            injections = [Injection(Rule(host, (443,)), "Authorization", f"Bearer {secret}") for host in _GITHUB_API]
            injections.append(Injection(Rule("github.com", (443,)), "Authorization", f"Basic {basic}"))
            found.append(
                Grant(
                    name, (*GITHUB_VARIABLES, *sources), {sources[0]: secret, f"{sources[0]}_BASIC": basic}, injections
                )
            )
    return found, warnings


class Unusable(NamedTuple):
    """A host of a credential that has no usable secret."""

    rule: Rule
    remedy: str


class Access(NamedTuple):
    rules: list[Rule]
    implied: list[Rule]  # the hosts of credentials, where no rule says otherwise
    injections: list[Injection]
    unusable: tuple[Unusable, ...] = ()

    def rule_for(self, target: Target) -> Rule | None:
        return rule_for(target, self.rules) or rule_for(target, self.implied)

    def headers_for(self, target: Target) -> dict[str, str]:
        return {each.header: each.value for each in self.injections if each.rule.matches(target)}

    def missing_secret(self, target: Target) -> str:
        """What to set, if a credential would allow the target. A plain rule would send the request with no token."""
        return next((each.remedy for each in self.unusable if each.rule.matches(target)), "")

    def refusal(self, target: Target) -> str:
        return f"{target} is not allowed. To allow it: {self.missing_secret(target) or flag_for(target)}"

    @property
    def warnings(self) -> list[str]:
        """A rule for 127.0.0.1 gets none, since it also lets an allowed name resolve to that address."""
        targets = [Target(rule.host, rule.ports[-1]) for rule in self.rules + self.implied if rule.host == "localhost"]
        return [f"Warning: the policy allows {target}, but {loopback_advice(target)}." for target in targets]

    @property
    def ends_tls(self) -> bool:
        return bool(self.injections) or any(rule.read_only for rule in self.rules)


def access(policy: Policy, granted: list[Grant]) -> Access:
    implied = [rule for grant in granted for rule in credential_hosts(grant.name, policy.credentials[grant.name])]
    injections = [injection for grant in granted for injection in grant.injections]
    unusable = tuple(
        Unusable(rule, f"set ${source_variables(credential)[0]}, for the credential {name}")
        for name, credential in policy.credentials.items()
        if all(grant.name != name for grant in granted)
        for rule in credential_hosts(name, credential)
    )
    return Access(allowed(policy), implied, injections, unusable)
