"""Takes the credentials out of git's config and reflogs."""

import os
import re

from cloche_policy import tokens

_SECRET_KEYS = "api-?key|access-?key|extraheader|pass|password|passphrase|pwd|token|secret|auth|helper|cookiefile"
_IN_URLS = (
    (r"(?i)(\bhttps?://)[^/\s]*@", r"\1"),
    (r'(?i)([?&][\w-]*(?:token|key|password|secret)=)[^&\s"]+', r"\1"),
    (r"(://[^/\s:@]*):[^/\s]*@", r"\1@"),
)
_IN_CONFIG = (
    (r'(?i)(proxy[ \t]*=[ \t]*"?)(?!\w+://)[^/\s]*@', r"\1"),
    *_IN_URLS,
    (rf"(?im)(^|\])[ \t#;]*[\w-]*(?:{_SECRET_KEYS})[ \t]*=(?:.*\\\r?\n)*.*", r"\1"),
)


def clean_config(data: bytes) -> bytes:
    text = _replaced(data, _IN_CONFIG)
    for token in tokens.tokens_in(text):
        # A branch's name may look like a token: `sk-1234-fix-the-login`.
        if not re.search(rf'\[branch "[^"\n]*{re.escape(token)}', text):
            text = text.replace(token, "")
    return os.fsencode(_without_command_passwords(text))


def _without_command_passwords(text: str) -> str:
    """A word stands in for each, since the command would otherwise take its next argument for the password."""
    kept, reached = [], 0
    for start, end in sorted(tokens.passwords_in_commands(text)):
        if start >= reached and not re.fullmatch(r"\$(?:[A-Z_]+|[({].*)", text[start:end]):
            kept += [text[reached:start], "removed"]
            reached = end
    return "".join([*kept, text[reached:]])


def clean_log(data: bytes) -> bytes:
    """A reflog has each `git pull URL` as it was typed."""
    return os.fsencode(_replaced(data, _IN_URLS)) if b"://" in data else data


def _replaced(data: bytes, replacements: tuple[tuple[str, str], ...]) -> str:
    text = os.fsdecode(data)
    for pattern, replacement in replacements:
        text = re.sub(pattern, replacement, text)
    return text
