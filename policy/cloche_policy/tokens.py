"""Recognises secrets by their form: private keys, known kinds of token, webhook URLs and passwords in URLs.

Most prefixes, alphabets and lengths are facts from the rule set of gitleaks (https://github.com/gitleaks/gitleaks).
Lengths here are lower bounds, since issuers lengthen their tokens and a secret must be found whole.

An expression is compiled only once its prefix has been seen, which keeps ordinary text cheap. Each either has bounded
repeats or cannot fail after its unbounded one, which keeps hostile text linear.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

_ALNUM = "[A-Za-z0-9]"
_HEX = "[A-Fa-f0-9]"
_URL_SAFE = "[A-Za-z0-9_-]"
_BASE64 = "[A-Za-z0-9+/=]"
_URL_PATH = "[A-Za-z0-9_/@%=+-]"

# Each row of these tables is a pair: prefixes with spaces between them, and an expression for what follows.
# These count even in the middle of a word.
_DISTINCT = (
    ("ghp_ gho_ ghu_ ghs_ ghr_", f"{_ALNUM}{{30}}{_URL_SAFE}*"),
    ("github_pat_", f"{_URL_SAFE}{{20,}}"),
    (
        "glpat- gldt- glrt- glptt- glcbt- glft- glffct- glimt- glagent- gloas- glsoat- GR1348941",
        rf"{_URL_SAFE}{{16,}}(?:\.[a-z0-9]+){{0,2}}",
    ),
    ("xoxa- xoxb- xoxe- xoxo- xoxp- xoxr- xoxs-", f"{_URL_SAFE}{{10,}}"),
    ("sk-ant-api sk-ant-admin sk-ant-oat sk-ant-ort sk-proj- sk-svcacct- sk-or-v1-", f"{_URL_SAFE}{{16,}}"),
    ("pypi-AgE HRKU- GOCSPX- dckr_pat_ fio-u- sq0atp- sq0csp- sb_secret_ xkeysib- PMAK-", f"{_URL_SAFE}{{20,}}"),
    ("dop_v1_ doo_v1_ dor_v1_ shpat_ shpca_ shppa_ shpss_ rubygems_ sntryu_ shippo_live_", f"{_HEX}{{32,}}"),
    ("lin_api_ CLOJARS_ AGE-SECRET-KEY-1 pplx- api_org_ rdme_", f"{_ALNUM}{{32,}}"),
    ("pscale_tkn_ pscale_pw_ pscale_oauth_ duffel_live_ glsa_ lsv2_pt_ lsv2_sk_", f"{_URL_SAFE}{{32,}}"),
    ("ops_eyJ sntrys_eyJ bedrock-api-key- AccountKey= SharedAccessKey=", "[A-Za-z0-9+/=_-]{40,}"),
    (".atlasv1.", f"{_URL_SAFE}{{60,}}"),
    ("AKIA ASIA ABIA ACCA", f"(?![ACGT]{{16}})[A-Z0-9]{{16}}(?!{_ALNUM})(?<![A-Z0-9]{{21}})"),  # not a gene
)
# These begin a word, since they also end ordinary ones: `task-`, `network_test_`.
_AT_WORD_START = (
    ("ghp_ gho_ ghu_ ghs_ ghr_", r"[A-Za-z0-9_]{16,}"),
    # Not `sk-learn-style-estimators`, nor SSH's key type `sk-ecdsa-sha2-nistp256`.
    ("sk-", f"(?!ecdsa-|ssh-)(?=[a-z_-]{{0,40}}[A-Z0-9]|[a-z]{{20}}){_URL_SAFE}{{16,}}"),
    ("sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_ whsec_", f"{_ALNUM}{{10}}[A-Za-z0-9+/=_]*"),
    ("npm_ hf_ gsk_ xai- r8_ pnu_ ntn_ nfp_ ico- p8e- EZAK dp.pt. dp.st. dp.sa.", f"{_ALNUM}{{30,}}"),
    ("dapi pul- sbp_ sgp_ sgp_local_", f"{_HEX}{{32}}{_URL_SAFE}*"),
    ("AIza", f"{_URL_SAFE}{{30,}}"),
    ("ya29. fo1_ hvs. hvb. sha256~ tk-us- ATATT3", "[A-Za-z0-9_=-]{24,}"),
    ("xapp-", f"[0-9]-{_URL_SAFE}{{16,}}"),
    ("tskey-auth- tskey-api- tskey-client-", f"{_URL_SAFE}{{16,}}"),
    ("AKCp cmVmd eyJrIjoi", f"{_ALNUM}{{59,}}=*"),
    ("glc_ fm1a_ fm1r_ fm2_", f"{_BASE64}{{32,}}"),
    ("ABSK", f"{_BASE64}{{109,}}"),
    ("LTAI", f"{_ALNUM}{{20}}(?!{_ALNUM})"),
    ("SK", f"[a-f0-9]{{32}}(?!{_ALNUM})"),
    ("A3-", "[A-Z0-9]{6}-[A-Z0-9-]{29,30}"),
    ("SG.", rf"{_URL_SAFE}{{16,32}}\.{_URL_SAFE}{{16,}}"),
    ("dt0c01.", rf"{_ALNUM}{{24}}\.{_ALNUM}{{64}}"),
)
_WEBHOOKS = (
    "hooks.slack.com/services/ hooks.slack.com/workflows/ hooks.slack.com/triggers/ hooks.zapier.com/hooks/ "
    "discord.com/api/webhooks/ discordapp.com/api/webhooks/ .webhook.office.com/webhookb2/ outlook.office.com/webhook/"
)
# Each of the rest has a clue that is quick to look for. Where there is a group, it is the secret.
_IN_LONG_WORDS = (
    ("PuTTY-User-Key-File-", r"(?s)PuTTY-User-Key-File-\d: .*"),
    # `-----BEGIN … PRIVATE` in base64, at each alignment.
    ("LS0tLS1CRUdJTi", f"LS0tLS1CRUdJTi{_BASE64}{{0,16}}(?:UklWQVRF|SSVZBVEU|BSSVZBVE|FBSSVZB|UFJJVkFU){_BASE64}*"),
    (".eyJ", rf"eyJ(?:(?!eyJ){_URL_SAFE}){{8,4096}}\.eyJ{_URL_SAFE}+(?:\.{_URL_SAFE}*)?"),  # a JSON web token
    ("Q~", r"[\w~.]{3}\dQ~[\w~.-]{31,}"),  # Microsoft Entra
    ("chat.googleapis.com/", rf"chat\.googleapis\.com/v1/spaces/\S{{1,200}}?token=({_URL_PATH}{{8,}})"),
)
_OTHERS = (
    ("PRIVATE KEY", r"(?s)-----BEGIN[ A-Z0-9]{0,40} PRIVATE KEY(?: BLOCK)?-----.*?(?:-----END[ A-Z0-9]{0,60}-----|\Z)"),
    (":AA", rf"(?<!\d)\d{{8,10}}:AA{_URL_SAFE}{{32,}}"),  # Telegram
    ("sig=", f"[?&]sig=({_URL_PATH}{{40,}})"),  # Azure's signed URLs, which Teams' webhooks now are
    # A password in a URL. `$NAME`, `{name}`, `<name>`, `%s` and `***` stand for a password, and are not one.
    ("@", r"""://[^\s/:"'?#]{0,256}+:(?!\$[{(A-Z_]|[{<]|%[s(]|#\{|\*+@)([^\s/"]{1,2048})@"""),
)
# A program's name or an option, and what comes between it and a password on a command line.
_SAME_COMMAND = r"\b[^\n|;&]{0,300}?[ \t]"
_BEFORE_PASSWORD = (
    ("curl", rf"""{_SAME_COMMAND}(?:-[a-zA-Z]{{0,4}}[uU]|--(?:proxy-)?user)[ =]?["']?[^\s:"']{{0,100}}:"""),
    ("mysql", rf"[a-z]{{0,8}}{_SAME_COMMAND}-p"),
    ("mariadb", f"{_SAME_COMMAND}-p"),
    ("sshpass", r"(?:[ \t]+-v)?[ \t]+-p[ \t]*"),
    (" login", f"{_SAME_COMMAND}-p[ =]"),
    ("mongo", rf"[a-z]{{0,8}}(?=[ \t]+-|[ \t]+\S+[ \t]+-[uh]){_SAME_COMMAND}-p[ =]"),
    ("redis-cli", f"{_SAME_COMMAND}-a "),
    ("sqlcmd", f"{_SAME_COMMAND}-P ?"),
    ("ldap", rf"[a-z]{{3,8}}{_SAME_COMMAND}-w "),
    ("-pass", r"(?:(?<=--pass)(?:word|wd|phrase)?[ =]|(?:in|out)? pass:)"),
    ("pass ", r"(?:(?<=-storepass )|(?<=-keypass ))"),
)
# One argument of a command: in double quotes, which may be escaped, in single quotes, or bare and not an option.
_ARGUMENT = r"""(?:\\?"([^"\n]{1,200}?)\\?"|'([^'\n]{1,200})'|((?!-)(?:\\[^\s"]|[^\s"'`\\]){1,200}))"""

