"""Takes the credentials out of git's config and reflogs."""

import os
import re

from cloche_policy import tokens

_SECRET_KEYS = "api-?key|access-?key|extraheader|pass|password|passphrase|pwd|token|secret|auth|helper|cookiefile"
_IN_URLS = (
    (r"(?i)(\bhttps?://)[^/\s]*@", r"\1"),
    (r"(://[^/\s:@]*):[^/\s]*@", r"\1@"),
)
_IN_CONFIG = (
    (r'(?i)(proxy[ \t]*=[ \t]*"?)(?!\w+://)[^/\s]*@', r"\1"),
    *_IN_URLS,
    (rf"(?im)(^|\])[ \t#;]*[\w-]*(?:{_SECRET_KEYS})[ \t]*=(?:.*\\\r?\n)*.*", r"\1"),
)


def clean_config(data: bytes) -> bytes:
    return _clean(data, _IN_CONFIG)


def clean_log(data: bytes) -> bytes:
    """A reflog has each `git pull URL` as it was typed."""
    return _clean(data, _IN_URLS) if b"://" in data else data


def _clean(data: bytes, replacements: tuple[tuple[str, str], ...]) -> bytes:
    text = os.fsdecode(data)
    for pattern, replacement in replacements:
        text = re.sub(pattern, replacement, text)
    for token in tokens.tokens_in(text):
        text = text.replace(token, "")
    return os.fsencode(text)
