"""Flags, over variables, over a file, over a built-in. Nothing is ever read from the working directory unasked."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from cloche_policy.folders import cache_folder, config_folder
from cloche_policy.model import Policy, from_data, to_data
from cloche_recipe import yaml_text
from cloche_runner.shared.errors import ClocheError

BUILT_IN: dict[str, dict[str, Any]] = {
    "default": {},
    "ci": {"extends": "ci", "image": "standard", "workspace": {"changes": "apply"}},
}
RUN_TIMEOUT_VARIABLE = "AMPLIHACK_RECIPE_RUNNER_TIMEOUT_SECS"


class Layer(NamedTuple):
    origin: str
    values: dict[str, Any]
    adds: bool = False  # its lists add to those below instead of replacing them


class Settled(NamedTuple):
    policy: Policy
    origins: dict[str, str]  # dotted key -> where its value came from

    def rows(self) -> Iterator[tuple[str, Any, str]]:
        for key, value in _leaves(to_data(self.policy)):
            yield (
                key,
                value,
                self.origins.get(key)
                or self.origins.get(key.rpartition(".")[0] * key.startswith("credentials."), "built-in default"),
            )


def flag(name: str, key: str, value: Any) -> Layer:
    """The layer of one command-line flag."""
    for part in reversed(key.split(".", 2)):
        value = {part: value}
    return Layer(name, value, adds=True)


def default_file(environ: Mapping[str, str]) -> Path:
    return config_folder(environ) / "policy.yaml"


def is_policy_variable(name: str) -> bool:
    return name.startswith("CLOCHE_") and name[7:].split("__")[0].lower() in {each.name for each in fields(Policy)}


def settle(
    choice: str | None, flags: list[Layer], environ: Mapping[str, str], cwd: Path, own: Layer | None = None
) -> Settled:
    """`choice` is a built-in's name or a file; `own` takes its place for a run that is resumed."""
    choice = choice or environ.get("CLOCHE_POLICY")
    layers = [*([own] if own else _chosen(choice, environ, cwd)), *_variables(environ), *flags]
    base = next((layer.values["extends"] for layer in reversed(layers) if "extends" in layer.values), "default")
    merged: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in [Layer(f"built-in {base}", BUILT_IN[base]), *layers]:
        _merge(merged, layer.values, layer, origins, "")
    if (image := merged.get("image", "").lower()) in ("auto", "host", "standard"):
        merged["image"] = image
    for name, credential in merged.get("credentials", {}).items():
        if (name != "github" or credential.get("hosts")) and not (
            credential.get("from_env") and credential.get("hosts")
        ):
            raise ClocheError(
                f"The credential '{name}' needs from_env and hosts in the policy; only github is built in."
            )
    try:
        return Settled(from_data(merged), origins)
    except ValueError as error:
        raise ClocheError(f"Invalid option: {error}") from None


def digest(policy: Policy) -> str:
    return "sha256:" + hashlib.sha256(json.dumps(to_data(policy), sort_keys=True).encode()).hexdigest()


def _chosen(choice: str | None, environ: Mapping[str, str], cwd: Path) -> Iterator[Layer]:
    if choice and (name := choice.lower()) in BUILT_IN:
        yield Layer(f"built-in {name}", {"extends": name})
    elif choice and "/" not in choice and not choice.endswith((".yaml", ".yml")):
        raise ClocheError(f"No built-in policy is named '{choice}'. Use {' or '.join(BUILT_IN)}, or a file's path.")
    elif choice:
        yield _file((cwd / choice).absolute(), environ)
    elif os.path.lexists(path := default_file(environ)):
        yield _file(path, environ)


def _file(path: Path, environ: Mapping[str, str]) -> Layer:
    try:
        content = yaml_text.read(path)
    except OSError as error:
        raise ClocheError(f"Cannot read the policy file {path}: {error.strerror}") from None
    except yaml_text.TooLarge:
        raise ClocheError(f"{path}: a policy file may have at most 1,000,000 bytes") from None
    data = yaml_text.parse_as_text(content, str(path))
    values = _checked("file_layer", environ, {} if data is None else data, str(path))
    if mounts := values.get("workspace", {}).get("mounts"):
        # Relative to the file: the directory that a run starts in must not choose what is mounted.
        mounts[:] = [mount if mount.startswith("~") else str(path.parent / mount) for mount in mounts]
    if (mode := values.get("agents", {}).get("mode")) and ("/" in mode or mode.endswith(".md")):
        values["agents"]["mode"] = str(path.parent / os.path.expanduser(mode))
    return Layer(str(path), values)


def _variables(environ: Mapping[str, str]) -> Iterator[Layer]:
    if seconds := environ.get(RUN_TIMEOUT_VARIABLE, "").strip():
        if not seconds.isdecimal():
            raise ClocheError(f"${RUN_TIMEOUT_VARIABLE} must be a whole number of seconds")
        yield Layer(f"${RUN_TIMEOUT_VARIABLE}", {"timeouts": {"run": int(seconds)}})
    for name in sorted(environ):
        if is_policy_variable(name) and environ[name]:
            yield Layer(f"${name}", _checked("variable_layer", environ, name, environ[name]))


def _checked(check: str, environ: Mapping[str, str], *given: Any) -> dict[str, Any]:
    """What a function of `validation` returns. That is remembered, since its imports take half as long as a run."""
    modules = ("model", "validation", "conversion", "hosts")
    code = [os.stat(Path(__file__).with_name(f"{name}.py")).st_mtime_ns for name in modules]
    path = cache_folder(environ) / "policies" / hashlib.sha256(ascii((code, check, given)).encode()).hexdigest()
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    from cloche_policy import validation

    values: dict[str, Any] = getattr(validation, check)(*given)
    with suppress(OSError):
        if not values.get("env", {}).get("set"):  # which may hold a secret
            path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(0o700, exist_ok=True)
            path.write_text(json.dumps(values))
    return values


def _merge(into: dict[str, Any], values: dict[str, Any], layer: Layer, origins: dict[str, str], prefix: str) -> None:
    for written, value in values.items():
        key = "github" if prefix == "credentials." and written.lower() == "github" else written
        if isinstance(value, dict):
            if not value and prefix == "credentials." and key not in into:
                origins[prefix + key] = layer.origin
            _merge(into.setdefault(key, {}), value, layer, origins, f"{prefix}{key}.")
        elif layer.adds and isinstance(value, list) and into.get(key):
            into[key] = [*into[key], *value]
            origins[prefix + key] += f" + {layer.origin}"
        else:
            into[key], origins[prefix + key] = value, layer.origin


def _leaves(data: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def write_starter(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x") as file:
            file.write(Path(__file__).with_name("starter.yaml").read_text())
    except FileExistsError:
        raise ClocheError(f"{path} exists already; edit it, or name another file") from None
