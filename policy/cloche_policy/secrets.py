"""Tells which of the operator's values are secrets. One test serves variables, context and the policy alike."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from cloche_policy.tokens import holds_token, tokens_in
from cloche_runner.shared.values import from_output, text_form

if TYPE_CHECKING:
    from cloche_policy.model import Policy
    from cloche_policy.network import CredentialGrant

# A shorter model key is one of the words that local servers ask for, such as `ollama`, which a model may well write.
MIN_UNGUESSABLE_KEY = 20
# A shorter value, such as TOKENIZERS_PARALLELISM=false, would mask ordinary words.
MIN_LENGTH = 6
MIN_PART_LENGTH = 12

_MAX_NAME_LENGTH = 200  # of a longer name, only the end is read
_WORD_BREAK = r"(?<=[a-z])(?=[A-Z])|\W"
# The next four are matched against a name as `_in_words` writes it.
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
# The token in an Authorization header, or in a value that is only `Bearer TOKEN`.
_AUTHORIZATION = r"(?i)(?:authorization: *(?:bearer|basic|token)|^bearer(?= +\S+$)) +([\w.~+/=-]{12,})"
_URL_WITH_PATH = r"https?://[^/@\s]+(?P<path>/\S+)"


def looks_secret(name: str, value: str) -> bool:
    """Tells whether a value is a secret: by its name, by a token in it, or by the name of a member or setting in it."""
    if len(value.strip()) < MIN_LENGTH:
        return False
    return _is_secret_name(name) or holds_token(value) or bool(_secret_members(value))


def is_spelt_by_name(name: str, value: str) -> bool:
    """Tells whether a value is part of its own name, as in POSTGRES_PASSWORD=postgres.

    Such a value gives nothing away, and stands in ordinary files.
    """
    return value.strip().upper() in name.upper()


def parts_of(secret: str) -> list[str]:
    """Lists the pieces of a secret that are secret on their own, and that a step may well print without the rest."""
    tokens = tokens_in(secret)
    pieces = list(tokens)
    for token in tokens:  # each line of a private key
        pieces += [line for line in token.split() if not line.startswith("-----")]
    if url := re.fullmatch(_URL_WITH_PATH, secret):  # a webhook's path stands alone in the audit log
        pieces.append(url["path"])
    parts = [piece for piece in pieces if _is_distinctive(piece)] + _secret_members(secret)
    return [part for part in dict.fromkeys(parts) if part != secret]


def _is_distinctive(piece: str) -> bool:
    # A URL's password may be a plain word, such as `postgres`, which would be masked wherever it stands.
    if piece.isalpha() or piece.isdigit():
        return len(piece) >= MIN_PART_LENGTH
    return len(piece) >= MIN_LENGTH


def _in_words(name: str) -> str:
    """Writes `apiKey`, `api-key` and `API_KEY` alike, as `_API_KEY_`."""
    return "_" + re.sub(_WORD_BREAK, "_", name).upper() + "_"


def _is_secret_name(name: str) -> bool:
    words = _in_words(name[-_MAX_NAME_LENGTH:])
    if not re.search(_SECRET_NAME, words):
        return False
    return not re.search(_ABOUT_A_SECRET, words) and not re.search(_NO_SECRET, words)


def _secret_members(value: str) -> list[str]:
    """Lists the values that stand under a secret's name within this one."""
    if value.lstrip().startswith(("{", "[")):
        members = list(_json_members(from_output(value)))
    else:
        members = [("", value)]
    settings = [setting for _name, text in members for setting in _settings(text)]
    return [text for name, text in members + settings if len(text) >= MIN_LENGTH and _is_secret_name(name)]


def _json_members(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Yields the name and the text of each string and number in JSON data."""
    if isinstance(value, dict):
        holds_secrets = re.search(_MAP_OF_SECRETS, _in_words(name))
        for key, member in value.items():
            yield from _json_members(member, f"{name}_{key}" if holds_secrets else key)
    elif isinstance(value, list):
        for member in value:
            yield from _json_members(member, name)
    else:
        yield name, text_form(value)


def _settings(text: str) -> list[tuple[str, str]]:
    """Lists the names and values in text such as `Server=db;Password=x`, `?api_key=x` or an Authorization header."""
    words = text.split()
    is_all_settings = all("=" in word for word in words)  # as in `host=db password=x`
    settings = re.findall(_SETTING, ";".join(words) if is_all_settings else text)
    return settings + [("authorization", token) for token in re.findall(_AUTHORIZATION, text)]


def granted_variables(policy: "Policy", environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that the policy passes or sets, with their values."""
    passed = {name: environ[name] for name in policy.env.pass_ if name in environ}
    return passed | {name: text_form(value) for name, value in policy.env.set.items()}


def credential_variables(policy: "Policy") -> set[str]:
    """Names the variables that steps never get, whatever else the policy says and even if their value is unusable."""
    if not policy.credentials:
        return set()
    from cloche_policy.network import variables_of

    return {name for credential in policy.credentials.values() for name in variables_of(credential)}


def credential_values(policy: "Policy", environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the secrets that the gateway adds to requests, by name."""
    values: dict[str, str] = {}
    for grant in _usable_grants(policy, environ):
        values |= grant.secrets
    return values


def _usable_grants(policy: "Policy", environ: Mapping[str, str]) -> "list[CredentialGrant]":
    if not policy.credentials:  # most runs, which then need not import the rules for hosts
        return []
    from cloche_policy.network import grants

    return grants(policy, environ).usable


def shown_value(key: str, value: object) -> object:
    """Returns a policy's value as `cloche policy show` prints it, with a secret masked."""
    if key.startswith("env.set.") and looks_secret(key.removeprefix("env.set."), text_form(value)):
        return "***"
    return value


def set_by_value(policy: "Policy") -> list[str]:
    """Names the secrets whose values are in the policy itself."""
    return [name for name, value in policy.env.set.items() if looks_secret(name, text_form(value))]


def without_secrets(policy: "Policy") -> "Policy":
    """Returns a policy that is fit to store. It no longer grants the secrets that it set, in any way."""
    names = set_by_value(policy)
    kept = {name: value for name, value in policy.env.set.items() if name not in names}
    passed = tuple(name for name in policy.env.pass_ if name not in names)
    return replace(policy, env=replace(policy.env, pass_=passed, set=kept))
