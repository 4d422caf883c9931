"""Takes up a run again. Its finished steps are replayed from the journal, which gives back the context as it was."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from cloche_policy import secrets
from cloche_policy.compile import CompileOptions
from cloche_policy.model import Policy, from_data
from cloche_recipe import context
from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.messages import Replayed
from cloche_runner.shared.text import encode
from cloche_sandbox.changes.model import change_set
from cloche_sandbox.changes.model.change_set import ChangeSet
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.rules.conflicts import edited_since
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.gaps import Filler
from cloche_sandbox.core.wording import name_some
from cloche_sandbox.guest import variables
from cloche_sandbox.records import approval
from cloche_sandbox.records.results import Result
from cloche_sandbox.records.store import Record, read_frames, read_json
from cloche_sandbox.run.lifecycle import run_job
from cloche_sandbox.run.request import Job, Request, make_job
from cloche_sandbox.run.run_secrets import given_to


def saved_policy(record: Record) -> Policy:
    policy: Policy = from_data(read_json(record.folder / "request.json")["policy"])
    return policy


def _history(record: Record, filler: Filler) -> tuple[dict[str, Replayed], list[str]]:
    """The steps that finished, and the ids of those that began and did not."""
    started: dict[str, Any] = {}
    replay: dict[str, Replayed] = {}
    replayable: dict[str, bytes] = {}  # the outputs that held a secret
    for message, body in read_frames(record.folder / "journal"):
        if message["kind"] == "started":
            started[message["key"]] = message
            replayable.pop(message["key"], None)
        elif message["kind"] == "replayable":
            replayable[message["key"]] = body
        elif message["kind"] == "approved":
            replay[message["key"]] = {
                "status": "completed",
                "output": body.decode(),
                "error": "",
                "whole": True,
                "details": {},
            }
        elif message["kind"] == "ended" and (message["status"] in ("completed", "skipped") or message.get("tolerated")):
            # The steps inside a sub-recipe that succeeded are replayed one by one, for the context that they made.
            whole = (
                started[message["key"]]["phase"] not in ("recipe", "loop")
                or message["status"] == "failed"
                or "recovered" in message
            )
            details: dict[str, Any] = {
                name: message[name] for name in ("usage", "exit_code", "recovered") if name in message
            }
            output = replayable.get(message["key"], body)
            _require_filled(record, filler.lacks([output]), f"the output of step '{started[message['key']]['id']}'")
            replay[message["key"]] = {
                "status": message["status"],
                "output": os.fsdecode(filler.data(output)),
                "error": message["error"],
                "whole": whole,
                "details": details,
            }
    unfinished = [
        each["id"]
        for key, each in started.items()
        if key not in replay and each["runs"] and each["phase"] in ("bash", "agent")
    ]
    return replay, unfinished


def _require_filled(record: Record, lacking: list[str], where: str) -> None:
    """Steps would otherwise go on with a gap in place of a value."""
    if lacking:
        name = lacking[0]
        raise ClocheError(
            f"Run {record.id[:8]} cannot be taken up again: {where} held the secret {name}, which is never stored. "
            "Steps are not given it now, so start a new run."
        )


def _require_files_filled(record: Record, frozen: ChangeSet, filler: Filler) -> None:
    for change in frozen.private:
        if frozen.areas[change.area].role == "results" and change.after and change.after.type == "file":
            lacking = filler.lacks(Blobs(record.folder).pieces(change.after))
            _require_filled(record, lacking, f"its file {change.path}")


def _frames(frozen: ChangeSet, blobs: Blobs, filler: Filler) -> Iterator[bytes]:
    for area, path, _, node, *_ in (*frozen.changes, *frozen.private):
        if node is None:
            yield file_tree.bare_frame(area, path, "gone")
        elif node.type != "file":
            yield file_tree.bare_frame(area, path, node.type, node.mode, target=node.content)
        else:
            yield file_tree.bare_frame(area, path, "file", node.mode, mtime=node.mtime, more=True)
            is_result = frozen.areas[area].role == "results"
            yield from file_tree.data_frames(
                filler.stream(blobs.pieces(node)) if is_result else blobs.sparse_pieces(node)
            )


def _secret_context(facts: Mapping[str, Any], offered: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """The context values that were not stored, as far as they have been given again."""
    keys = facts["secret_context"]
    if others := [key for key in offered if key not in keys]:
        raise ClocheError(
            f"Run {facts['run_id'][:8]} keeps the context that it began with, and '{others[0]}' is not one of its "
            "secrets. To change it, start a new run."
        )
    inferred = {key: environ[variable] for key in keys if (variable := context.variable_for(key, environ))}
    return inferred | dict(offered)


def _require_secrets(
    facts: Mapping[str, Any], policy: Policy, values: Mapping[str, str], environ: Mapping[str, str]
) -> None:
    """A record never holds a secret's value, and the steps that are left must not run without it."""
    granted = secrets.granted_variables(policy, environ)
    flags = [f"-c {key}=VALUE" for key in facts["secret_context"] if key not in values]
    wanted = [*facts["secrets_set"], *(name for name in facts["masked"] if name in policy.env.pass_)]
    flags += [f"--env {name}=VALUE" for name in dict.fromkeys(wanted) if name not in granted]
    if flags:
        short = facts["run_id"][:8]
        raise ClocheError(f"Run {short} had secrets, which are not stored. Give them again: {' '.join(flags)}")


