"""Finds the signs of a secret in a small file's content."""

import re
from collections.abc import Iterator
from enum import IntEnum

from cloche_policy import tokens


class Evidence(IntEnum):
    """Says how strong a sign of a secret is."""

    NONE = 0
    WEAK = 1  # may as well be a label or a default
    PASSWORD = 2  # real, unless the file is a test or an example
    TOKEN = 3  # real, wherever it is


# Java's two keystores, KeePass, git-crypt, and DER's PKCS #12, PKCS #8, PKCS #1 and SEC 1.
_KEYSTORE = (
    rb"(?s)\xfe\xed\xfe\xed|\xce\xce\xce\xce|\x03\xd9\xa2\x9a|\0GITCRYPTKEY"
    rb"|\x30(?:\x82..|\x81?.)\x02\x01(?:\x03\x30|\x00[\x30\x02]|\x01\x04)"
)
_PASSWORD_KEYS = ("password", "passwd", "passphrase", "pass", "pwd")
# Each stem, and its endings. One search for each is far quicker than one expression for all.
_ENDINGS = {"pass": "word|wd|phrase", "pwd": "", "secret": "", "token": "", "key": "-data", "auth": "orization"}
_KEYS = {stem: re.compile(rf"""{stem}(?:{endings})?(?=["'\]>]|[ \t]*[:=,?])""") for stem, endings in _ENDINGS.items()}
# The words that make a `key` a secret one.
_BEFORE_KEY = ("secret", "api", "access", "private", "license", "encryption", "signing", "master", "app", "auth")
_MAX_NAME = 40  # characters before a key, in which the rest of its name is sought
# What follows a key when something is assigned to it.
_ASSIGNED = (
    r"""(?m)["'\]]{0,2}(?:[ \t]*:[ \t]*&?(?:str|string))?"""  # the end of a quoted name, and a type
    r"""[ \t]*(?P<sign>=>|[:?]=|[:=]|,(?=[ \t]*['"]))[ \t]*"""
    r"""(?:(?P<quote>["'])(?P<quoted>[^\n]{4,200}?)(?P=quote)"""
    r"""|(?P<bare>[^\s"';]{4,200})(?=;|[ \t]*(?:\s#|\s\w+=|\r?$)))"""  # a word that ends the statement
    r"""|>(?P<element>[^\s<]{4,200})</|"[ \t]+value="(?P<attribute>[^"\n]{4,200})\""""  # XML
)
_AUTHORIZATION_HEADER = r"""(?i)authorization["']?[:=] ?["']?(?:bearer|basic|token) ([\w.~+/=-]{8,200})"""
# A password's hash as crypt(3) writes it, and SQL that sets a password.
_HASH = r"\$(?:2[aby]\$\d\d\$[./\w]{53}|(?:[156y]|apr1|argon2id?)\$[\w./=,$+]{30})"
_IN_SQL = r"(?:identified (?:with \w+ )?by|(?:with|login|encrypted) password) '([^'\n]{4,200})'"
# A variable, a path, a template's slot, a word that asks to be replaced, or a keyword.
_PLACEHOLDER = (
    r"(?i)^(?:[$%<@{\[(=!&*/~]|\.\.?/)(?![^\W_]*\d)|\$[{(]|\{\w*\}|\{\{|<.*>|example|change.?(?:me|this|it)|your|xxxx|\*\*\*"
    r"|\.\.\.|placeholder|redacted|dummy|replace|^(?:true|false|null|none|undefined|todo|string|required|optional)$"
)
_AS_IN_TESTS = r"^eyJ|(?i:example|fake|dummy|secret|abcdef|12345|xxxxx|00000)"  # expired JWTs, and typed-in tokens
# 16 to 512 printable characters with a digit and a letter, which are neither a version nor an absolute path.
_LONE_KEY = r"(?=.*\d)(?=.*[A-Za-z])(?!.*\d\.\d)[!-.0-~][!-~]{15,511}"
_LIST_OF_32_TO_64_NUMBERS = r"\s*\[(?:\s*\d{1,3}\s*,){31,63}\s*\d{1,3}\s*\]\s*"
_VARIABLE_LINE = r"(?:export )?[A-Za-z_][\w.-]* ?=(?!=)"
_VARIABLE_OR_PORTS = r"\$[A-Za-z_\d]|[\d:]+$"
_PEM_WITH_BODY = r"(?s).{20,300}?[A-Za-z0-9+/]{40}"
_START_OF_SHELL_ASSIGNMENT = r"(?:^|\n|export |env |set )\w*$"
_SHELL_LITERAL = r"[^(\[.,$]+"
_EXPRESSION = r"[A-Za-z_]+(?:\.[A-Za-z_]+)+|[\w.]+[(\[].*|.*[,{]"  # an attribute, a call or an index, or an open list
_LABEL = r"(?i:[a-z_.:#/-]*(?:pass|pwd|secret)[a-z_.:/-]*)|[A-Z]+(?:_[A-Z]+)+"  # `password_hash`, or `DB_KEY`
_LETTER_BESIDE_DIGIT = r"[A-Za-z]\d|\d[A-Za-z]"
_INNER_TESTS = ("#[test]", "#[cfg(test)]", "/// ```", " >>> ")
_USUAL_DEFAULTS = ("postgres", "mysql", "root", "admin", "guest", "user", "test", "write", "read", "inherit")
_NOT_ASCII = "\x7f"
_TO_ASCII = bytes(min(byte, ord(_NOT_ASCII)) for byte in range(256))


