"""What a small file's content says about it."""

import re
from collections.abc import Iterator
from enum import IntEnum

from cloche_policy import tokens


class Evidence(IntEnum):
    NONE = 0
    WEAK = 1  # may as well be a label or a default
    PASSWORD = 2  # real, unless the file is a test or an example
    TOKEN = 3


# Java's two keystores, KeePass, git-crypt, and DER's PKCS #12, PKCS #8, PKCS #1 and SEC 1.
_KEYSTORE = (
    rb"(?s)\xfe\xed\xfe\xed|\xce\xce\xce\xce|\x03\xd9\xa2\x9a|\0GITCRYPTKEY"
    rb"|\x30(?:\x82..|\x81?.)\x02\x01(?:\x03\x30|\x00[\x30\x02]|\x01\x04)"
)
_PASSWORD_KEYS = ("password", "passwd", "passphrase", "pass", "pwd")
# Each stem, and its endings. One search for each is far quicker than one expression for all.
_ENDINGS = {"pass": "word|wd|phrase", "pwd": "", "secret": "", "token": "", "key": "-data", "auth": "orization"}
_KEYS = {stem: re.compile(rf"""{stem}(?:{endings})?(?=["'\]>]|[ \t]*[:=,?])""") for stem, endings in _ENDINGS.items()}
_BEFORE_KEY = ("secret", "api", "access", "private", "license", "encryption", "signing", "master", "app", "auth")
_ASSIGNED = (
    r"""(?m)["'\]]{0,2}(?:[ \t]*:[ \t]*&?(?:str|string))?[ \t]*(?P<sign>=>|[:?]=|[:=]|,(?=[ \t]*['"]))[ \t]*"""
    r"""(?:(?P<quote>["'])(?P<quoted>[^\n]{4,200}?)(?P=quote)"""
    r"""|(?P<bare>[^\s"';]{4,200})(?=;|[ \t]*(?:\s#|\s\w+=|\r?$)))"""
    r"""|>(?P<element>[^\s<]{4,200})</|"[ \t]+value="(?P<attribute>[^"\n]{4,200})\""""
)
_HEADER = r"""(?i)authorization["']?[:=] ?["']?(?:bearer|basic|token) ([\w.~+/=-]{8,200})"""
# A password's hash as crypt(3) writes it, and SQL that sets a password.
_HASH = r"\$(?:2[aby]\$\d\d\$[./\w]{53}|(?:[156y]|apr1|argon2id?)\$[\w./=,$+]{30})"
_IN_SQL = r"(?:identified (?:with \w+ )?by|(?:with|login|encrypted) password) '([^'\n]{4,200})'"
_PLACEHOLDER = (
    r"(?i)^(?:[$%<@{\[(=!&*/~]|\.\.?/)(?![^\W_]*\d)|\$[{(]|\{\w*\}|\{\{|<.*>|example|change.?(?:me|this|it)|your|xxxx|\*\*\*"
    r"|\.\.\.|placeholder|redacted|dummy|replace|^(?:true|false|null|none|undefined|todo|string|required|optional)$"
)
_AS_IN_TESTS = r"^eyJ|(?i:example|fake|dummy|secret|abcdef|12345|xxxxx|00000)"  # expired JWTs, and typed-in tokens
_INNER_TESTS = ("#[test]", "#[cfg(test)]", "/// ```", " >>> ")
_USUAL_DEFAULTS = ("postgres", "mysql", "root", "admin", "guest", "user", "test", "write", "read", "inherit")
_NOT_ASCII = "\x7f"
_TO_ASCII = bytes(min(byte, ord(_NOT_ASCII)) for byte in range(256))


def as_ascii(data: bytes) -> str:
    """The text, with a stand-in for each byte that is not ASCII. Pure ASCII is several times quicker to search."""
    return data.translate(_TO_ASCII).decode("ascii")


def is_keystore(data: bytes) -> bool:
    return bool(re.match(_KEYSTORE, data))


def is_lone_key(text: str) -> bool:
    """Whether a file is just one random-looking word, as a key that a program reads whole is."""
    word = text.strip()
    return bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])(?!.*\d\.\d)[!-.0-~][!-~]{15,511}", word)) and word[0] not in "{["


def is_key_as_numbers(text: str) -> bool:
    """Whether a file is just a JSON list of 32 or 64 bytes, too varied to be counts or labels."""
    if not re.fullmatch(r"\s*\[(?:\s*\d{1,3}\s*,){31,63}\s*\d{1,3}\s*\]\s*", text):
        return False
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    is_varied = len(set(numbers)) * 2 > len(numbers) and numbers != sorted(numbers)
    return len(numbers) in (32, 64) and 128 <= max(numbers) < 256 and is_varied


def is_environment(text: str) -> bool:
    """Whether a file has only `NAME=value` lines, sections and comments, whatever it is called."""
    lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] not in "#;["]
    return bool(lines) and all(re.match(r"(?:export )?[A-Za-z_][\w.-]* ?=(?!=)", line) for line in lines)


def has_inner_tests(code: str) -> bool:
    """Whether source carries its own tests or examples, as Rust's and Python's often does."""
    return any(mark in code for mark in _INNER_TESTS)


