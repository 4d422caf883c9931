"""What becomes of a run that was killed or is taken up again, against a scripted engine."""

import os
import shutil
from functools import partial

import pytest

from cloche_policy.model import Env, Policy, WorkspacePolicy
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.frames import pack
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.engines.base import EngineError, EngineUnreachable
from cloche_sandbox.progress.events import Controls, Output
from cloche_sandbox.records import journal
from cloche_sandbox.records.state import ChangeSummary, RunStatus
from cloche_sandbox.records.store import Store
from cloche_sandbox.run import lifecycle, recovery, resumption, shell
from tests.support.scripted import (
    HONEST,
    MOUNTING,
    READY,
    SUCCEEDED,
    ScriptedEngine,
    caller_of,
    ended,
    printed,
    run,
    saying,
    started,
)

SECRET = "made-up-secret-0123456789"
WITH_TOKEN = Policy(image="scripted", env=Env(pass_=("API_TOKEN",)))
QUIET = Controls(lambda _: None, None, Stop())
FAILED = SUCCEEDED | {"success": False}


# Killed runs.


@pytest.fixture
def killed(project):
    """The record of a mounted run whose command went in the middle of a step."""

    def interrupt(event):
        if isinstance(event, Output):
            raise KeyboardInterrupt

    engine = ScriptedEngine(saying(started(), printed(b"x\n")), traits=MOUNTING)
    with pytest.raises(KeyboardInterrupt):
        run(project, engine, WITH_TOKEN, env={"API_TOKEN": SECRET}, controls=QUIET._replace(listener=interrupt))
    store = Store(project.env)
    [run_id] = store.ids()
    return store.record(run_id)


def sweep(project, engine):
    """Returns the warnings."""
    warnings = []
    caller = caller_of(project)._replace(warn=warnings.append)
    recovery.sweep(Store(project.env), engine, caller, Git(project.env, []))
    return warnings


def only_collects(runner):
    runner.expect("setup")
    runner.say(READY)
    runner.expect("collect")
    runner.say({"kind": "collected"})


def test_what_is_stored_for_recovery_has_no_secret(project, killed):
    assert (killed.live / "layout.json").exists()
    assert SECRET.encode() not in project.stored()


def test_another_engine_leaves_the_layers_alone(project, killed):
    sweep(project, ScriptedEngine(only_collects, traits=MOUNTING._replace(endpoint="another")))
    assert (killed.live.exists(), killed.read().changes) == (True, None)


def test_an_engine_that_cannot_be_reached_loses_no_changes(project, killed):
    [warning] = sweep(project, ScriptedEngine(EngineUnreachable("It is down."), traits=MOUNTING))
    assert "is not cleared up yet. It is down." in warning
    assert (killed.live.exists(), killed.read().changes) == (True, None)
    assert sweep(project, ScriptedEngine(only_collects, traits=MOUNTING)) == []
    assert (killed.live.exists(), killed.read().status) == (False, RunStatus.INTERRUPTED)


def test_the_sandbox_of_a_run_that_is_going_on_is_not_swept(project, killed):
    discarded = []
    engine = ScriptedEngine(only_collects, traits=MOUNTING)
    engine.leftovers = lambda _: [killed.id]
    engine.discard = lambda _, run_id: discarded.append((run_id, len(engine.specs)))
    with killed:
        sweep(project, engine)
    assert discarded == []
    sweep(project, engine)
    assert discarded == [(killed.id, 0)]  # before the layers were mounted again


def test_changes_that_were_kept_are_not_collected_again_from_half_removed_layers(project, killed):
    kept = ChangeSummary("held", added=3)
    killed.write(killed.read()._replace(changes=kept))
    sweep(project, ScriptedEngine(only_collects, traits=MOUNTING))
    assert (killed.live.exists(), killed.read().changes) == (False, kept)


def test_a_damaged_state_does_not_cost_a_killed_run_its_journal(project, killed):
    (killed.folder / "run.json").write_text("{")
    sweep(project, ScriptedEngine(traits=MOUNTING))
    assert journal.size(killed)