_FEW_WORDS = 100  # characters; not worth compiling the search for any prefix, which start-up would pay for
_WORD_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.~+/="
# Turns each byte that a token may have into `w`, and any other into a space.
_WORD_MASK = bytes(ord("w") if byte in _WORD_BYTES else ord(" ") for byte in range(256))
_LONG_WORD = b"w" * 15 + b"+"  # spelt out, since a literal is found much faster than `w{15,}`


class Span(NamedTuple):
    """Says where a secret stands in a text."""

    start: int
    end: int


def holds_token(text: str) -> bool:
    """Tells whether a text has a private key, a known kind of token, a webhook URL or a URL with a password."""
    return next(_spans(text), None) is not None


def tokens_in(text: str) -> list[str]:
    """Lists each secret in a text, once, in order. Of a URL that has a password, the secret is the password."""
    secrets = []
    reached = 0
    # The longest first, so that a secret which lies within another is left out.
    for span in sorted(_spans(text), key=lambda span: (span.start, -span.end)):
        if span.end > reached:
            secrets.append(text[span.start : span.end])
            reached = span.end
    return list(dict.fromkeys(secrets))


def passwords_in_commands(text: str) -> Iterator[tuple[int, int]]:
    """Finds each password that a command line gives, as in `mysql -pWORD`. It may be a variable or a default."""
    for clue, between in _BEFORE_PASSWORD:
        if clue in text:
            yield from _spans_of(clue + between + _ARGUMENT, text)


