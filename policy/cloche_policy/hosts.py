"""Host rules. A name is parsed once, and that same value is matched and dialled."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

LOOPBACK_NAME = "host.docker.internal"
OWN_LOOPBACK = ("localhost", "127.0.0.1", "::1")  # in a step these are the container, and bypass the gateway
WEB_PORTS = (443, 80)
PRESETS = {
    "pypi": ("pypi.org", "files.pythonhosted.org"),
    "npm": ("registry.npmjs.org",),
    "crates": ("crates.io", "index.crates.io", "static.crates.io"),
    "github": (
        *("github.com", "api.github.com", "uploads.github.com", "codeload.github.com"),
        *("raw.githubusercontent.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com"),
    ),
}
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
# Cloud metadata services that lie outside the link-local ranges.
_METADATA = ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254")

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Target(NamedTuple):
    host: str  # a name in lower case, or an address in its usual form
    port: int

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"


class Rule(NamedTuple):
    host: str  # as in Target; `*.` in front matches the names below it
    ports: tuple[int, ...]
    read_only: bool = False
    private: bool = False

    def matches(self, target: Target) -> bool:
        below = self.host.startswith("*.") and target.host.endswith(self.host[1:])
        return target.port in self.ports and (below or target.host == self.host)


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def address_of(host: str) -> Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _split(text: str) -> tuple[str, int | None]:
    """Raises ValueError for anything that a resolver could read in another way."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]{1,254}))(?::([1-9][0-9]{0,4}))?", text)
    if not match or int(match[3] or 1) > 65535:
        raise ValueError(f"'{text[:80]}' is not a host; write one NAME or NAME:PORT (to 65535), with no scheme or path")
    port = int(match[3]) if match[3] else None
    if match[1]:
        return str(ipaddress.IPv6Address(match[1])), port
    host = match[2].lower().removesuffix(".")
    # A last label that is a number makes an address of it: 0x7f.1 and 2130706433 are both loopback.
    numeric = re.fullmatch(r"[0-9]+|0x[0-9a-f]*", host.rpartition(".")[2])
    if not re.fullmatch(rf"{_LABEL}(?:\.{_LABEL})*", host) or (numeric and not address_of(host)):
        raise ValueError(f"'{text[:80]}' is not a host name or a plain address")
    return host, port


def parse_target(text: str, default_port: int | None) -> Target:
    host, port = _split(text)
    if not (port := port or default_port):
        raise ValueError(f"'{text[:80]}' has no port")
    return Target(host, port)


def parse_rules(text: str, *, read_only: bool = False, private: bool = False) -> list[Rule]:
    if preset := PRESETS.get(text.lower()):
        return [Rule(host, (443,), read_only, private) for host in preset]
    wildcard = "*." * text.startswith("*.")
    host, port = _split(text.removeprefix(wildcard))
    if wildcard:
        from publicsuffixlist import PublicSuffixList

        if address_of(host) or host == "docker.internal" or PublicSuffixList().is_public(host):
            raise ValueError(f"anyone can have a name under '{text}'; name the hosts, or a domain of one owner")
    if host == LOOPBACK_NAME and not port:
        raise ValueError(f"{LOOPBACK_NAME} needs a port, such as {LOOPBACK_NAME}:8080")
    if (address := address_of(host)) and reach(address) == "never":
        raise ValueError(f"{host} is a link-local or special address, which is never dialled")
    return [Rule(wildcard + host, (port,) if port else WEB_PORTS, read_only, private)]


def rule_for(target: Target, rules: Iterable[Rule]) -> Rule | None:
    """The most specific one; between equals, the one that allows less."""
    matching = [rule for rule in rules if rule.matches(target)]
    return max(matching, key=lambda r: (r.host == target.host, len(r.host), r.read_only, r.private), default=None)


def _embedded(address: Address) -> list[Address]:
    if isinstance(address, ipaddress.IPv4Address):
        return []
    translated = any(
        address in ipaddress.ip_network(prefix) for prefix in ("64:ff9b::/96", "64:ff9b:1::/48", "::ffff:0:0:0/96")
    )
    last = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if translated or 1 < int(address) < 1 << 32 else None
    return [inner for inner in (address.ipv4_mapped, address.sixtofour, *(address.teredo or ()), last) if inner]


def reach(address: Address) -> str:
    """public, private or never."""
    every = [address, *_embedded(address)]
    if any(each.is_link_local or each.is_multicast or each.is_unspecified or str(each) in _METADATA for each in every):
        return "never"
    return (
        "public" if all(each.is_global and not getattr(each, "is_site_local", False) for each in every) else "private"
    )


def address_refusal(target: Target, address: Address, rule: Rule, rules: Iterable[Rule]) -> str:
    """Why an allowed name may not be dialled at this address, if so."""
    kind, literal = reach(address), Target(str(address), target.port)
    if kind == "never":
        return f"{target.host} resolves to {address}, which is never dialled"
    if kind == "private" and not (rule.private or rule_for(literal, rules)):
        return f"{target.host} resolves to the private address {address}. To allow that: --allow-host {literal}"
    return ""


def loopback_advice(target: Target) -> str:
    outside = Target(LOOPBACK_NAME, target.port)
    return (
        f"in a step, {target.host} is the container itself. "
        f"For a server on this machine, use {outside} in the URL, with --allow-host {outside}"
    )


def flag_for(target: Target) -> str:
    preset = next((name for name, hosts in PRESETS.items() if target.host in hosts and target.port == 443), None)
    plain = target.port in WEB_PORTS and target.host != LOOPBACK_NAME
    own = bracketed(target.host) if plain else str(target)
    return f"--allow-host {own}" + (f" (or --allow-host {preset})" if preset else "")
