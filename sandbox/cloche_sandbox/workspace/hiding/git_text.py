"""Takes the credentials out of git's config and reflogs."""

import os
import re
from typing import NamedTuple

from cloche_policy import tokens


class _Replacement(NamedTuple):
    pattern: str
    kept: str


_SECRET_KEYS = "api-?key|access-?key|extraheader|pass|password|passphrase|pwd|token|secret|auth|helper|cookiefile"
_IN_URLS = (
    # Over HTTP, even a user name alone may be a token.
    _Replacement(r"(?i)(\bhttps?://)[^/\s]*@", r"\1"),
    # The value of a query's parameter.
    _Replacement(r'(?i)([?&][\w-]*(?:token|key|password|secret)=)[^&\s"]+', r"\1"),
    # In any other scheme, the password after the user name.
    _Replacement(r"(://[^/\s:@]*):[^/\s]*@", r"\1@"),
)
_IN_CONFIG = (
    # The login of a proxy that is written without a scheme.
    _Replacement(r'(?i)(proxy[ \t]*=[ \t]*"?)(?!\w+://)[^/\s]*@', r"\1"),
    *_IN_URLS,
    # A whole setting with a secret's key, even if it is commented out, and the lines that continue it.
    _Replacement(rf"(?im)(^|\])[ \t#;]*[\w-]*(?:{_SECRET_KEYS})[ \t]*=(?:.*\\\r?\n)*.*", r"\1"),
)
_SHELL_EXPANSION = r"\$(?:[A-Z_]+|[({].*)"


def clean_config(data: bytes) -> bytes:
    """Gives a config file without its credentials."""
    text = _replaced(os.fsdecode(data), _IN_CONFIG)
    for token in tokens.tokens_in(text):
        # A branch's name may look like a token: `sk-1234-fix-the-login`.
        is_branch = re.search(rf'\[branch "[^"\n]*{re.escape(token)}', text)
        if not is_branch:
            text = text.replace(token, "")
    return os.fsencode(_without_command_passwords(text))


def _without_command_passwords(text: str) -> str:
    """Puts a word in the place of each, since the command would otherwise take its next argument for the password."""
    pieces = []
    reached = 0
    for start, end in sorted(tokens.passwords_in_commands(text)):
        if start >= reached and not re.fullmatch(_SHELL_EXPANSION, text[start:end]):
            pieces += [text[reached:start], "removed"]
            reached = end
    return "".join([*pieces, text[reached:]])


def clean_log(data: bytes) -> bytes:
    """Gives a reflog without the credentials in its URLs. It has each `git pull URL` as it was typed."""
    if b"://" not in data:
        return data
    return os.fsencode(_replaced(os.fsdecode(data), _IN_URLS))


def _replaced(text: str, replacements: tuple[_Replacement, ...]) -> str:
    for replacement in replacements:
        text = re.sub(replacement.pattern, replacement.kept, text)
    return text