def evidence(text: str, *, is_code: bool) -> Evidence:
    """The strongest sign of a secret in a text. In code, only what is quoted is a literal."""
    signs = [*_of_tokens(text, is_code), *_of_assignments(text, is_code), *_of_commands(text)]
    if re.search(_HASH, text) or is_key_as_numbers(text):
        signs.append(Evidence.PASSWORD)
    return max(signs, default=Evidence.NONE)


def _of_commands(text: str) -> Iterator[Evidence]:
    """A word after an option is as often prose or a name, so only one with a digit or a sign in it counts in full."""
    places = list(tokens.passwords_in_commands(text))
    lower = text.lower()
    if "identified " in lower or " password '" in lower:
        places += [match.span(1) for match in re.finditer(_IN_SQL, lower)]
    for start, end in places:
        value = text[start:end]
        if not re.match(r"\$[A-Za-z_\d]|[\d:]+$", value):  # a variable, or ports
            strongest = Evidence.PASSWORD if re.search(r"[\d!#@]", value) else Evidence.WEAK
            yield min(_of_password(value, is_code=True), strongest)


def _of_tokens(text: str, is_code: bool) -> Iterator[Evidence]:
    for token in tokens.tokens_in(text):
        if token.startswith("-----BEGIN"):
            # Code that handles keys has their first line too, but no body after it.
            has_body = re.match(r"(?s).{20,300}?[A-Za-z0-9+/]{40}", token)
            if has_body or (not is_code and "..." not in token and re.search("(?m)^-----BEGIN", text)):
                yield Evidence.TOKEN
        elif not tokens.holds_token(token):  # it was a secret only by its place in a URL
            yield Evidence.NONE if token == "password" else _of_password(token, is_code)
        elif is_code and not re.search(r"\d|[A-Za-z]{16}", token):  # a name, such as a style's `sk-circle-fadeDelay`
            yield Evidence.WEAK
        elif re.search(_AS_IN_TESTS, token):
            yield Evidence.PASSWORD
        else:
            yield Evidence.TOKEN


def _of_assignments(text: str, is_code: bool) -> Iterator[Evidence]:
    lower = text.lower()
    for key, start in _keys_in(lower):
        if key == "authorization":
            if header := re.compile(_HEADER).match(text, start):
                yield _of_key(header[1])
        elif match := re.compile(_ASSIGNED).match(lower, start + len(key)):
            before = lower[max(start - 40, 0) : start]
            if _is_secret_name(before, key, is_code) and (value := _literal(text, match, before, is_code)):
                yield _of_password(value, is_code) if key in _PASSWORD_KEYS else _of_key(value)


def _keys_in(lower: str) -> Iterator[tuple[str, int]]:
    """Each key that something may be assigned to, and where it starts."""
    for stem, expression in _KEYS.items():
        if (first := lower.find(stem)) >= 0:
            yield from ((match[0], match.start()) for match in expression.finditer(lower, first))


def _is_secret_name(before: str, key: str, is_code: bool) -> bool:
    """Whether a name that ends in `key` is a secret's: not `bypass`, a compiler's `pass` or a `cache_key`."""
    if key in ("pass", "pwd"):
        return before.endswith(("db", "smtp", "store", "key", "_", ".", "-")) or not (is_code or before[-1:].isalpha())
    return key != "key" or before.rstrip("_- ").endswith(_BEFORE_KEY)


def _literal(text: str, match: re.Match[str], before: str, is_code: bool) -> str:
    """The value that is assigned, if it is a literal."""
    group = next(name for name in ("quoted", "bare", "element", "attribute") if match[name])
    value = text[match.start(group) : match.end(group)]
    if match["sign"] == "," and "define" not in before:  # PHP's way; any other comma makes a list
        return ""
    if group != "bare":
        return value
    if is_code:  # only a shell assigns a bare word, and with no spaces round the sign
        is_shell = match[0].startswith(f"={match[group]}") and re.search(r"(?:^|\n|export |env |set )\w*$", before)
        return value if is_shell and re.fullmatch(r"[^(\[.,$]+", value) else ""
    is_expression = re.fullmatch(r"[A-Za-z_]+(?:\.[A-Za-z_]+)+|[\w.]+[(\[].*|.*[,{]", value)
    return "" if is_expression else value


def _of_password(value: str, is_code: bool) -> Evidence:
    if re.search(_PLACEHOLDER, value):
        return Evidence.NONE
    is_label = re.fullmatch(r"(?i:[a-z_.:#/-]*(?:pass|pwd|secret)[a-z_.:/-]*)|[A-Z]+(?:_[A-Z]+)+", value)
    is_phrase = " " in value or _NOT_ASCII in value or not re.search(r"\w", value) or "\\" in value
    is_word = value.isalpha() and len(value) < 14 and (is_code or value.istitle() or value in _USUAL_DEFAULTS)
    return Evidence.WEAK if is_label or is_phrase or is_word or len(value) < 6 else Evidence.PASSWORD


def _of_key(value: str) -> Evidence:
    """A `token` or a `secret` is as often a parser's or a name, so its value must look random."""
    if re.search(_PLACEHOLDER, value) or " " in value or len(value) < 8:
        return Evidence.NONE
    is_random = len(value) >= 16 and len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]", value)) >= 3
    return Evidence.PASSWORD if is_random else Evidence.WEAK
