"""Makes one policy from its layers: flags, over variables, over a file, over a built-in.

Nothing is ever read from the working directory unasked.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from cloche_policy.folders import config_folder, expand_home
from cloche_policy.model import VARIABLE_DELIMITER, VARIABLE_PREFIX, Policy, from_data, to_data
from cloche_recipe import yaml_text
from cloche_runner.shared.errors import ClocheError

BUILT_IN: Mapping[str, Mapping[str, object]] = {
    "default": {},
    "ci": {"extends": "ci", "image": "standard", "workspace": {"changes": "apply"}},
}
RUN_TIMEOUT_VARIABLE = "AMPLIHACK_RECIPE_RUNNER_TIMEOUT_SECS"

_BUILT_IN_IMAGES = ("auto", "host", "standard")
_NEARLY = 0.9  # as difflib measures it
_MISSPELT_MAPS = {"ENV_SET_": "ENV__SET__NAME", "CREDENTIALS_": "CREDENTIALS__NAME__KEY"}
_CREDENTIALS = "credentials."  # how the dotted key of each credential begins


class Layer(NamedTuple):
    """Holds the values that one source sets, nested as in a file."""

    origin: str  # such as a file's path, `$CLOCHE_IMAGE` or `--image`
    values: Mapping[str, object]
    adds: bool = False  # its lists add to those below instead of replacing them


class Row(NamedTuple):
    """Gives one value of a policy, and where it came from."""

    key: str  # dotted, such as `limits.memory`
    value: object
    origin: str


class PolicyInForce(NamedTuple):
    """Holds the policy in force, and where its values came from."""

    policy: Policy
    origins: Mapping[str, str]  # by dotted key

    def rows(self) -> Iterator[Row]:
        """Yields every value, with the defaults."""
        return self._rows_under("", to_data(self.policy))

    def _rows_under(self, prefix: str, section: Mapping[str, object]) -> Iterator[Row]:
        for name, value in section.items():
            key = prefix + name
            if isinstance(value, dict) and value:
                yield from self._rows_under(f"{key}.", value)
            else:
                yield Row(key, value, self._origin_of(key))

    def _origin_of(self, key: str) -> str:
        if key in self.origins:
            return self.origins[key]
        # The defaults of a credential come from whatever named it.
        parent, _, _ = key.rpartition(".")
        if key.startswith(_CREDENTIALS) and parent in self.origins:
            return self.origins[parent]
        return "built-in default"


def policy_in_force(
    choice: str | None, flags: list[Layer], environ: Mapping[str, str], cwd: Path, own: Layer | None = None
) -> PolicyInForce:
    """Returns the policy in force. `choice` is a built-in's name or a file; `own` replaces it for a resumed run."""
    chosen = own or _chosen_layer(choice or environ.get("CLOCHE_POLICY"), environ, cwd)
    layers = [*_variable_layers(environ), *flags]
    if chosen:
        layers.insert(0, chosen)
    merged: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in [_built_in_under(layers), *layers]:
        _merge(merged, layer.values, layer, origins, prefix="")
    image = merged.get("image", "").lower()
    if image in _BUILT_IN_IMAGES:
        merged["image"] = image
    for name, credential in merged.get("credentials", {}).items():
        _check_complete(name, credential)
    try:
        return PolicyInForce(from_data(merged), origins)
    except ValueError as error:
        raise ClocheError(f"Invalid option: {error}") from None


def flag(name: str, key: str, value: object) -> Layer:
    """Makes the layer of one command-line flag, which sets a dotted key."""
    *sections, last = key.split(".", 2)  # no key is deeper, so a further dot is part of a name
    values = {last: value}
    for section in reversed(sections):
        values = {section: values}
    return Layer(name, values, adds=True)


def keys_set_by(flags: Sequence[Layer]) -> tuple[str, ...]:
    """Lists the dotted keys that these layers set."""
    origins: dict[str, str] = {}
    for layer in flags:
        _merge({}, layer.values, layer, origins, prefix="")
    return tuple(origins)


def flags_of_run(policy: Policy, keys: Sequence[str]) -> list[Layer]:
    """Makes layers that give these keys the values that they had in a run, whatever the variables say now."""
    rows = PolicyInForce(policy, {}).rows()
    return [flag("the run", row.key, row.value)._replace(adds=False) for row in rows if row.key in keys]


def default_file(environ: Mapping[str, str]) -> Path:
    """Returns the path of the file that is read when none is chosen."""
    return config_folder(environ) / "policy.yaml"