def test_the_changes_are_written_down_before_the_layers_go(project, monkeypatch):
    def kill(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(recovery, "clear", kill)
    with pytest.raises(KeyboardInterrupt):
        run(project, HONEST)
    [found] = Store(project.env).newest_first()
    assert found.state.changes_are("none")


def test_an_id_that_is_taken_is_not_used_again(project):
    first, second = (run(project, HONEST, run_id="wanted").state.run_id for _ in range(2))
    assert first == "wanted" != second


# Resuming.


def failed_run(project, *messages, policy=None, **options):
    messages = messages or (started(), ended(), started("1"), ended("1", status="failed"))
    outcome = run(project, saying(*messages, FAILED), policy, **options)
    return Store(project.env).record(outcome.state.run_id)


def restored(project, record, policy=None, **variables):
    return resumption.restore(record, policy or Policy(), caller_of(project, **variables), {})


@pytest.mark.parametrize("changes", [ChangeSummary("applied"), ChangeSummary("discarded"), ChangeSummary("lost"), None])
def test_only_a_run_whose_files_are_held_is_taken_up(project, changes):
    record = failed_run(project)
    record.write(record.read()._replace(changes=changes))
    with pytest.raises(ClocheError, match="cannot be taken up again"):
        restored(project, record)


def test_a_run_of_the_external_runner_is_not_resumed(project, monkeypatch):
    record = failed_run(project)
    record.write(record.read()._replace(runner="external"))
    monkeypatch.setattr(resumption, "run_job", lambda *_: None)
    with pytest.raises(ClocheError, match="used the external runner"):
        resumption.resume(record, Policy(), (), caller_of(project), QUIET, {})


def test_a_run_is_not_taken_up_in_another_workspace(project):
    project.write({"sub/file": ""})
    record = failed_run(project, working_dir="sub")
    project.git_init()
    with pytest.raises(ClocheError, match="not laid out as it was"):
        restored(project, record)


def test_a_run_is_taken_up_from_any_directory_with_the_context_that_it_had(project):
    shutil.copy(project.recipe("true", context={"early": "", "late": ""}), project.dir)
    project.write({"sub/file": ""})
    record = failed_run(project, recipe="./recipe.yaml", working_dir="sub", env={"AMPLIHACK_CONTEXT_EARLY": "then"})
    caller = caller_of(project, AMPLIHACK_CONTEXT_EARLY="now", AMPLIHACK_CONTEXT_LATE="now")._replace(cwd=project.home)
    job = resumption.restore(record, Policy(), caller, {}).job
    assert (job.given.text["early"], job.given.text["late"]) == ("then", "")
    assert job.workspace.sources() == [str(project.dir / "sub")]


def test_which_steps_are_replayed(project):
    record = failed_run(
        project,
        *(started("0"), ended("0", status="failed", tolerated=True)),
        *(started("1", phase="recipe"), ended("1")),
        *(started("2", phase="recipe"), ended("2", recovered=True)),
        *(started("3", phase="recipe"), ended("3", status="failed", tolerated=True)),
        *(started("4"), ended("4", status="failed")),
    )
    is_whole = {key: step["whole"] for key, step in restored(project, record).job.replay.items()}
    assert is_whole == {"0": True, "1": False, "2": True, "3": True}


def test_a_context_is_not_given_back_with_a_gap_in_it(project):
    record = failed_run(project, policy=WITH_TOKEN, env={"API_TOKEN": SECRET}, context={"note": f"use {SECRET}"})
    assert SECRET.encode() not in project.stored()
    assert restored(project, record, WITH_TOKEN, API_TOKEN=SECRET).job.given.text["note"] == f"use {SECRET}"
    with pytest.raises(ClocheError, match="its context held the secret API_TOKEN"):
        restored(project, record)


def resume(project, record, script, policy=None, **variables):
    job = restored(project, record, policy, **variables).job
    caller = caller_of(project, **variables)
    with record:
        lifecycle.run_job(job, policy or Policy(), caller, QUIET, record, lambda _: ScriptedEngine(script))


def test_a_step_that_ran_again_is_replayed_with_its_later_output(project):
    token = {"API_TOKEN": SECRET}
    record = failed_run(project, started(), ended(body=SECRET.encode(), status="failed"), policy=WITH_TOKEN, env=token)
    resume(project, record, HONEST, WITH_TOKEN, **token)
    assert restored(project, record, WITH_TOKEN, **token).job.replay["0"]["output"] == ""


def goes_before_a_step(runner):
    runner.begin()
    runner.sandbox.hang_up()


def test_a_resume_that_reaches_no_step_leaves_the_run_as_it_was(project):
    record = failed_run(project)
    state, length = record.read(), journal.size(record)
    with pytest.raises(EngineError):
        resume(project, record, EngineError("no room"))
    assert record.read() == state
    resume(project, record, goes_before_a_step)
    assert (record.read().changes, journal.size(record)) == (state.changes, length)
    assert os.listdir(project.state / "live") == []


def test_layers_that_were_not_yet_filled_do_not_replace_a_resumed_runs_changes(project, killed):
    earlier = killed.read()._replace(status=RunStatus.FAILURE, changes=ChangeSummary("held", added=3))
    killed.keep_earlier(earlier)
    killed.write(killed.read()._replace(resumed_at=journal.size(killed)))
    journal.append(killed, journal.Resumed())
    sweep(project, ScriptedEngine(only_collects, traits=MOUNTING))
    assert killed.read().changes == earlier.changes


def test_an_output_is_not_replayed_with_a_gap_in_it(project):
    record = failed_run(project, started(), ended(body=SECRET.encode()), policy=WITH_TOKEN, env={"API_TOKEN": SECRET})
    with pytest.raises(ClocheError, match="the output of step 'step' held the secret API_TOKEN"):
        restored(project, record)


def test_nor_is_a_temporary_file_written_with_one(project):
    def script(runner):
        runner.begin()
        runner.say(started(), ended(status="failed"), FAILED)
        runner.expect("collect")
        entry = {"kind": "entry", "root": 1, "path": "kept", "type": "file", "mode": 0o644, "mtime": 0, "more": False}
        runner.say(pack(entry, SECRET.encode()), {"kind": "collected"})

    record = Store(project.env).record(run(project, script, WITH_TOKEN, env={"API_TOKEN": SECRET}).state.run_id)
    with pytest.raises(ClocheError, match="its file kept held the secret API_TOKEN"):
        restored(project, record)


def test_what_a_shell_does_is_not_applied_whatever_the_policy_says(project, monkeypatch):
    def shell_that_writes(runner):
        runner.begin()
        runner.say(started(), ended(), {"kind": "exited", "code": 0}, SUCCEEDED)
        runner.expect("collect")
        entry = {"kind": "entry", "root": 0, "path": "made", "type": "file", "mode": 0o644, "mtime": 0, "more": False}
        runner.say(entry, {"kind": "collected"})

    record = failed_run(project, run_id="chosen-by-amplihack")
    engine = ScriptedEngine(shell_that_writes)
    monkeypatch.setattr(shell, "run_job", partial(lifecycle.run_job, engine=lambda _: engine))
    with record:
        shell.open_shell(record, Policy(workspace=WorkspacePolicy(changes="apply")), caller_of(project), QUIET, {})
    assert os.listdir(project.dir) == []
    assert Store(project.env).ids() == [record.id]
