"""Rules about addresses are tested with an injected resolver and dialler, so a broken guard sends nothing."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_policy.hosts import Target, bracketed, parse_rules, parse_target, rule_for
from cloche_sandbox.gateway.dial import Dialler
from cloche_sandbox.gateway.peer import Refusal


@pytest.mark.parametrize(
    ("rule", "yes", "no"),
    [
        (
            "example.com",
            ["example.com:443", "EXAMPLE.com.:80"],
            ["example.com:22", "a.example.com:443", "example.com.x:443"],
        ),
        (
            "*.example.org:8443",
            ["a.example.org:8443", "a.b.example.org:8443"],
            ["example.org:8443", "aexample.org:8443", "a.example.org:443"],
        ),
        ("pypi", ["files.pythonhosted.org:443"], ["pypi.org:80", "test.pypi.org:443"]),
        ("[2001:DB8:0::1]:22", ["[2001:db8::1]:22"], ["[2001:db8::2]:22"]),
    ],
)
def test_matching(rule, yes, no):
    assert [bool(rule_for(parse_target(text, None), parse_rules(rule))) for text in yes + no] == [True] * len(yes) + [
        False
    ] * len(no)


BAD_RULES = {
    "is not a host; write one NAME": [
        *("", "*", "a.*.com", "https://a.com", "a.com/x", "u@a.com", "a.com:0", "a.com:65536"),
        *("a.com\n", "a.com\0.b.com", "bücher.de"),
    ],
    "is not a host name or a plain address": ["a..com", "0x7f.1", "2130706433", "127.1", "010.0.0.1"],
    "anyone can have a name under": ["*.com", "*.co.uk", "*.github.io", "*.1.2.3.4", "*.docker.internal:80"],
    "is never dialled": ["169.254.169.254", "[fe80::1]", "[::ffff:169.254.0.1]", "0.0.0.0"],
    "needs a port": ["host.docker.internal"],
}


@pytest.mark.parametrize(("text", "reason"), [(text, reason) for reason, texts in BAD_RULES.items() for text in texts])
def test_bad_rules(text, reason):
    with pytest.raises(ValueError, match=reason):
        parse_rules(text)


def test_the_more_specific_rule_decides_and_then_the_stricter():
    rules = parse_rules("*.example.com", read_only=True) + parse_rules("a.example.com") + parse_rules("*.example.com")
    assert [rule_for(Target(f"{name}.example.com", 443), rules).read_only for name in "ab"] == [False, True]


class Dialled(Exception):
    pass


def dial(answers, *more, private=False):
    def connector(address, _port):
        raise Dialled(address)

    rules = [*parse_rules("example.com", private=private), *(rule for text in more for rule in parse_rules(text))]
    Dialler(rules, {}, lambda _: answers, connector).open(Target("example.com", 443), rules[0], tls=False)


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.1.1",
        "100.64.0.1",
        "::1",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
        "::10.0.0.1",
    ],
)
def test_a_private_answer_needs_its_own_rule(address):
    with pytest.raises(Refusal, match="private address"):
        dial(["93.184.216.34", address])
    for more, private in (([f"[{address}]" if ":" in address else address], False), ([], True)):
        with pytest.raises(Dialled):
            dial([address], *more, private=private)


@pytest.mark.parametrize(
    "address", ["169.254.169.254", "fe80::1", "::ffff:169.254.169.254", "0.0.0.0", "::", "224.0.0.1"]
)
def test_some_addresses_are_never_dialled(address):
    with pytest.raises(Refusal, match="never dialled"):
        dial([address], private=True)


@pytest.mark.parametrize("address", ["100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254"])
def test_a_metadata_service_is_neither_allowed_nor_dialled(address):
    with pytest.raises(ValueError, match="never dialled"):
        parse_rules(bracketed(address))
    with pytest.raises(Refusal, match="never dialled"):
        dial([address], private=True)


def test_the_checked_address_is_the_one_dialled():
    with pytest.raises(Dialled, match=r"93\.184\.216\.34"):
        dial(["93.184.216.34"])


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from([*"a.:-_@/#[]*%\n\0 K", "example.com", "443", "evil"]), max_size=8).map("".join))
def test_nothing_else_matches(text):
    with suppress(ValueError):
        if rule_for(parse_target(text, 443), parse_rules("example.com")):
            assert text in ("example.com", "example.com.", "example.com:443", "example.com.:443")
