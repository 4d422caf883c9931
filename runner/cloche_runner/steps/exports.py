"""Says which environment variables a context value becomes. The rules are the same for every source of context."""

from __future__ import annotations

import os
import re

from cloche_runner.shared.text import encode
from cloche_runner.shared.values import text_form
from cloche_runner.system import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.messages import Setup
    from cloche_runner.shared.plan import Denylist
    from cloche_runner.system.processes import Variables

MAX_EXPORT = 98_304  # for a variable with no prefix
MAX_VARIABLE = 131_000  # the kernel's limit for one, name included
MAX_BUDGET = 1_500_000
ENTRY_OVERHEAD = 16
_RESERVED_BYTES = 2 * 131_072  # of the kernel's limit, for a step's arguments and its own variables
_PREFIX = "RECIPE_VAR_"
_ENCODED_PREFIX = _PREFIX.encode()
_ESSENTIAL_KEYS = (b"task_description", b"repo_path", b"existing_branch")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def cost_of(variables: Variables) -> int:
    """Returns how many bytes of the budget these take."""
    return sum(len(name) + len(value) + ENTRY_OVERHEAD for name, value in variables.items())


def prefixed_name(key: str) -> str:
    """Returns the name of the variable that every key has, such as `RECIPE_VAR_key`."""
    return _PREFIX + key.replace(".", "__").replace("-", "_")


class Export:
    """Holds the variables of one key."""

    def __init__(self) -> None:
        self.variables: Variables = {}
        self.is_incomplete = False  # some of the value does not fit in a variable


class Exports:
    """Applies the rules, within one run's denylist and budget."""

    def __init__(self, setup: Setup, denylist: Denylist, starting_keys: set[str]) -> None:
        self.base = _encoded(setup["environment"])  # context may replace these
        self.fixed = _encoded(setup["fixed"])  # but never these
        self.starting_keys = starting_keys  # those of the context before the first step
        self.runtime_folder = setup["fixed"]["AMPLIHACK_RUNTIME_ROOT"]
        room = os.sysconf("SC_ARG_MAX") - cost_of(self.base) - cost_of(self.fixed) - _RESERVED_BYTES
        self.budget = min(room, MAX_BUDGET)
        if setup["environment_budget"] is not None:
            self.budget = min(self.budget, setup["environment_budget"])
        self._denied_names = set(denylist["names"])
        self._denied_prefixes = tuple(denylist["prefixes"])
        self._warned: set[str] = set()

    def permits(self, name: str) -> bool:
        """Tells whether a recipe may set this variable, and warns if not."""
        if not _IDENTIFIER.fullmatch(name):
            self._warn_skipped(name, "invalid_identifier")
            return False
        if name in self._denied_names or name.startswith(self._denied_prefixes) or name.encode() in self.fixed:
            self._warn_skipped(name, "reserved_name")
            return False
        return True

    def has_upper_case_name(self, key: str, value: object) -> bool:
        """Tells whether a key is also exported as `KEY`. A list or map is, only if the run began with its key."""
        return key in self.starting_keys or not isinstance(value, dict | list)

    def export(self, key: str, value: object) -> Export:
        """Returns the variables for one key."""
        export = Export()
        self._add_prefixed(export, key, value)
        if self.has_upper_case_name(key, value):
            self._add_upper_case(export, key, value)
        return export

    def within_budget(self, variables: Variables) -> Variables:
        """Returns the essential variables, and as many of the others as fit, from the smallest up."""
        ranked = sorted(
            (not _is_essential(name), len(name) + len(value) + ENTRY_OVERHEAD, name)
            for name, value in variables.items()
        )
        chosen = {}
        room = self.budget
        for is_optional, cost, name in ranked:
            room -= cost
            if room >= 0 or not is_optional:
                chosen[name] = variables[name]
            elif not name.startswith(_ENCODED_PREFIX):
                self._warn_skipped(name.decode(), "aggregate_env_budget")
        return chosen

    def _add_prefixed(self, export: Export, path: str, value: object) -> None:
        """Adds the value's variable, and one for each member of a map, at any depth."""
        name = prefixed_name(path)
        data = encode(text_form(value))
        if b"\0" in data or len(name) + len(data) > MAX_VARIABLE:
            export.is_incomplete = True
        elif _IDENTIFIER.fullmatch(name):
            export.variables[name.encode()] = data
        if isinstance(value, dict):
            for key, member in value.items():
                self._add_prefixed(export, f"{path}__{key}", member)

    def _add_upper_case(self, export: Export, key: str, value: object) -> None:
        name = key.upper() if key.isascii() else key  # some other letters would turn into ASCII ones
        if not self.permits(name):
            return
        data = encode(text_form(value))
        if b"\0" in data:
            self._warn_skipped(name, "value_contains_nul")
            export.is_incomplete = True
        elif len(data) > MAX_EXPORT or len(name) + len(data) > MAX_VARIABLE:
            self._warn_skipped(name, "value_too_large")
            export.is_incomplete = True
        else:
            export.variables[name.encode()] = data

    def _warn_skipped(self, name: str, reason: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            channel.note(f"WARN recipe context key skipped for env export name={name} reason={reason}", detail=True)


def _encoded(variables: dict[str, str]) -> Variables:
    return {encode(name): encode(value) for name, value in variables.items()}


def _is_essential(name: bytes) -> bool:
    key = name.removeprefix(_ENCODED_PREFIX).lower()
    return key in _ESSENTIAL_KEYS or key.startswith(b"should_")
