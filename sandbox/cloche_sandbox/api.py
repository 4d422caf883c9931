"""The Python API. The command line and the MCP server are built on it.

Every function raises `ClocheError` for a fault that the caller can act on. A run that fails is a result, not an error.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cloche_policy import layers, timeouts
from cloche_policy.compile import CompileOptions
from cloche_policy.model import Policy
from cloche_recipe.search import Places
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import text_form
from cloche_sandbox.core.caller import Caller, Confirm, Event, Listener
from cloche_sandbox.core.faults import explained
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.records import history, results, reviewed
from cloche_sandbox.records.results import Result
from cloche_sandbox.records.store import Record, Store
from cloche_sandbox.run.lifecycle import run as run_request
from cloche_sandbox.run.request import Request, places_for

__all__ = [
    "ClocheError",
    "Event",
    "Policy",
    "Result",
    "Stop",
    "apply",
    "approve",
    "diff",
    "export",
    "list_recipes",
    "list_runs",
    "load_policy",
    "resume",
    "run",
    "show",
    "undo",
    "validate",
]

Directory = str | os.PathLike[str]


def _several(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _as_text(context: Mapping[str, Any] | None) -> dict[str, str]:
    return {key: text_form(value) for key, value in (context or {}).items()}


def load_policy(choice: str | None = None, values: Mapping[str, Any] | None = None) -> Policy:
    """The policy that the command line would use, with `values` added as flags are. They are written as in a file."""
    flags = []
    if values:
        from cloche_policy.validation import file_layer

        flags.append(layers.Layer("values", file_layer(dict(values), "values"), adds=True))
    return layers.settle(choice, flags, os.environ).policy


def run(
    recipe: Directory,
    context: Mapping[str, Any] | None = None,
    *,
    working_dir: Directory = ".",
    policy: Policy | None = None,
    dry_run: bool = False,
    include_tags: Sequence[str] = (),
    exclude_tags: Sequence[str] = (),
    dialect: str | None = None,
    runner: str = "cloche",
    on_event: Listener | None = None,
    confirm: Confirm | None = None,
    stop: Stop | None = None,
) -> Result:
    """Run a recipe, given by name or path. Text in the context is typed as `-c` values are."""
    if dialect not in (None, "amplihack", "amplifier") or runner not in ("cloche", "external"):
        raise ClocheError("dialect must be amplihack, amplifier or None, and runner must be cloche or external")
    if not isinstance(policy, Policy | None):
        raise ClocheError("policy must come from load_policy, as in policy=load_policy('ci')")
    options = CompileOptions(_several(include_tags), _several(exclude_tags))
    request = Request(
        os.fspath(recipe),
        _as_text(context),
        os.fspath(working_dir),
        dry_run,
        options,
        dialect=dialect,
        runner=runner,
    )
    return run_request(request, policy or load_policy(), Caller.here(on_event, confirm, stop))


@explained()
def resume(
    run_id: str | None = None,
    *,
    context: Mapping[str, Any] | None = None,
    policy: Policy | None = None,
    on_event: Listener | None = None,
    confirm: Confirm | None = None,
    stop: Stop | None = None,
) -> Result:
    """Go on from the first step that did not finish; by default, under the policy that the run had.

    `context` gives again the values that were secrets, which a run's record does not hold.
    """
    from cloche_sandbox.run import resumption

    with find(run_id) as record:
        policy = policy or resumption.saved_policy(record)
        return resumption.resume(record, policy, Caller.here(on_event, confirm, stop), _as_text(context))


@explained()
def approve(run_id: str | None = None, message: str = "", *, deny: bool = False) -> str:
    """Decide on the stage that a run is waiting at, and return its name. `resume` then goes on."""
    from cloche_sandbox.records import approval

    with find(run_id) as record:
        return approval.decide(record, message, deny=deny)


def _places(working_dir: Directory) -> Places:
    return places_for(Request("", working_dir=os.fspath(working_dir)), os.environ)


def list_recipes(tags: Sequence[str] = (), *, working_dir: Directory = ".") -> list[dict[str, Any]]:
    from cloche_recipe import catalog

    return catalog.listing(_places(working_dir), None, _several(tags)).recipes


def validate(recipe: Directory, *, working_dir: Directory = ".") -> dict[str, Any]:
    """`valid`, `errors`, `warnings`, and `recipe_name` if it is valid."""
    from cloche_recipe import catalog

    verdict = catalog.verdict(os.fspath(recipe), _places(working_dir), [timeouts.warnings])
    return {**verdict.report, "warnings": verdict.warnings}


def _store() -> Store:
    return history.open_store(os.environ, lambda _: None)


def find(run_id: str | None) -> Record:
    """By id or its start; else the current directory's latest run."""
    from cloche_sandbox.changes.rules import moved

    return moved.find(_store(), run_id)


@explained()
def list_runs() -> list[dict[str, Any]]:
    return history.listing(_store())


@explained()
def show(run_id: str | None = None) -> Result:
    return results.read(find(run_id))


@explained()
def diff(run_id: str | None = None, *, ignored: bool = False, fetched: bool = False) -> dict[str, Any]:
    """A run's commits and other changes, as `cloche runs diff -f json` gives them."""
    from cloche_sandbox.changes.review.data import as_data
    from cloche_sandbox.changes.review.whole import review_of

    reviewed.note(record := find(run_id))
    with review_of(record, os.environ, with_ignored=ignored, with_fetched=fetched) as review:
        return as_data(review)


@explained()
def apply(
    run_id: str | None = None,
    *,
    exclude: Sequence[str] = (),
    allow_protected: bool = False,
    to: Directory | None = None,
) -> dict[str, Any]:
    """Returns the summary of the changes, as in a result. `to` is where the workspace is, if it has moved."""
    from cloche_sandbox.changes.applying import apply as applying

    with find(run_id) as record:
        if run_id is None:
            reviewed.require_latest_is_meant(record)
        place = None if to is None else os.fspath(to)
        return applying.apply(Store(os.environ), record, _several(exclude), allow_protected=allow_protected, to=place)


@explained()
def undo(run_id: str | None = None, *, exclude: Sequence[str] = (), to: Directory | None = None) -> dict[str, Any]:
    """Reverse `apply`, but for what is excluded. The changes are then held again."""
    from cloche_sandbox.changes.applying import undo as undoing

    with find(run_id) as record:
        return undoing.undo(Store(os.environ), record, _several(exclude), to=None if to is None else os.fspath(to))


@explained()
def export(
    directory: Directory, run_id: str | None = None, *, exclude: Sequence[str] = (), ignored: bool = False
) -> list[str]:
    """Returns notes on what was left out. `ignored` adds the files that git ignores."""
    from cloche_sandbox.changes import export as exporting

    with find(run_id) as record:
        return exporting.export(record, Path(directory), _several(exclude), with_ignored=ignored)
