"""Tells whether a small git-ignored file may be let in, when nothing in it is known for a secret.

Most secrets have no known form. So these checks ask the opposite: whether a file is plainly something else.
"""

import re

_HANDWRITTEN_UP_TO = 8 << 10  # bytes of source; a file of local settings is short, and much generated code is not
_NOTE_UP_TO = 2 << 10
_LONG_LINE = 500
_HEAD = 600  # characters, in which a generator signs its work
_CONTEXT = 120  # characters before a literal, in which its purpose is sought
_MAX_WORD = 40  # characters in a column's name, or in a password that someone types
_SIGNED = r"(?i)generated (?:\w+ ){0,2}(?:by|from|with|file|code)|auto-?generated|@generated|do not (?:edit|modify)"
_COMPILED = ("sourceMappingURL=", "__esModule")
_CREDENTIALS = (
    r"(?i)passw|passphrase|passcode|secret|credential|mnemonic|seed phrase|(?:recovery|backup) (?:code|key|phrase)"
    r"|(?:api|access|private|licen[sc]e|product|unseal)[ _-]?key|(?<![a-z])(?:pw|pwd|psk|pin|pass|login|token) ?[:=]"
)
_SIGNING_IN = r"(?i)connect|login|auth|pass|pw|key|token|secret|cred|smtp|ftp|imap|ldap|sql|pdo|user|admin|wifi"
_DIGEST_LINE = r"(?i)sha-?\d|\bsha\b|md5[:=]|hash|commit|revision|checksum|digest|integrity|version|guid|uuid|git\b"
_SECRET_COLUMN = r"(?i)pass(?:word|wd|phrase)|secret|(?:api|access|private|auth|refresh)[ _-]?(?:key|token)|\bpwd?\b"
# A version, a time or a number, a plain name, a path or markup, or a file's name.
_NO_SECRET = r"(?i)[\w@/=-]{0,40}\d\.\d[\w.+~-]*|[\d:TZ.+-]+|[a-z]{1,12}|[.#/<{\[].*|[\w/-]+\.[a-z]{1,4}"
_QUOTED_LITERAL = r"""["'`]([^\s"'`]{8,})(?=["'`])"""
_BARE_LITERAL = r"""[\s"'=:]([^\s"'=:$][^\s"']{7,})"""
_LONG_WORD = r"""[^\s"'`<>,;=:|]{8,}"""
_WORD_AND_NUMBER = r"[A-Za-z]{6,}\d{2,4}"
_PASSPHRASE = r"(?:[a-z]{3,12} ){3,23}[a-z]{3,12}"  # 4 to 24 words
_BASE64_LINES = r"(?:-----BEGIN .*\s+)?(?:[A-Za-z0-9+/=]{40,}+\s*+)++[\w+/=\s]{0,60}+(?:-----END .*\s*)?"
_SQL_ROWS = r"(?im)^(?:insert into|copy .* from stdin)"
_NOT_RANDOM = r"(?i)abcdef|012345|^data:|\.[a-z]\w{0,4}$"  # an alphabet, a picture or a built file's name
_LICENCE_KEY = r"[A-Z0-9]{4,6}(?:-[A-Z0-9]{4,6}){3,}"
_HAS_LETTERS_AND_DIGIT = r"(?=.*[a-z]{2})(?=.*\d)[A-Za-z0-9][\w!#$%&*@^?+-]+"
# A sign, though not the `@` of a version; two capitalised words and a number; or one and a year.
_MEETS_PASSWORD_RULE = r"[!#$%&*^?]|@(?!\d+$)|^[A-Z][a-z]+[-_]?[A-Z][a-z]+\S*\d\d$|^[A-Z][a-z]+\d{4}$"


def is_plain_source(code: str, *, has_bare_words: bool) -> bool:
    """Tells whether no literal in source could be a secret. Shell and make need no quotes round one."""
    for match in re.finditer(_BARE_LITERAL if has_bare_words else _QUOTED_LITERAL, code):
        literal = match[1]
        before = code[max(match.start() - _CONTEXT, 0) : match.start(1)]
        may_be_password = _is_chosen_password(literal) or re.fullmatch(_WORD_AND_NUMBER, literal)
        if may_be_password and re.search(_SIGNING_IN, before):
            return False
        _, _, before_on_line = before.rpartition("\n")
        if _has_random_word(literal) and not re.search(_DIGEST_LINE, before_on_line):
            return False
    return True


