"""Tests which key a model API gets, and what becomes of an answer that holds it."""

import pytest

from cloche_sandbox.agents.keys import choose_key
from tests.support.models import KEY, Failure, Model, in_order, shell

ASK = {"prompt": "Do it.", "model": "mock"}
GITHUB = "COPILOT_GITHUB_TOKEN"
PROVIDER = "COPILOT_PROVIDER_API_KEY"
OAUTH = "CLAUDE_CODE_OAUTH_TOKEN"


@pytest.mark.parametrize(
    ("cli", "url", "present", "sent"),
    [
        ("copilot", "https://api.githubcopilot.com", [GITHUB], GITHUB),
        ("copilot", "https://api.business.githubcopilot.com/", [GITHUB, PROVIDER], GITHUB),
        ("copilot", "https://api.githubcopilot.com", [PROVIDER], None),
        ("copilot", "https://models.example", [GITHUB, PROVIDER], PROVIDER),
        ("copilot", "https://models.example", [GITHUB], ""),
        ("copilot", "http://api.githubcopilot.com", [GITHUB], ""),
        ("copilot", "https://api.githubcopilot.com.example", [GITHUB], ""),
        ("copilot", "https://api.githubcopilot.com@models.example", [GITHUB], ""),
        ("claude", "https://api.anthropic.com", [OAUTH], OAUTH),
        ("claude", "https://models.example", [OAUTH], None),
        ("claude", "https://models.example", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"], "ANTHROPIC_AUTH_TOKEN"),
        ("codex", "https://models.example", ["OPENAI_API_KEY"], "OPENAI_API_KEY"),
    ],
)
def test_a_key_goes_only_to_the_service_that_it_is_for(cli, url, present, sent):
    """Each key's value is its name. `sent` is None for a refusal, and empty for a provider that is sent no key."""
    key = choose_key(cli, url, {name: name for name in present})
    assert key.value == (sent or "")
    assert bool(key.refusal) == (sent is None)


def test_copilots_own_provider_gets_no_github_token(project):
    with Model(in_order("done")) as model:
        args = model.serve(project, "copilot")
        env = {PROVIDER: None, "CLOCHE_AGENTS__BASE_URL": None, GITHUB: "made-up-github-token"}
        done = project.run(ASK, args=args, env={**env, "COPILOT_PROVIDER_BASE_URL": f"{model.base_url}/v1"})
    assert done.outputs == ["done"]
    assert not any("authorization" in seen.headers or "made-up-github" in str(seen) for seen in model.seen)


def test_a_models_answer_arrives_unchanged(project):
    with Model(in_order(shell("claude", "echo import ollama > f"), "I used ollama.")) as model:
        env = {"ANTHROPIC_AUTH_TOKEN": "ollama"}
        done = project.run(ASK, "cat f", args=model.serve(project, "claude"), env=env)
    assert done.outputs == ["I used ollama.", "import ollama"]
    assert not any(KEY in str(seen.headers) for seen in model.seen)


@pytest.mark.parametrize(
    ("reply", "said"), [(f"It is {KEY}", "held the API key"), (Failure(400, f"Bad key: {KEY}"), "Bad key: ***key***")]
)
def test_a_key_that_the_provider_echoes_does_not_get_in(project, reply, said):
    with Model(in_order(reply)) as model:
        done = project.run(ASK, args=model.serve(project, "codex"), env={"CLOCHE_AGENTS__MAX_REQUESTS": 1})
    assert done.statuses == ["failed"]
    assert said in done.stderr
    assert KEY not in done.stdout + done.stderr + str(project.stored())


def test_the_key_stays_out_even_if_it_is_passed(project):
    with Model(in_order("done")) as model:
        done = project.run("echo [$OPENAI_API_KEY]", args=[*model.serve(project, "codex"), "--env", "OPENAI_API_KEY"])
    assert done.outputs == ["[]"]
    assert "steps do not get OPENAI_API_KEY" in done.stderr


def test_an_agent_is_granted_to_a_recipe_that_a_script_starts(project):
    project.write({"go.sh": "recipe-runner-rs inner.yaml", "inner.yaml": "{name: i, steps: [{id: a, prompt: Go}]}"})
    with Model(in_order("done")) as model:
        project.run("sh go.sh", args=model.serve(project, "codex")).ok()
    assert len(model.turns) == 1


def test_an_agent_that_ran_into_the_request_limit_fails_whatever_it_exits_with(project):
    post = 'curl -s -H "x-api-key: $CLOCHE_AGENT_STEP" -d \'{"model": "m"}\' $HTTP_PROXY/v1/messages >&2'
    with Model(in_order("done")) as model:
        args = model.serve(project, "claude")
        project.sh("rm ../agent-bin/claude")
        project.write({"../agent-bin/claude": f"#!/bin/sh\n{post}\n{post}\n"})
        project.sh("chmod +x ../agent-bin/claude")
        done = project.run(ASK, args=args, env={"CLOCHE_AGENTS__MAX_REQUESTS": 1})
    assert done.statuses == ["failed"]
    assert "raise agents.max_requests" in done.steps[0]["error"]


def test_a_copy_of_the_key_is_neither_shown_nor_stored(project):
    key = "plain words that make up a key"
    project.git_init({"notes": key})
    done = project.run(
        "cat notes; echo {{t}}", args=["--agent", "codex", "-c", f"t={key}"], env={"OPENAI_API_KEY": key}
    )
    assert done.ok().outputs[0].count("***") == 4
    assert key not in done.stdout + done.stderr and key.encode() not in project.stored()