def write_starter(path: Path) -> None:
    """Writes a commented policy file. It never overwrites one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x") as file:
            file.write(Path(__file__).with_name("starter.yaml").read_text())
    except FileExistsError:
        raise ClocheError(f"{path} exists already; edit it, or name another file") from None


def is_policy_variable(name: str) -> bool:
    """Tells whether a variable sets part of the policy, without importing pydantic. Other `CLOCHE_*` ones do not."""
    if not name.startswith(VARIABLE_PREFIX):
        return False
    top_key, _, _ = name.removeprefix(VARIABLE_PREFIX).partition(VARIABLE_DELIMITER)
    return any(each.name == top_key.lower() for each in fields(Policy))


def digest(policy: Policy) -> str:
    """Returns a hash that is the same for policies with the same values."""
    text = json.dumps(to_data(policy), sort_keys=True)
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def _refuse_if_misspelt(name: str) -> None:
    """A variable that nearly names a key was meant to, and may be all that hides a file or sets a limit."""
    import difflib

    written = name.removeprefix(VARIABLE_PREFIX).upper()
    keys = [row.key for row in PolicyInForce(Policy(), {}).rows()]
    spellings = [key.upper().replace(".", VARIABLE_DELIMITER) for key in keys]
    close = difflib.get_close_matches(written, spellings, 1, _NEARLY)
    close += [meant for start, meant in _MISSPELT_MAPS.items() if written.startswith(start)]
    if close:
        raise ClocheError(f"${name} names no key of the policy; did you mean {VARIABLE_PREFIX}{close[0]}?")


def _built_in_under(layers: Sequence[Layer]) -> Layer:
    """Returns the built-in that the highest layer with an `extends` names."""
    name = "default"
    for layer in layers:
        name = str(layer.values.get("extends", name))
    return Layer(f"built-in {name}", BUILT_IN[name])


def _chosen_layer(choice: str | None, environ: Mapping[str, str], cwd: Path) -> Layer | None:
    if not choice:
        path = default_file(environ)
        return _file_layer(path, environ) if os.path.lexists(path) else None
    name = choice.lower()
    if name in BUILT_IN:
        return Layer(f"built-in {name}", {"extends": name})
    if "/" in choice or choice.endswith((".yaml", ".yml")):
        return _file_layer((cwd / choice).absolute(), environ)
    raise ClocheError(f"No built-in policy is named '{choice}'. Use {' or '.join(BUILT_IN)}, or a file's path.")


def _file_layer(path: Path, environ: Mapping[str, str]) -> Layer:
    from cloche_policy import validation_cache

    try:
        content = yaml_text.read(path)
    except OSError as error:
        raise ClocheError(f"Cannot read the policy file {path}: {error.strerror}") from None
    except yaml_text.TooLarge:
        raise ClocheError(f"{path}: a policy file may have at most 1,000,000 bytes") from None
    data = yaml_text.parse_as_text(content, str(path))
    if data is None:  # the file is empty
        data = {}
    values = validation_cache.file_values(data, str(path), environ)
    _resolve_paths(values, path.parent, environ)
    return Layer(str(path), values)


def _resolve_paths(values: dict[str, Any], folder: Path, environ: Mapping[str, str]) -> None:
    """Makes a file's paths start from its folder. The directory that a run starts in must not choose what they are."""
    if mounts := values.get("workspace", {}).get("mounts"):
        values["workspace"]["mounts"] = [mount if mount.startswith("~") else str(folder / mount) for mount in mounts]
    if mode := values.get("agents", {}).get("mode"):
        from cloche_policy import modes

        if modes.is_path(mode):
            values["agents"]["mode"] = str(folder / expand_home(mode, environ))


def _variable_layers(environ: Mapping[str, str]) -> Iterator[Layer]:
    if seconds := environ.get(RUN_TIMEOUT_VARIABLE, "").strip():
        if not seconds.isdecimal():
            raise ClocheError(f"${RUN_TIMEOUT_VARIABLE} must be a whole number of seconds")
        yield Layer(f"${RUN_TIMEOUT_VARIABLE}", {"timeouts": {"run": int(seconds)}})
    for name in sorted(environ):  # so CLOCHE_LIMITS__PIDS lies over CLOCHE_LIMITS
        if not name.startswith(VARIABLE_PREFIX) or not environ[name]:
            continue
        if is_policy_variable(name):
            from cloche_policy import validation_cache

            yield Layer(f"${name}", validation_cache.variable_values(name, environ))
        else:
            _refuse_if_misspelt(name)


def _merge(
    merged: dict[str, Any], section: Mapping[str, object], layer: Layer, origins: dict[str, str], prefix: str
) -> None:
    """Lays a section of a layer over the same section of `merged`, and notes the origin of each value."""
    is_credentials = prefix == _CREDENTIALS
    for written, value in section.items():
        name = written
        if is_credentials and written.lower() == "github":
            name = "github"
        key = prefix + name
        if isinstance(value, dict):
            if is_credentials and not value and name not in merged:
                origins[key] = layer.origin
            _merge(merged.setdefault(name, {}), value, layer, origins, f"{key}.")
        elif layer.adds and isinstance(value, list) and merged.get(name):
            merged[name] = [*merged[name], *value]
            origins[key] += f" + {layer.origin}"
        else:
            merged[name] = value
            origins[key] = layer.origin


def _check_complete(name: str, credential: Mapping[str, object]) -> None:
    """Checks a credential once it is merged, since its keys may come from different layers."""
    if name == "github" and not credential.get("hosts"):
        return
    if not credential.get("from_env") or not credential.get("hosts"):
        raise ClocheError(f"The credential '{name}' needs from_env and hosts in the policy; only github is built in.")
