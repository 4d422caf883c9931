"""A run's context, and the variables that steps see of it."""

from __future__ import annotations

import os
import re

from cloche_runner.shared.text import encode
from cloche_runner.shared.values import text_form, to_json
from cloche_runner.system import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

    from cloche_runner.shared.messages import Setup
    from cloche_runner.shared.plan import Denylist

    Variables = dict[bytes, bytes]

MAX_EXPORT = 98_304
MAX_VARIABLE = 131_000  # the kernel's limit for one, name included
MAX_BUDGET = 1_500_000
ENTRY_OVERHEAD = 16
PREFIX = b"RECIPE_VAR_"
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def _cost(variables: Variables) -> int:
    return sum(len(name) + len(value) + ENTRY_OVERHEAD for name, value in variables.items())


def _prefixed(key: str) -> str:
    return "RECIPE_VAR_" + key.replace(".", "__").replace("-", "_")


def _members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    yield name, value
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _members(f"{name}__{key}", member)


class Exports:
    """The rules, the same for every source of context."""

    def __init__(self, setup: Setup, denylist: Denylist, starting: Mapping[str, Any]) -> None:
        self.base = {encode(name): encode(value) for name, value in setup["environment"].items()}
        self.fixed = {encode(name): encode(value) for name, value in setup["fixed"].items()}
        self.names, self.prefixes = set(denylist["names"]), tuple(denylist["prefixes"])
        self.starting = set(starting)
        room = min(os.sysconf("SC_ARG_MAX") - _cost(self.base) - _cost(self.fixed) - 2 * 131_072, MAX_BUDGET)
        self.budget = room if setup["environment_budget"] is None else min(room, setup["environment_budget"])
        self.folder = setup["fixed"]["AMPLIHACK_RUNTIME_ROOT"]
        self.warned: set[str] = set()

    def skip(self, name: str, reason: str) -> None:
        if name not in self.warned:
            self.warned.add(name)
            channel.note(f"WARN recipe context key skipped for env export name={name} reason={reason}", detail=True)

    def permits(self, name: str) -> bool:
        if not _IDENTIFIER.fullmatch(name):
            self.skip(name, "invalid_identifier")
        elif name in self.names or name.startswith(self.prefixes) or name.encode() in self.fixed:
            self.skip(name, "reserved_name")
        else:
            return True
        return False

    def variables(self, key: str, value: Any) -> tuple[Variables, bool]:
        """The variables for one key, and whether its value did not fit in them."""
        variables, left_out = {}, False
        for path, member in _members(key, value):
            name = _prefixed(path)
            data = encode(text_form(member))
            if b"\0" in data or len(name) + len(data) > MAX_VARIABLE:
                left_out = True
            elif _IDENTIFIER.fullmatch(name):
                variables[name.encode()] = data
        name = key.upper() if key.isascii() else key
        if (key in self.starting or not isinstance(value, dict | list)) and self.permits(name):
            data = encode(text_form(value))
            if b"\0" in data or len(data) > MAX_EXPORT or len(name) + len(data) > MAX_VARIABLE:
                self.skip(name, "value_contains_nul" if b"\0" in data else "value_too_large")
                left_out = True
            else:
                variables[name.encode()] = data
        return variables, left_out


