"""What a small git-ignored file must look like to be let in, when nothing in it is known for a secret.

Most secrets have no known form. So these checks ask the opposite: whether a file is plainly something else.
"""

import re

_HANDWRITTEN_UP_TO = 8 << 10  # bytes of source; a file of local settings is short, and much generated code is not
_NOTE_UP_TO = 2 << 10
_LONG_LINE = 500
_HEAD = 600  # characters, in which a generator signs its work
_SIGNED = r"(?i)generated (?:\w+ ){0,2}(?:by|from|with|file|code)|auto-?generated|@generated|do not (?:edit|modify)"
_COMPILED = ("sourceMappingURL=", "__esModule")
_CREDENTIALS = (
    r"(?i)passw|passphrase|passcode|secret|credential|mnemonic|seed phrase|(?:recovery|backup) (?:code|key|phrase)"
    r"|(?:api|access|private|licen[sc]e|product|unseal)[ _-]?key|(?<![a-z])(?:pw|pwd|psk|pin|pass|login|token) ?[:=]"
)
_SIGNING_IN = r"(?i)connect|login|auth|pass|pw|key|token|secret|cred|smtp|ftp|imap|ldap|sql|pdo|user|admin|wifi"
_DIGEST_LINE = r"(?i)sha-?\d|\bsha\b|md5[:=]|hash|commit|revision|checksum|digest|integrity|version|guid|uuid|git\b"
_SECRET_COLUMN = r"(?i)pass(?:word|wd|phrase)|secret|(?:api|access|private|auth|refresh)[ _-]?(?:key|token)|\bpwd?\b"
_NO_SECRET = r"(?i)[\w@/=-]{0,40}\d\.\d[\w.+~-]*|[\d:TZ.+-]+|[a-z]{1,12}|[.#/<{\[].*|[\w/-]+\.[a-z]{1,4}"


def is_plain_source(code: str, *, has_bare_words: bool) -> bool:
    """Whether no literal in it could be a secret. Shell and make need no quotes round one."""
    literal = r"""["'`]([^\s"'`]{8,})(?=["'`])"""
    if has_bare_words:
        literal = r"""[\s"'=:]([^\s"'=:$][^\s"']{7,})"""
    for match in re.finditer(literal, code):
        before = code[max(match.start() - 120, 0) : match.start(1)]
        is_password = _is_chosen_password(match[1]) or re.fullmatch(r"[A-Za-z]{6,}\d{2,4}", match[1])
        if is_password and re.search(_SIGNING_IN, before):
            return False
        if _has_random_word(match[1]) and not re.search(_DIGEST_LINE, before.rpartition("\n")[2]):
            return False
    return True


def is_generated(code: str) -> bool:
    """Whether source is long, minified or signed by the program that wrote it."""
    if len(code) > _HANDWRITTEN_UP_TO or is_signed(code) or any(mark in code for mark in _COMPILED):
        return True
    return any(len(line) > _LONG_LINE for line in code.splitlines())


def is_plain_text(text: str) -> bool:
    """Whether notes, or a file of no known type, neither speak of credentials nor hold a word that could be one."""
    if re.search(r"[\0-\x08]", text):  # bytes of no known format, as a session or a raw key is
        return False
    # A short note needs only one of the two signs. A long document often has one, and seldom both.
    speaks_of_credentials = bool(re.search(_CREDENTIALS, text))
    if len(text) <= _NOTE_UP_TO:
        return not speaks_of_credentials and (is_signed(text) or not _has_possible_secret(text))
    return not speaks_of_credentials or is_signed(text) or not _has_possible_secret(text)


def is_plain_data(text: str) -> bool:
    """Data is full of ids, so only a few records that also speak of credentials are in doubt."""
    if len(text) > _NOTE_UP_TO or not re.search(f"{_CREDENTIALS}|token|cookie|licen[sc]e", text):
        return True
    return not _has_possible_secret(text)


def is_lone_value(text: str) -> bool:
    """Whether a file is just a passphrase, or one word that is not a version, a number, a path or a plain name."""
    line = text.strip()
    if re.fullmatch(r"(?:[a-z]{3,12} ){3,23}[a-z]{3,12}", line):
        return True
    return bool(re.fullmatch(r"\S{8,500}", line)) and not re.fullmatch(_NO_SECRET, line)


def is_encoded(text: str) -> bool:
    """Whether a file is only base64 or hex, bare or in armour, as a key of any length is."""
    return bool(
        re.fullmatch(r"(?:-----BEGIN .*\s+)?(?:[A-Za-z0-9+/=]{40,}+\s*+)++[\w+/=\s]{0,60}+(?:-----END .*\s*)?", text)
    )


def is_plain_table(text: str) -> bool:
    """Whether no column of a CSV file is for credentials."""
    heading = text.lstrip().partition("\n")[0]
    return not any(len(name) < 40 and re.search(_SECRET_COLUMN, name) for name in re.split(r"[,;\t]", heading))


def is_plain_sql(text: str) -> bool:
    """Whether it puts no rows in a table of credentials. A schema alone is plain."""
    has_rows = re.search(r"(?im)^(?:insert into|copy .* from stdin)", text)
    return not (has_rows and re.search(_SECRET_COLUMN, text))


def is_signed(text: str) -> bool:
    """Whether its first lines say that a program wrote it."""
    return bool(re.search(_SIGNED, text[:_HEAD]))


def _has_possible_secret(text: str) -> bool:
    for line in text.splitlines():
        words = [word.strip("*()[].") for word in re.findall(r"""[^\s"'`<>,;=:|]{8,}""", line)]
        if any(map(_is_chosen_password, words)):
            return True
        if any(map(_has_random_word, words)) and not re.search(_DIGEST_LINE, line):
            return True
    return False


def _has_random_word(text: str) -> bool:
    """Whether letters and digits, or small and capital letters, alternate as they do in no name."""
    if re.search(r"(?i)abcdef|012345|^data:|\.[a-z]\w{0,4}$", text):  # an alphabet, a picture or a built file's name
        return False
    for word in re.findall(r"[A-Za-z0-9]{10,}", text):
        if len(re.findall(r"(?=[A-Za-z]\d|\d[A-Za-z])", word)) >= 4 and not word.startswith("0x0"):
            return True
        if len(word) >= 16 and len(re.findall(r"[a-z][A-Z]", word)) * 5 > len(word):
            return True
    in_groups = re.fullmatch(r"[A-Z0-9]{4,6}(?:-[A-Z0-9]{4,6}){3,}", text)  # as a licence key is written
    return bool(in_groups)


def _is_chosen_password(word: str) -> bool:
    """Whether it is what people make up to satisfy a password rule: `Maple#Door41`, `winter2031!`."""
    if len(word) > 40 or not re.fullmatch(r"(?=.*[a-z]{2})(?=.*\d)[A-Za-z0-9][\w!#$%&*@^?+-]+", word):
        return False
    return bool(re.search(r"[!#$%&*^?]|@(?!\d+$)|^[A-Z][a-z]+[-_]?[A-Z][a-z]+\S*\d\d$|^[A-Z][a-z]+\d{4}$", word))
