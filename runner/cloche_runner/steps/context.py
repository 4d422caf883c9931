"""Holds a recipe's context, and builds from it the environment that a step gets."""

from __future__ import annotations

import os
import re

from cloche_runner.shared.text import encode
from cloche_runner.shared.values import to_json
from cloche_runner.steps.exports import Export, Exports, cost_of, prefixed_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from cloche_runner.system.processes import Variables

_VARIABLE_READ = r"\$\{?#?(\w+)"  # $NAME, ${NAME} or ${#NAME}


class Context:
    """Keeps values by key. Their variables are updated as they change, so a step's cost does not grow with them."""

    def __init__(self, exports: Exports, values: Mapping[str, object], *, is_exported: bool) -> None:
        self.exports = exports
        self.values: dict[str, object] = {}
        self._is_exported = is_exported  # in Amplifier's dialect, no value becomes a variable
        self._variables: Variables = {}
        self._variables_by_key: dict[str, Variables] = {}
        self._cost = 0  # of every key's variables
        self._incomplete_keys: set[str] = set()  # whose values do not fit in variables
        self._file = _ContextFile(exports.runtime_folder)
        self.update(values)

    def copy(self) -> Context:
        """Returns a context with the same values, which changes apart from this one."""
        other = Context(self.exports, {}, is_exported=self._is_exported)
        other.values = dict(self.values)
        other._variables = dict(self._variables)
        other._variables_by_key = dict(self._variables_by_key)
        other._cost = self._cost
        other._incomplete_keys = set(self._incomplete_keys)
        return other

    def update(self, values: Mapping[str, object]) -> None:
        """Sets each of these keys, unless it has that very value already."""
        for key, value in values.items():
            if key not in self.values or self.values[key] is not value:
                self.set(key, value)

    def remove(self, key: str) -> None:
        """Removes a key and its variables. A missing one is fine."""
        if key not in self.values:
            return
        del self.values[key]
        variables = self._variables_by_key.pop(key, {})
        self._cost -= cost_of(variables)
        self._incomplete_keys.discard(key)
        self._file.stale_keys.add(key)
        for name, data in variables.items():
            if self._variables.get(name) is data:  # else another key has that name
                del self._variables[name]

    def set(self, key: str, value: object) -> None:
        """Sets a key and its variables."""
        self.remove(key)
        self.values[key] = value
        export = self.exports.export(key, value) if self._is_exported else Export()
        self._variables_by_key[key] = export.variables
        self._cost += cost_of(export.variables)
        if "-" in key or "." in key:  # `a_b` owns its variable, whenever `a-b` is set
            for name, data in export.variables.items():
                self._variables.setdefault(name, data)
        else:
            self._variables.update(export.variables)
        if export.is_incomplete:
            self._incomplete_keys.add(key)
        self._file.stale_keys.add(key)

    def environment(self, *, for_agent: bool = False) -> Variables:
        """Returns a step's environment. If a value is missing from it, it names a file that has them all.

        An agent gets variables only for the keys that the run began with.
        """
        variables = self._variables_that_fit()
        if for_agent:
            names = {key.upper().encode(errors="replace") for key in self.exports.starting_keys}
            variables = {name: data for name, data in variables.items() if name in names}
        environment = {**self.exports.base, **variables, **self.exports.fixed}
        if not self._fits_in_variables() and self._file.write(self.values):
            environment[b"AMPLIHACK_CONTEXT_FILE"] = encode(self._file.path)
        return environment

    def too_large(self, script: str) -> list[str]:
        """Returns the variables that a script reads, and that it would have had but for their size."""
        if self._fits_in_variables():
            return []
        present = self._variables_that_fit()
        expected = set()
        if self._is_over_budget():
            expected = {os.fsdecode(name) for name in self._variables}
        for key in self._incomplete_keys:
            expected.add(prefixed_name(key))
            if self.exports.has_upper_case_name(key, self.values[key]):
                expected.add(key.upper())
        read = expected.intersection(re.findall(_VARIABLE_READ, script))
        return sorted(name for name in read if encode(name) not in present and encode(name) not in self.exports.fixed)

    def _is_over_budget(self) -> bool:
        return self._cost > self.exports.budget

    def _fits_in_variables(self) -> bool:
        return not self._is_over_budget() and not self._incomplete_keys

    def _variables_that_fit(self) -> Variables:
        if self._is_over_budget():
            return self.exports.within_budget(self._variables)
        return self._variables


class _ContextFile:
    """Keeps the whole context in a JSON file.

    It is rewritten only from the first key that has changed. Those go last, so a large value that stays is written
    once.
    """

    def __init__(self, folder: str) -> None:
        self.path = ""
        self.stale_keys: set[str] = set()  # set or removed since the last write
        self._folder = folder
        self._offsets: dict[str, int] = {}  # where each key is in the file, in order
        self._end = 0  # where the closing brace is

    def write(self, values: Mapping[str, object]) -> bool:
        """Brings the file up to date, and returns whether it could."""
        if not self.path:
            self.path = f"{self._folder}/context-{os.urandom(4).hex()}.json"
        if not os.path.isfile(self.path):
            self._offsets = {}
            self._end = 0
            self.stale_keys = set(values)
        stale_offsets = [self._offsets[key] for key in self.stale_keys if key in self._offsets]
        position = min(stale_offsets, default=self._end)
        unchanged = [key for key in self._forget_from(position) if key not in self.stale_keys]
        changed = [key for key in self.stale_keys if key in values]
        try:
            self._write_from(position, [*unchanged, *changed], values)
        except OSError:  # a step removed the folder, or filled the disk
            self.path = ""
            return False
        self.stale_keys.clear()
        return True

    def _forget_from(self, position: int) -> list[str]:
        """Drops the offsets at and after `position`, and returns their keys."""
        keys = []
        for key in reversed(self._offsets):
            if self._offsets[key] < position:
                break
            keys.append(key)
        for key in keys:
            del self._offsets[key]
        return keys

    def _write_from(self, position: int, keys: list[str], values: Mapping[str, object]) -> None:
        with open(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o600), "wb") as file:
            file.seek(position)
            for key in keys:
                self._offsets[key] = file.tell()
                file.write(b"," if file.tell() else b"{")
                file.write(f"{to_json(key)}:{to_json(values[key])}".encode(errors="replace"))
            self._end = file.tell()
            file.write(b"}" if self._end else b"{}")
            file.truncate()