def _spans(text: str) -> Iterator[Span]:
    for expression in _expressions_for(text):
        yield from _spans_of(expression, text)


def _spans_of(expression: str, text: str) -> Iterator[Span]:
    for match in re.finditer(expression, text):
        group = match.lastindex or 0  # where there is no group, the whole match is the secret
        yield Span(match.start(group), match.end(group))


def _expressions_for(text: str) -> Iterator[str]:
    """Yields the expressions whose prefix or clue is in the text."""
    words = _long_words(text)
    if _may_have_prefix(words):
        yield from (expression for prefix, expression in _prefixed() if prefix in words)
    yield from (expression for clue, expression in _OTHERS if clue in text)


def _may_have_prefix(words: str) -> bool:
    if not words:
        return False
    return len(words) < _FEW_WORDS or _any_prefix().search(words) is not None


@cache
def _prefixed() -> list[tuple[str, str]]:
    """Pairs each prefix with the expression for the tokens that have it."""
    found = list(_IN_LONG_WORDS)
    for prefixes, rest in (*_DISTINCT, (_WEBHOOKS, f"{_URL_PATH}{{8,}}")):
        found += [(prefix, re.escape(prefix) + rest) for prefix in prefixes.split()]
    for prefixes, rest in _AT_WORD_START:
        found += [(prefix, _at_word_start(prefix) + rest) for prefix in prefixes.split()]
    return found


def _at_word_start(prefix: str) -> str:
    """Writes an expression for a prefix that begins a word. A word also starts after an escape such as `%20`."""
    start = re.escape(prefix)
    return rf"{start}(?:(?<!{_ALNUM}{start})|(?<=\\[nrt]{start})|(?<=%..{start}))"


@cache
def _any_prefix() -> re.Pattern[str]:
    """Compiles a search for any prefix in one pass. Grouping them by first letter makes it several times quicker."""
    endings = defaultdict(list)
    for prefix, _expression in _prefixed():
        endings[re.escape(prefix[0])].append(re.escape(prefix[1:]))
    groups = [f"{first}(?:{'|'.join(rest)})" for first, rest in endings.items()]
    return re.compile("|".join(groups))


def _long_words(text: str) -> str:
    """Keeps the words that are long enough to be a token, which leaves far less to search for a hundred prefixes."""
    data = text.encode("ascii", "replace")
    matches = re.finditer(_LONG_WORD, data.translate(_WORD_MASK))
    return b" ".join({data[match.start() : match.end()] for match in matches}).decode()
