"""The policy: everything that an operator can decide about a run."""

import re
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

if TYPE_CHECKING:
    from cloche_policy.hosts import Rule

AgentCli = Literal["claude", "codex", "copilot"]
AGENT_CLIS: tuple[AgentCli, ...] = get_args(AgentCli)
FORMAT_VERSION = 1
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def key_of(name: str) -> str:
    """A field's key in a file: `pass` cannot be an attribute."""
    return name.rstrip("_")


def size_in_bytes(size: str | int) -> int:
    if not (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([kmgt]?)(?:i?b)?", str(size).lower())):
        raise ValueError(f"'{size}' is not a size; write it like 512m or 8g")
    return int(float(match[1]) * _UNITS[match[2]])


def _at_least(least: float, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not least <= value < 1 << 62:
            raise ValueError(f"{name} must be at least {least}")


def _check_variable(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"'{name}' is not a variable name")


class Typed(str):
    """A pattern that was typed for this run, where one in a policy stands for all. It is stored as plain text."""


class Section:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "alias_generator": key_of}


@dataclass(frozen=True)
class Workspace(Section):
    changes: Literal["hold", "apply", "discard"] = "hold"
    transfer: Literal["auto", "mount", "copy"] = "auto"
    scratch: bool = False
    hide: tuple[str, ...] = ()
    show: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()


@dataclass(frozen=True)
class Env(Section):
    pass_: tuple[str, ...] = ()
    set: dict[str, str | bool | int | float] = field(default_factory=dict)
    reserved: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in (*self.pass_, *self.set, *(name.removesuffix("*") for name in self.reserved)):
            _check_variable(name)
        if own := {*self.pass_, *self.set} & {"HOME", "TMPDIR"}:
            raise ValueError(f"{min(own)} is the sandbox's own, and cannot be passed or set")
        if any("\0" in str(value) for value in self.set.values()):
            raise ValueError("a variable cannot hold a NUL byte")


@dataclass(frozen=True)
class Host(Section):
    host: str
    access: Literal["read", "write"] = "write"
    private: bool = False


def rules_of(entry: str | Host) -> "list[Rule]":
    from cloche_policy.hosts import parse_rules

    if isinstance(entry, str):
        return parse_rules(entry)
    return parse_rules(entry.host, read_only=entry.access == "read", private=entry.private)


@dataclass(frozen=True)
class Network(Section):
    allow: tuple[str | Host, ...] = ()

    def __post_init__(self) -> None:
        for entry in self.allow:
            rules_of(entry)


@dataclass(frozen=True)
class Credential(Section):
    from_env: str | None = None
    hosts: tuple[str, ...] = ()
    header: str = "Authorization: Bearer {}"

    def __post_init__(self) -> None:
        if self.from_env and not re.fullmatch(r"(?!gh[pousr]_|github_pat_)[A-Za-z_][A-Za-z0-9_]*", self.from_env):
            raise ValueError("from_env takes the name of a variable, not the secret itself")
        for host in self.hosts:
            rules_of(host)
        if not re.fullmatch(r"[\w-]+: *[ -~]*\{\}[ -~]*", self.header, re.ASCII):
            raise ValueError('write header like "Authorization: Bearer {}"')


@dataclass(frozen=True)
class Retries(Section):
    attempts: int = 3
    initial_delay: float = 1
    max_delay: float = 30

    def __post_init__(self) -> None:
        _at_least(1, attempts=self.attempts)
        _at_least(0, initial_delay=self.initial_delay, max_delay=self.max_delay)


@dataclass(frozen=True)
class Timeouts(Section):
    step: int | None = None
    run: int | None = 21600
    network_floor: int | None = None

    def __post_init__(self) -> None:
        _at_least(0, step=self.step, run=self.run, network_floor=self.network_floor)


@dataclass(frozen=True)
class Limits(Section):
    memory: str | int = "8g"
    cpus: float | None = None
    pids: int = 2048
    disk: str | int = "20g"

    def __post_init__(self) -> None:
        if size_in_bytes(self.memory) < 32 << 20:
            raise ValueError("memory must be at least 32m")
        _at_least(1, disk=size_in_bytes(self.disk))
        _at_least(8, pids=self.pids)
        _at_least(0.01, cpus=self.cpus)


@dataclass(frozen=True)
class Agents(Section):
    cli: Literal[AgentCli, "auto"] | None = None
    mode: str | None = None
    base_url: str | None = None
    max_requests: int = 5000

    def __post_init__(self) -> None:
        _at_least(1, max_requests=self.max_requests)
        if self.base_url and not re.fullmatch(r"https?://[\w.:\[\]-]+(?:/[\w./~-]*)?", self.base_url, re.ASCII):
            raise ValueError("write base_url like https://api.example.com/v1, with no user name or query")


@dataclass(frozen=True)
class Policy(Section):
    version: Literal[1] = 1
    extends: Literal["default", "ci"] = "default"
    image: str = "auto"
    runtime: str | None = None
    workspace: Workspace = field(default_factory=Workspace)
    env: Env = field(default_factory=Env)
    network: Network = field(default_factory=Network)
    credentials: dict[str, Credential] = field(default_factory=dict)
    retries: Retries = field(default_factory=Retries)
    timeouts: Timeouts = field(default_factory=Timeouts)
    limits: Limits = field(default_factory=Limits)
    agents: Agents = field(default_factory=Agents)


def to_data(value: Any) -> Any:
    """A policy, or part of one, as it is written in a file."""
    if is_dataclass(value):
        return {key_of(each.name): to_data(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, dict):
        return {key: to_data(member) for key, member in value.items()}
    if isinstance(value, Typed):
        return str(value)
    return [to_data(item) for item in value] if isinstance(value, tuple | list) else value


def from_data(data: dict[str, Any], kind: Any = Policy) -> Any:
    """The reverse, for data whose types are already known to be right."""
    values = {}
    for each in fields(kind):
        if key_of(each.name) in data:
            value = data[key_of(each.name)]
            if is_dataclass(each.type):
                value = from_data(value, each.type)
            elif each.name == "credentials":
                value = {name: from_data(credential, Credential) for name, credential in value.items()}
            elif each.name == "allow":
                value = [entry if isinstance(entry, str) else from_data(entry, Host) for entry in value]
            values[each.name] = tuple(value) if isinstance(value, list) else value
    return kind(**values)