class Context:
    """Values by name. Their variables are kept up to date as they change, so a step's cost does not grow with them."""

    def __init__(self, exports: Exports, values: Mapping[str, Any], *, exported: bool = True) -> None:
        self.exports, self.exported = exports, exported
        self.values: dict[str, Any] = {}
        self._by_key: dict[str, Variables] = {}
        self._variables: Variables = {}
        self._cost = 0
        self._left_out: set[str] = set()
        self._file = ""
        self._offsets: dict[str, int] = {}  # where each key is in the file, in order
        self._end = 0
        self._stale: set[str] = set()
        self.update(values)

    def copy(self) -> Context:
        other = Context(self.exports, {}, exported=self.exported)
        other.values, other._by_key, other._variables = dict(self.values), dict(self._by_key), dict(self._variables)
        other._cost, other._left_out = self._cost, set(self._left_out)
        return other

    def update(self, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            if key not in self.values or self.values[key] is not value:
                self.set(key, value)

    def remove(self, key: str) -> None:
        if key in self.values:
            del self.values[key]
            old = self._by_key.pop(key, {})
            self._cost -= _cost(old)
            self._left_out.discard(key)
            self._stale.add(key)
            for name, data in old.items():
                if self._variables.get(name) is data:
                    del self._variables[name]

    def set(self, key: str, value: Any) -> None:
        self.remove(key)
        self.values[key] = value
        variables, left_out = self.exports.variables(key, value) if self.exported else ({}, False)
        self._by_key[key] = variables
        self._cost += _cost(variables)
        if "-" in key or "." in key:  # `a_b` owns its variable, whenever `a-b` is set
            self._variables.update({name: data for name, data in variables.items() if name not in self._variables})
        else:
            self._variables.update(variables)
        if left_out:
            self._left_out.add(key)
        self._stale.add(key)

    def environment(self, *, for_agent: bool = False) -> Variables:
        over_budget = self._cost > self.exports.budget
        variables = self._within_budget() if over_budget else self._variables
        if for_agent:
            names = {key.upper().encode(errors="replace") for key in self.exports.starting}
            variables = {name: data for name, data in variables.items() if name in names}
        environment = {**self.exports.base, **variables, **self.exports.fixed}
        if (over_budget or self._left_out) and self._write_file():
            environment[b"AMPLIHACK_CONTEXT_FILE"] = encode(self._file)
        return environment

    def too_large(self, script: str) -> list[str]:
        """The variables that a script reads, and that it would have had but for their size."""
        over_budget = self._cost > self.exports.budget
        if not (over_budget or self._left_out):
            return []
        present = self._within_budget() if over_budget else self._variables
        expected = {os.fsdecode(name) for name in self._variables} if over_budget else set()
        for key in self._left_out:
            expected.add(_prefixed(key))
            if key in self.exports.starting or not isinstance(self.values[key], dict | list):
                expected.add(key.upper())
        read = set(re.findall(r"\$\{?#?(\w+)", script)) & expected
        return sorted(name for name in read if encode(name) not in present and encode(name) not in self.exports.fixed)

    def _within_budget(self) -> Variables:
        def order(name: bytes) -> tuple[bool, int]:
            bare = name.removeprefix(PREFIX).lower()
            needed = bare in (b"task_description", b"repo_path", b"existing_branch") or bare.startswith(b"should_")
            return not needed, len(name) + len(self._variables[name]) + ENTRY_OVERHEAD

        chosen, room = {}, self.exports.budget
        for (optional, cost), name in sorted((order(name), name) for name in self._variables):
            if (room := room - cost) >= 0 or not optional:
                chosen[name] = self._variables[name]
            elif not name.startswith(PREFIX):
                self.exports.skip(name.decode(), "aggregate_env_budget")
        return chosen

    def _write_file(self) -> bool:
        """Only from the first key that has changed. Those go last, so a large value that stays is written once."""
        self._file = self._file or f"{self.exports.folder}/context-{os.urandom(4).hex()}.json"
        if not os.path.isfile(self._file):
            self._offsets, self._end, self._stale = {}, 0, set(self.values)
        position = min((self._offsets[key] for key in self._stale if key in self._offsets), default=self._end)
        moved = []
        while self._offsets and next(reversed(self._offsets.values())) >= position:
            moved.append(self._offsets.popitem()[0])
        try:
            with open(os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o600), "wb") as file:
                file.seek(position)
                for key in dict.fromkeys([*(key for key in moved if key not in self._stale), *self._stale]):
                    if key in self.values:
                        self._offsets[key] = file.tell()
                        file.write(b"," if file.tell() else b"{")
                        file.write(to_json({key: self.values[key]})[1:-1].encode(errors="replace"))
                self._end = file.tell()
                file.write(b"}" if self._end else b"{}")
                file.truncate()
        except OSError:  # a step removed the folder, or filled the disk
            self._file = ""
            return False
        self._stale.clear()
        return True