def as_ascii(data: bytes) -> str:
    """Decodes data with a stand-in for each byte that is not ASCII. Pure ASCII is several times quicker to search."""
    return data.translate(_TO_ASCII).decode("ascii")


def is_keystore(data: bytes) -> bool:
    """Tells whether a file starts as a binary keystore or private key does."""
    return bool(re.match(_KEYSTORE, data))


def is_lone_key(text: str) -> bool:
    """Tells whether a file is just one random-looking word, as a key that a program reads whole is."""
    word = text.strip()
    return bool(re.fullmatch(_LONE_KEY, word)) and not word.startswith(("{", "["))


def is_key_as_numbers(text: str) -> bool:
    """Tells whether a file is just a JSON list of 32 or 64 bytes, too varied to be counts or labels."""
    if not re.fullmatch(_LIST_OF_32_TO_64_NUMBERS, text):
        return False
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    is_varied = len(set(numbers)) * 2 > len(numbers) and numbers != sorted(numbers)
    return len(numbers) in (32, 64) and 128 <= max(numbers) < 256 and is_varied


def is_environment(text: str) -> bool:
    """Tells whether a file has only `NAME=value` lines, sections and comments, whatever it is called."""
    lines = [line.strip() for line in text.splitlines()]
    statements = [line for line in lines if line and not line.startswith(("#", ";", "["))]
    return bool(statements) and all(re.match(_VARIABLE_LINE, line) for line in statements)


def has_inner_tests(code: str) -> bool:
    """Tells whether source carries its own tests or examples, as Rust's and Python's often does."""
    return any(mark in code for mark in _INNER_TESTS)


def evidence(text: str, *, is_code: bool) -> Evidence:
    """Finds the strongest sign of a secret in a text. In code, only what is quoted is a literal."""
    signs = [_of_token(token, text, is_code=is_code) for token in tokens.tokens_in(text)]
    signs += _of_assignments(text, is_code=is_code)
    signs += _of_commands(text)
    if re.search(_HASH, text) or is_key_as_numbers(text):
        signs.append(Evidence.PASSWORD)
    return max(signs, default=Evidence.NONE)


def _of_token(token: str, text: str, *, is_code: bool) -> Evidence:
    if token.startswith("-----BEGIN"):
        return Evidence.TOKEN if _is_private_key(token, text, is_code=is_code) else Evidence.NONE
    if not tokens.holds_token(token):  # it was a secret only by its place in a URL
        return Evidence.NONE if token == "password" else _of_password(token, is_code=is_code)
    if is_code and not re.search(r"\d|[A-Za-z]{16}", token):  # a name, such as a style's `sk-circle-fadeDelay`
        return Evidence.WEAK
    if re.search(_AS_IN_TESTS, token):
        return Evidence.PASSWORD
    return Evidence.TOKEN


def _is_private_key(block: str, text: str, *, is_code: bool) -> bool:
    """Tells a key from code that handles keys, which has their first line too, but no body after it."""
    if re.match(_PEM_WITH_BODY, block):
        return True
    if is_code or "..." in block:
        return False
    return bool(re.search("(?m)^-----BEGIN", text))


