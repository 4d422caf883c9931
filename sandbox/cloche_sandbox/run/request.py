"""What the operator asked to be run, and the copy of that which a record keeps for `resume`."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from cloche_policy import model
from cloche_policy.compile import CompileOptions
from cloche_policy.model import Policy
from cloche_policy.secrets import without_secrets
from cloche_recipe.places import Places
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.records.files import by_name, read_record, write_record
from cloche_sandbox.records.store import Record

FILE = "request.json"


class Request(NamedTuple):
    recipe: str  # a name or a path
    context: Mapping[str, str] = MappingProxyType({})
    working_dir: str = "."
    dry_run: bool = False
    options: CompileOptions = CompileOptions()
    recipe_dirs: tuple[str, ...] = ()
    want_context: bool = False  # the final one, in the result
    dialect: str | None = None
    runner: str = "cloche"  # or external
    run_id: str = ""  # by default, a new one
    flag_keys: tuple[str, ...] = ()  # the policy's keys that flags set, which no variable changes on a resume


class _Saved(NamedTuple):
    request: Request
    policy: object  # as a policy file has it


def places_for(request: Request, caller: Caller) -> Places:
    """Where the request's recipes are looked for. Raises ClocheError if its working directory is not there."""
    directory = caller.directory(request.working_dir)
    recipe_dirs = tuple(caller.cwd / path for path in request.recipe_dirs)
    return Places(caller.cwd, directory, caller.environ, recipe_dirs, request.dialect)


def save(record: Record, request: Request, policy: Policy) -> None:
    """Stores both. The request's secrets must have been taken out, and the policy's are taken out here."""
    write_record(record.folder / FILE, _Saved(request, model.to_data(without_secrets(policy))))


def saved_request(record: Record) -> Request:
    """A past run's request. Its context has a gap for each secret, and lacks the values that were one."""
    return _read(record).request


def saved_policy(record: Record) -> Policy:
    """A past run's policy, less the secrets that it set."""
    data: Any = _read(record).policy
    policy: Policy = model.from_data(data)
    return policy


def _read(record: Record) -> _Saved:
    return read_record(record.folder / FILE, _Saved, _from_old_format)


def _from_old_format(old: Any) -> object:
    options = by_name(old["request"]["options"], "include_tags exclude_tags auto_stage")
    return {**old, "request": {**old["request"], "options": options}}
