import base64
import random
import string

import pytest

from cloche_policy.tokens import holds_token, tokens_in


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def pem(kind):
    return f"-----BEGIN {kind}-----\n{made_up(64)}\n-----END {kind}-----"


HEX = "0123456789abcdef"
TOKENS = [
    *(prefix + made_up(36) for prefix in ("ghp_", "ghs_", "npm_", "hf_", "sk-", "sk_live_", "whsec_", "AIza", "gsk_")),
    *(prefix + made_up(82) for prefix in ("github_pat_", "sk-ant-api03-", "pypi-AgE", "hvs.", "AGE-SECRET-KEY-1")),
    *(prefix + made_up(64, HEX) for prefix in ("dop_v1_", "shpat_", "dapi", "rubygems_")),
    "glpat-" + made_up(27) + ".01" + made_up(7, HEX),
    "xoxb-" + "1234567890-" * 2 + made_up(24),
    "AKIA" + made_up(16, string.ascii_uppercase + "234567"),
    "SG." + made_up(22) + "." + made_up(43),
    "eyJ" + made_up(20) + ".eyJ" + made_up(5000) + "." + made_up(43),
    "123456789:AA" + made_up(33),
    "abc8Q~" + made_up(34),
    "hooks.slack.com/services/" + f"T{made_up(8)}/B{made_up(8)}/{made_up(24)}",
    "discord.com/api/webhooks/" + f"123456789012345678/{made_up(68)}",
    *(pem(f"{kind}PRIVATE KEY") for kind in ("", "RSA ", "OPENSSH ", "ENCRYPTED ")),
    pem("PGP PRIVATE KEY" + " BLOCK"),
    *(base64.b64encode(pem(f"{k}PRIVATE KEY").encode()).decode() for k in ("", "RSA ", "EC ", "OPENSSH ")),
]


@pytest.mark.parametrize("token", TOKENS, ids=lambda token: token[:10])
@pytest.mark.parametrize("around", ["{}", "Bearer {} and more", '{{"k":"a\\n{}"}}', "é " * 900 + "K={}\r\n"], ids=len)
def test_a_token_is_found_whole_wherever_it_stands(token, around):
    assert holds_token(around.format(token))
    assert tokens_in(around.format(token)) == [token]


@pytest.mark.parametrize("password", ["hunter2", "p@ss:word", "a%2Fb", "$ecret"])
@pytest.mark.parametrize("start", ["postgres://app", "redis://", "https://me@mail.invalid"])
def test_of_a_url_the_password_is_the_secret(start, password):
    assert tokens_in(f"see {start}:{password}@db.invalid:5432/x") == [password]


@pytest.mark.parametrize(
    "text",
    [
        *("", "task-runner-configuration-2024", "network_test_configuration", "sk-learn-style-estimators"),
        *("npm_config_registry", "hf_hub_download", made_up(40, HEX), "ACCA" + "GT" * 8, "ssh://git@host.invalid:22/r"),
        *("http://localhost:8080/@scope/name", "https://u:${PASSWORD}@host.invalid", "https://u:***@host.invalid"),
        *(
            pem("CERTIFICATE"),
            pem("PUBLIC KEY"),
            base64.b64encode(pem("CERTIFICATE").encode()).decode(),
            "\udcff" * 2000,
        ),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_ordinary_text_holds_none(text):
    assert not holds_token(text)
    assert tokens_in(text) == []


def test_each_secret_is_given_once_and_in_order():
    first, second = TOKENS[4], TOKENS[0]
    assert tokens_in(f"{first} https://x:{second}@host.invalid {first}") == [first, second]


@pytest.mark.parametrize("piece", ["eyJ-", "://a:", "sk-", "SG.", "-----BEGIN ", "1", "chat.googleapis.com/v1/spaces/"])
def test_a_megabyte_of_near_misses_is_got_through(piece):
    assert not holds_token("@ .eyJ :AA PRIVATE KEY " + piece * (1_000_000 // len(piece)))
