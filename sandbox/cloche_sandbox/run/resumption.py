"""Takes up a run again. Its finished steps are replayed, which gives back the context as it was."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cloche_policy import secrets
from cloche_policy.model import Policy
from cloche_recipe import context
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.text import encode
from cloche_sandbox.changes.model import change_set
from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.rules import moved
from cloche_sandbox.changes.rules.conflicts import edited_since
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.gaps import Filler
from cloche_sandbox.core.wording import name_some
from cloche_sandbox.guest import variables
from cloche_sandbox.progress.events import Controls
from cloche_sandbox.records import approval
from cloche_sandbox.records.outcome import Outcome
from cloche_sandbox.records.state import RunState, RunStatus
from cloche_sandbox.records.store import Record
from cloche_sandbox.run import replay
from cloche_sandbox.run.job import Job, make_job
from cloche_sandbox.run.lifecycle import run_job
from cloche_sandbox.run.request import Request, saved_request
from cloche_sandbox.run.run_secrets import secrets_of_steps
from cloche_sandbox.workspace.areas import Area

# The variables from which a context is filled in.
_CONTEXT_VARIABLES = ("AMPLIHACK_CONTEXT_", "AMPLIHACK_TASK_", "AMPLIHACK_REPO_")


class Restored(NamedTuple):
    job: Job
    frozen: ChangeSet
    unfinished: Sequence[str]  # the ids of the steps that it was in the middle of


def resume(
    record: Record,
    policy: Policy,
    flag_keys: tuple[str, ...],
    caller: Caller,
    controls: Controls,
    secret_context: Mapping[str, str],
) -> Outcome:
    """Goes on from the first step that did not finish. The caller holds the record's lock."""
    state = record.read()
    if state.status is RunStatus.SUCCESS:
        raise ClocheError(f"Run {record.short_id} succeeded, so there is nothing to resume.")
    if state.runner == "external":
        raise ClocheError(f"Run {record.short_id} used the external runner, whose steps cannot be resumed.")
    approval.require_open(record)
    restored = restore(record, policy, caller, secret_context)
    workspace = restored.job.workspace._replace(notes=_opening_notes(record, restored))
    request = restored.job.request._replace(flag_keys=flag_keys)
    return run_job(restored.job._replace(workspace=workspace, request=request), policy, caller, controls, record)


def restore(record: Record, policy: Policy, caller: Caller, secret_context: Mapping[str, str]) -> Restored:
    """The run's job as it stood. `secret_context` gives again the values that its record does not hold."""
    state = record.read()
    if not state.changes_are("held", "none"):
        reason = state.about_changes() if state.changes else "is still to be cleared up"
        raise ClocheError(f"Run {record.short_id} cannot be taken up again: it {reason}.")
    frozen = change_set.load(record.folder)
    moved.require_in_place(record, caller, frozen)
    given_again = _given_again(state, secret_context, caller.environ)
    _require_secrets(state, policy, given_again, caller.environ)
    # A gap is only ever filled from a variable that steps had then, and have now.
    passed = {
        name: value
        for name, value in variables.passed(policy, caller.environ).items()
        if name in state.secret_variables
    }

    request = _with_gaps_filled(saved_request(record), record, Filler(passed, state.salt))
    request = request._replace(context={**request.context, **given_again})
    # The context is the saved one, whatever these variables say now.
    environ = {name: value for name, value in caller.environ.items() if not name.startswith(_CONTEXT_VARIABLES)}
    job = make_job(request, policy, caller._replace(environ=environ))
    _require_same(job, frozen, state)

    filler = Filler(secrets_of_steps(job, policy, caller.environ)._replace(variables=passed).by_name(), state.salt)
    progress = replay.progress_of(record, filler)
    job = job._replace(replay=progress.finished, earlier_files=replay.earlier_files(record, frozen, filler))
    return Restored(job, frozen, progress.unfinished)


def _given_again(state: RunState, offered: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """The context values that were not stored, as far as the caller or the variables have them."""
    for key in offered:
        if key not in state.secret_context:
            raise ClocheError(
                f"Run {state.short_id} keeps the context that it began with, and '{key}' is not one of its "
                "secrets. To change it, start a new run."
            )
    values = {}
    for key in state.secret_context:
        if variable := context.variable_for(key, environ):
            values[key] = environ[variable]
    return {**values, **offered}


def _require_secrets(state: RunState, policy: Policy, values: Mapping[str, str], environ: Mapping[str, str]) -> None:
    """A record never holds a secret's value, and the steps that are left must not run without it."""
    granted = secrets.granted_variables(policy, environ)
    wanted = [*state.secrets_set, *(name for name in state.secret_variables if name in policy.env.pass_)]
    flags = [f"-c {key}=VALUE" for key in state.secret_context if key not in values]
    flags += [f"--env {name}=VALUE" for name in dict.fromkeys(wanted) if name not in granted]
    if flags:
        raise ClocheError(f"Run {state.short_id} had secrets, which are not stored. Give them again: {' '.join(flags)}")


def _with_gaps_filled(request: Request, record: Record, filler: Filler) -> Request:
    replay.require_filled(record, filler.lacks(map(encode, request.context.values())), "its context")
    return request._replace(context={key: filler.text(text) for key, text in request.context.items()})


def _require_same(job: Job, frozen: ChangeSet, state: RunState) -> None:
    """Replayed steps and files make sense only for the same recipes, in the same places."""
    if job.digest != state.recipe_digest:
        raise ClocheError(
            f"{job.path} or one of its sub-recipes has changed since run {state.short_id}; start a new run."
        )
    if _places(frozen.areas) != _places(job.workspace.areas):
        raise ClocheError(f"The workspace is not laid out as it was for run {state.short_id}; start a new run.")


def _places(areas: Sequence[Area]) -> list[Area]:
    """What must be the same. Mounts may be added, and a workspace may have become a checkout."""
    return [area._replace(repository=None) for area in areas if area.role != "mount"]


def _opening_notes(record: Record, restored: Restored) -> list[str]:
    repeated = f", and running {', '.join(restored.unfinished)} again from the start" if restored.unfinished else ""
    notes = [f"Resuming run {record.short_id}: keeping the steps that finished{repeated}."]
    if edited := [path for _, path in edited_since(restored.frozen)]:
        both = f"both you and the run changed {name_some(edited)}"
        notes.append(f"Warning: {both}. Steps get the run's, and `apply` will stop there.")
    if lost := restored.frozen.not_kept():
        notes.append(f"Warning: {name_some(lost)} did not fit in limits.disk, so steps do not get that back.")
    return notes