def job_of(record: Record, policy: Policy, caller: Caller, offered: Mapping[str, str]) -> tuple[Job, list[str]]:
    """The run as it stood, and the steps that it was in the middle of. `offered` has its context's secrets."""
    facts, saved = record.read(), read_json(record.folder / "request.json")
    if (state := facts.get("changes", {}).get("state")) not in ("held", "none"):
        reason = change_set.STATES.get(state, "is still to be cleared up")
        raise ClocheError(f"Run {record.id[:8]} cannot be taken up again: it {reason}.")
    given_again = _secret_context(facts, offered, caller.environ)
    _require_secrets(facts, policy, given_again, caller.environ)
    passed = {
        name: value for name, value in variables.passed(policy, caller.environ).items() if name in facts["masked"]
    }
    filler = Filler(passed, facts["salt"])
    request = Request(**saved["request"])
    _require_filled(record, filler.lacks(map(encode, request.context.values())), "its context")
    values = {name: filler.text(text) for name, text in request.context.items()} | given_again
    request = request._replace(context=values, options=CompileOptions(*request.options))
    # The context is the saved one, whatever these say now.
    environ = {
        k: v
        for k, v in caller.environ.items()
        if not k.startswith(("AMPLIHACK_CONTEXT_", "AMPLIHACK_TASK_", "AMPLIHACK_REPO_"))
    }
    job, frozen = make_job(request, policy, environ), change_set.load(record.folder)
    if job.digest != facts["recipe_digest"]:
        raise ClocheError(
            f"{job.path} or one of its sub-recipes has changed since run {record.id[:8]}; start a new run."
        )
    if [area[:3] for area in frozen.areas if area.role != "mount"] != [area[:3] for area in job.workspace.areas]:
        raise ClocheError(f"The workspace is not laid out as it was for run {record.id[:8]}; start a new run.")
    filler = Filler(given_to(job, policy, caller.environ)._replace(variables=passed).by_name(), facts["salt"])
    replay, unfinished = _history(record, filler)
    _require_files_filled(record, frozen, filler)
    files = _frames(frozen, Blobs(record.folder), filler)
    return job._replace(replay=replay, earlier_files=files, stale=edited_since(frozen)), unfinished


def resume(record: Record, policy: Policy, caller: Caller, offered: Mapping[str, str]) -> Result:
    """The caller holds the record's lock."""
    if record.read()["status"] == "success":
        raise ClocheError(f"Run {record.id[:8]} succeeded, so there is nothing to resume.")
    if record.read()["runner"] == "external":
        raise ClocheError(f"Run {record.id[:8]} used the external runner, whose steps cannot be resumed.")
    approval.require_open(record)
    job, unfinished = job_of(record, policy, caller, offered)
    repeated = f", and running {', '.join(unfinished)} again from the start" if unfinished else ""
    said = f"Resuming run {record.id[:8]}: keeping the steps that finished{repeated}."
    notes = [said]
    if stale := [path for _, path in job.stale]:
        both = f"both you and the run changed {name_some(stale)}"
        notes.append(f"Warning: {both}. Steps get the run's, and `apply` will stop there.")
    if lost := change_set.load(record.folder).not_kept():
        notes.append(f"Warning: {name_some(lost)} did not fit in limits.disk, so steps do not get that back.")
    return run_job(job._replace(workspace=job.workspace._replace(notes=notes)), policy, caller, record)