def is_generated(code: str) -> bool:
    """Tells whether source is long, minified or signed by the program that wrote it."""
    if len(code) > _HANDWRITTEN_UP_TO or is_signed(code) or any(mark in code for mark in _COMPILED):
        return True
    return any(len(line) > _LONG_LINE for line in code.splitlines())


def is_plain_text(text: str) -> bool:
    """Tells whether notes, or a file of no known type, neither speak of credentials nor hold what could be one."""
    if re.search(r"[\0-\x08]", text):  # bytes of no known format, as a session or a raw key is
        return False
    # A short note needs only one of the two signs. A long document often has one, and seldom both.
    speaks_of_credentials = bool(re.search(_CREDENTIALS, text))
    if len(text) <= _NOTE_UP_TO:
        return not speaks_of_credentials and (is_signed(text) or not _has_possible_secret(text))
    return not speaks_of_credentials or is_signed(text) or not _has_possible_secret(text)


def is_plain_data(text: str) -> bool:
    """Tells whether data is harmless. It is full of ids, so only a few records that speak of credentials are not."""
    if len(text) > _NOTE_UP_TO or not re.search(f"{_CREDENTIALS}|token|cookie|licen[sc]e", text):
        return True
    return not _has_possible_secret(text)


def is_lone_value(text: str) -> bool:
    """Tells whether a file is just a passphrase, or one word that is not a version, a number, a path or a name."""
    line = text.strip()
    if re.fullmatch(_PASSPHRASE, line):
        return True
    is_one_word = bool(re.fullmatch(r"\S{8,500}", line))
    return is_one_word and not re.fullmatch(_NO_SECRET, line)


def is_encoded(text: str) -> bool:
    """Tells whether a file is only base64 or hex, bare or in armour, as a key of any length is."""
    return bool(re.fullmatch(_BASE64_LINES, text))


def is_plain_table(text: str) -> bool:
    """Tells whether no column of a CSV file is for credentials."""
    heading, _, _ = text.lstrip().partition("\n")
    columns = re.split(r"[,;\t]", heading)
    return not any(len(column) < _MAX_WORD and re.search(_SECRET_COLUMN, column) for column in columns)


def is_plain_sql(text: str) -> bool:
    """Tells whether SQL puts no rows in a table of credentials. A schema alone is plain."""
    return not (re.search(_SQL_ROWS, text) and re.search(_SECRET_COLUMN, text))


def is_signed(text: str) -> bool:
    """Tells whether a file's first lines say that a program wrote it."""
    return bool(re.search(_SIGNED, text[:_HEAD]))


def _has_possible_secret(text: str) -> bool:
    for line in text.splitlines():
        words = [word.strip("*()[].") for word in re.findall(_LONG_WORD, line)]
        if any(map(_is_chosen_password, words)):
            return True
        if any(map(_has_random_word, words)) and not re.search(_DIGEST_LINE, line):
            return True
    return False


def _has_random_word(text: str) -> bool:
    """Tells whether letters and digits, or small and capital letters, alternate as they do in no name."""
    if re.search(_NOT_RANDOM, text):
        return False
    for word in re.findall(r"[A-Za-z0-9]{10,}", text):
        letter_digit_changes = len(re.findall(r"(?=[A-Za-z]\d|\d[A-Za-z])", word))
        if letter_digit_changes >= 4 and not word.startswith("0x0"):  # that would be an address
            return True
        if len(word) >= 16:
            case_changes = len(re.findall(r"[a-z][A-Z]", word))
            if case_changes * 5 > len(word):
                return True
    return bool(re.fullmatch(_LICENCE_KEY, text))


def _is_chosen_password(word: str) -> bool:
    """Tells whether a word is what people make up to satisfy a password rule: `Maple#Door41`, `winter2031!`."""
    if len(word) > _MAX_WORD or not re.fullmatch(_HAS_LETTERS_AND_DIGIT, word):
        return False
    return bool(re.search(_MEETS_PASSWORD_RULE, word))