def _of_commands(text: str) -> Iterator[Evidence]:
    """Weighs the passwords on command lines and in SQL."""
    spans = list(tokens.passwords_in_commands(text))
    lower = text.lower()
    if "identified " in lower or " password '" in lower:  # quicker than the expression
        spans += [match.span(1) for match in re.finditer(_IN_SQL, lower)]
    for start, end in spans:
        value = text[start:end]
        if re.match(_VARIABLE_OR_PORTS, value):
            continue
        # A word after an option is as often prose or a name, so only one with a digit or a sign in it counts in full.
        at_most = Evidence.PASSWORD if re.search(r"[\d!#@]", value) else Evidence.WEAK
        yield min(_of_password(value, is_code=True), at_most)


def _of_assignments(text: str, *, is_code: bool) -> Iterator[Evidence]:
    """Weighs what is assigned to each name that ends in `password`, `token` or the like."""
    lower = text.lower()
    for key_match in _keys_in(lower):
        key = key_match.group()
        start = key_match.start()
        if key == "authorization":
            if header := re.compile(_AUTHORIZATION_HEADER).match(text, start):
                yield _of_key(header[1])
            continue
        assignment = re.compile(_ASSIGNED).match(lower, key_match.end())
        if not assignment:
            continue
        before = lower[max(start - _MAX_NAME, 0) : start]
        if not _is_secret_name(before, key, is_code=is_code):
            continue
        if value := _literal(text, assignment, before, is_code=is_code):
            yield _of_password(value, is_code=is_code) if key in _PASSWORD_KEYS else _of_key(value)


def _keys_in(lower: str) -> Iterator[re.Match[str]]:
    """Finds each key that something may be assigned to."""
    for stem, expression in _KEYS.items():
        first = lower.find(stem)
        if first != -1:
            yield from expression.finditer(lower, first)


def _is_secret_name(before: str, key: str, *, is_code: bool) -> bool:
    """Tells whether a name that ends in `key` is a secret's: not `bypass`, a compiler's `pass` or a `cache_key`."""
    if key in ("pass", "pwd"):
        if before.endswith(("db", "smtp", "store", "key", "_", ".", "-")):
            return True
        is_end_of_word = before[-1:].isalpha()
        return not is_code and not is_end_of_word
    if key == "key":
        return before.rstrip("_- ").endswith(_BEFORE_KEY)
    return True


def _literal(text: str, assignment: re.Match[str], before: str, *, is_code: bool) -> str:
    """Gives the value that is assigned if it is a literal, and otherwise nothing."""
    if assignment["sign"] == "," and "define" not in before:  # PHP's way; any other comma makes a list
        return ""
    form = next(name for name in ("quoted", "bare", "element", "attribute") if assignment[name])
    value = text[assignment.start(form) : assignment.end(form)]  # the match is of the text in lower case
    if form != "bare":
        return value
    if not is_code:
        return "" if re.fullmatch(_EXPRESSION, value) else value
    # Only a shell assigns a bare word, and with no spaces round the sign.
    is_unspaced = assignment.group().startswith(f"={assignment['bare']}")
    if is_unspaced and re.search(_START_OF_SHELL_ASSIGNMENT, before) and re.fullmatch(_SHELL_LITERAL, value):
        return value
    return ""


def _of_password(value: str, *, is_code: bool) -> Evidence:
    if re.search(_PLACEHOLDER, value):
        return Evidence.NONE
    is_phrase = " " in value or _NOT_ASCII in value or not re.search(r"\w", value) or "\\" in value
    is_word = value.isalpha() and len(value) < 14 and (is_code or value.istitle() or value in _USUAL_DEFAULTS)
    if is_phrase or is_word or len(value) < 6 or re.fullmatch(_LABEL, value):
        return Evidence.WEAK
    return Evidence.PASSWORD


def _of_key(value: str) -> Evidence:
    """Asks that a value look random, since a `token` or a `secret` is as often a parser's or a name."""
    if re.search(_PLACEHOLDER, value) or " " in value or len(value) < 8:
        return Evidence.NONE
    is_random = len(value) >= 16 and len(re.findall(_LETTER_BESIDE_DIGIT, value)) >= 3
    return Evidence.PASSWORD if is_random else Evidence.WEAK
