"""Which of the operator's values are secrets. One test serves variables, context and the policy alike."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cloche_policy.tokens import holds_token, tokens_in
from cloche_runner.shared.values import from_output, text_form

if TYPE_CHECKING:
    from cloche_policy.model import Policy

# A shorter value, such as TOKENIZERS_PARALLELISM=false, would mask ordinary words.
MIN_LENGTH = 6
MIN_PART_LENGTH = 12
# These are matched against a name as `_in_words` writes it.
_SECRET_NAME = (
    r"TOKEN(?!IZ)|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|WEBHOOK"
    r"|(API|ACCESS|PRIVATE|SSH|SIGNING|ENCRYPTION|LICENSE|MASTER)_?KEY|(DB|PG|SQL|SSH|SMTP|STORE|KEY|ADMIN|ROOT)(PASS|PWD)_"
    r"|_(KEY|PAT|PASS|PW|PWD|AUTH|AUTHORIZATION|BEARER|COOKIES?|CREDS|DSN)_"
)
_ABOUT_A_SECRET = r"_(FILE|PATH|DIR|NAME|TYPE|METHOD|MODE|MODULE|PROVIDER|LIMIT|COUNT|BUDGET|SOCK)_$"
_NO_SECRET = r"^_(\w+_)?((ISSUE|TICKET|SORT|CACHE|FOREIGN|PARTITION|PUBLIC)_KEY|(MAX|MIN|INPUT|OUTPUT)_(\w+_)?TOKENS)_$"
_MAP_OF_SECRETS = r"_(SECRETS|CREDENTIALS|PASSWORDS|TOKENS)_$"
# A setting in a connection string, a query or a list of options. Prose and code, as in `key=lambda`, have none.
_SETTING = r"(?:^|[;?&]|(?<!\S)-[-D])([\w.-]{1,80})=(?![$<{])([^\s;&]+)"
_AUTHORIZATION = r"(?i)(?:authorization: *(?:bearer|basic|token)|^bearer(?= +\S+$)) +([\w.~+/=-]{12,})"


def _in_words(name: str) -> str:
    """`apiKey`, `api-key` and `API_KEY` all give `_API_KEY_`."""
    return "_" + re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).upper() + "_"


def _is_secret_name(name: str) -> bool:
    words = _in_words(name[-200:])
    if not re.search(_SECRET_NAME, words):
        return False
    return not re.search(_ABOUT_A_SECRET, words) and not re.search(_NO_SECRET, words)


def _members(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string and number in JSON data, with the name that it stands under."""
    if isinstance(value, dict):
        holds_secrets = re.search(_MAP_OF_SECRETS, _in_words(name))
        for key, member in value.items():
            yield from _members(member, f"{name}_{key}" if holds_secrets else key)
    elif isinstance(value, list):
        for member in value:
            yield from _members(member, name)
    else:
        yield name, text_form(value)


def _settings(text: str) -> list[tuple[str, str]]:
    """The names and values in text such as `Server=db;Password=x`, `?api_key=x` or an Authorization header."""
    words = text.split()
    is_all_settings = all("=" in word for word in words)  # as in `host=db password=x`
    settings = re.findall(_SETTING, ";".join(words) if is_all_settings else text)
    return settings + [("authorization", token) for token in re.findall(_AUTHORIZATION, text)]


def _secret_members(value: str) -> list[str]:
    """The values that stand under a secret's name within this one."""
    is_json = value.lstrip().startswith(("{", "["))
    members = list(_members(from_output(value))) if is_json else [("", value)]
    members += [setting for _, text in members for setting in _settings(text)]
    return [text for name, text in members if len(text) >= MIN_LENGTH and _is_secret_name(name)]


def looks_secret(name: str, value: str) -> bool:
    """By its name, by a token anywhere in it, or by the name of a member or a setting in it."""
    if len(value.strip()) < MIN_LENGTH:
        return False
    return _is_secret_name(name) or holds_token(value) or bool(_secret_members(value))


def is_spelt_by_name(name: str, value: str) -> bool:
    """As in POSTGRES_PASSWORD=postgres. Such a value gives nothing away, and stands in ordinary files."""
    return value.strip().upper() in name.upper()


def _is_telling(piece: str) -> bool:
    """A URL's password may be a plain word, such as `postgres`, which would be masked wherever it stands."""
    return len(piece) >= MIN_PART_LENGTH or (len(piece) >= MIN_LENGTH and not piece.isalpha() and not piece.isdigit())


def parts_of(secret: str) -> list[str]:
    """The pieces of a secret that are secret on their own, and that a step may well print without the rest."""
    tokens = tokens_in(secret)
    lines = [line for token in tokens for line in token.split() if not line.startswith("-----")]  # of a private key
    address = re.fullmatch(r"https?://[^/@\s]+(/\S+)", secret)  # a webhook's path stands alone in the audit log
    pieces = [*tokens, *lines, *(address.groups() if address else ())]
    parts = [piece for piece in pieces if _is_telling(piece)] + _secret_members(secret)
    return [part for part in dict.fromkeys(parts) if part != secret]


def granted_variables(policy: "Policy", environ: Mapping[str, str]) -> dict[str, str]:
    passed = {name: environ[name] for name in policy.env.pass_ if name in environ}
    return passed | {name: text_form(value) for name, value in policy.env.set.items()}


def credential_variables(policy: "Policy", environ: Mapping[str, str]) -> set[str]:
    """The variables that hold a placeholder inside, whatever else the policy says of them."""
    if not policy.credentials:
        return set()
    from cloche_policy.network import grants

    return {name for grant in grants(policy, environ)[0] for name in grant.variables}


def credential_values(policy: "Policy", environ: Mapping[str, str]) -> dict[str, str]:
    """What the gateway adds to requests, by name."""
    if not policy.credentials:
        return {}
    from cloche_policy.network import grants

    return {name: value for grant in grants(policy, environ)[0] for name, value in grant.secrets.items()}


def shown_value(key: str, value: Any) -> Any:
    """A policy's value as `policy show` prints it."""
    if key.startswith("env.set.") and looks_secret(key.removeprefix("env.set."), text_form(value)):
        return "***"
    return value


def set_by_value(policy: "Policy") -> list[str]:
    """The names of the secrets whose values are in the policy itself."""
    return [name for name, value in policy.env.set.items() if looks_secret(name, text_form(value))]


def without_secrets(policy: "Policy") -> "Policy":
    """A policy that is fit to store. It no longer grants the secrets that it set, in any way."""
    names = set_by_value(policy)
    kept = {name: value for name, value in policy.env.set.items() if name not in names}
    passed = tuple(name for name in policy.env.pass_ if name not in names)
    return replace(policy, env=replace(policy.env, pass_=passed, set=kept))
