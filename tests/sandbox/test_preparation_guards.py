"""What a sandbox is given, and what is said of that afterwards, against a scripted engine."""

import json
import shlex

import pytest

from cloche_policy.model import Env, Policy, WorkspacePolicy
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.api.drop_in import read_invocation
from cloche_sandbox.core.paths import matcher
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.progress.events import Controls
from cloche_sandbox.records.results import result_of
from cloche_sandbox.run import chosen_recipes, closing_notes
from tests.support.scripted import (
    HONEST,
    MOUNTING,
    READY,
    SUCCEEDED,
    ScriptedEngine,
    caller_of,
    ended,
    run,
    saying,
    started,
)

SECRET = "made-up-secret-0123456789"


def test_a_file_that_is_made_after_the_scan_is_not_copied(project):
    def script(runner):
        runner.expect("setup")
        project.write({".env": "made-late", "folder/.env": "made-late"})
        runner.say(READY)
        runner.expect("run")
        runner.finish(started(), ended(), SUCCEEDED)

    project.write({"folder/file": "made-early"})
    engine = ScriptedEngine(script)
    run(project, engine)
    sent = repr(engine.runners[0].frames)
    assert "made-early" in sent
    assert "made-late" not in sent


def test_the_proof_of_a_mount_is_a_file_that_steps_can_see(project):
    def proof():
        engine = ScriptedEngine(HONEST, traits=MOUNTING)
        run(project, engine, Policy(image="scripted"))
        header, _ = engine.runners[0].frames[0]
        return header["setup"]["proof_of_mount"]

    project.write({".env": "KEY=x"})
    assert proof() == f"{project.dir}/"
    project.write({"file": ""})
    assert proof() == f"{project.dir}/file"


def test_a_single_file_is_not_uploaded_into_a_cached_image(project):
    project.write({"../settings": "private"})
    policy = Policy(workspace=WorkspacePolicy(mounts=(str(project.base / "settings"),)))
    with pytest.raises(ClocheError, match="cannot be given the single file"):
        run(project, HONEST, policy)


def test_a_secret_is_masked_in_the_pointer_lines_the_notes_and_the_hidden_paths(project):
    events = []
    project.write({f"{SECRET}/.env": "KEY=x"})
    outcome = run(
        project,
        saying(started(), ended(), SUCCEEDED | {"outside": [f"/{SECRET}"]}),
        Policy(env=Env(pass_=("API_TOKEN",))),
        env={"API_TOKEN": SECRET},
        context={"task_description": f"use {SECRET}"},
        controls=Controls(events.append, None, Stop()),
    )
    assert outcome.state.hidden == ["***API_TOKEN***/.env"]
    assert "use ***API_TOKEN***" in repr(events)
    assert SECRET not in repr(events) + repr(outcome)


def test_the_hidden_paths_of_a_result_are_bounded_but_all_counted(project, monkeypatch):
    monkeypatch.setattr(closing_notes, "MAX_HIDDEN", 1)
    project.write({"a/.env": "KEY=x", "b/.env": "KEY=x"})
    state = run(project, HONEST).state
    assert (len(state.hidden), state.hidden_count) == (1, 2)


def test_the_flag_that_is_offered_shows_one_file_and_runs_nothing(project):
    project.write({"$(a b) *?/.env": "KEY=x"})
    [note] = [note for note in run(project, HONEST).state.notes if "--show" in note]
    [pattern] = shlex.split(note.partition("--show ")[2])
    assert matcher([pattern])("$(a b) *?/.env")
    assert not matcher([pattern])("$(a b) other/.env")


@pytest.mark.parametrize("run_id", ["../elsewhere", "01234567-0123-0123-0123-0123456789ab/../../elsewhere"])
def test_amplihacks_id_cannot_put_a_record_elsewhere(project, run_id):
    caller = caller_of(project, AMPLIHACK_RECIPE_RUN_ID=run_id)
    assert read_invocation([str(project.recipe("true"))], caller).request.run_id == ""


def test_secrets_that_share_a_name_are_all_masked(project):
    in_context = "another-made-up-secret-987"
    script = saying(started(), ended(body=f"{SECRET} {in_context}".encode()), SUCCEEDED)
    policy = Policy(env=Env(pass_=("API_TOKEN",)))
    [step] = run(project, script, policy, env={"API_TOKEN": SECRET}, context={"API_TOKEN": in_context}).steps
    assert step.output == "***API_TOKEN*** ***context.API_TOKEN***"


def test_a_policys_digest_cannot_confirm_a_guess_at_its_secret(project):
    def digest(**variables):
        return run(project, HONEST, Policy(env=Env(set=variables)), dry_run=True).state.policy_digest

    assert digest(API_TOKEN=SECRET) == digest(API_TOKEN=f"other-{SECRET}") != digest(COLOUR="blue")


def test_a_run_cannot_choose_recipes_without_end(project, monkeypatch):
    def script(runner):
        runner.begin()
        for name in ("one", "two"):
            answers.append(runner.ask("choose", caller=str(top), reference=str(top.with_name(f"{name}.yaml"))))
        runner.finish(started(), ended(), SUCCEEDED)

    answers = []
    monkeypatch.setattr(chosen_recipes, "MAX_FILES", 1)
    for name in ("one", "two"):
        project.recipe({"type": "bash", "command": "true"}, file=f"{name}.yaml", description=name, version="1.0.0")
    top = project.recipe({"type": "recipe", "recipe": "{{which}}"}, description="chooses", version="1.0.0")
    run(project, script, recipe=top, dialect="amplifier")
    first, second = answers
    assert "child" in first
    assert "a run chooses at most 1 sub-recipes" in second["defect"]


def test_an_external_runner_cannot_speak_for_the_run_or_have_its_context_shown(project):
    theirs = {"success": True, "run_id": "theirs", "step_results": [], "context": {"key": "value"}}
    outcome = run(project, saying(started(), ended(body=json.dumps(theirs).encode(), status="failed"), SUCCEEDED))
    result = result_of(outcome._replace(state=outcome.state._replace(runner="external")))
    assert (result["success"], result["run_id"], result["step_results"]) == (False, outcome.state.run_id, [])
    assert "context" not in result
