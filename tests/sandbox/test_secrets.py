"""Secrets through the real command: what steps can get at, what is stored, and what is shown."""

import json

import pytest

from tests.support.project import CLOCHE

# In halves, so that no recipe holds either whole.
CREDENTIAL = "made-up-" + "credential-5150"
PASSED = "made-up/" + "passed&ö-zx2112"
GATE = 'test -n "$OPEN"'
OPEN = ["--env", "OPEN=1", "-f", "json"]
NESTED = "recipe-runner-rs inner.yaml --output-format json | jq -j '.step_results[0].output'"


def spelt_out(text):
    """Hex, which no mask can hide."""
    return text.encode().hex()


def in_hex(command):
    return f"{{ {command}; }} | od -An -v -tx1 | tr -d ' \\n'"


def inner(command):
    return {"inner.yaml": json.dumps({"name": "inner", "steps": [{"id": "a", "command": command}]})}


@pytest.fixture
def with_credential(project):
    project.policy(credentials={"mine": {"from_env": "MY_TOKEN", "hosts": ["host.docker.internal:9"]}})
    project.env["MY_TOKEN"] = CREDENTIAL
    return project


@pytest.mark.parametrize("flags", [[], ["--env", "MY_TOKEN"]])
def test_a_masks_name_is_only_text_in_a_nested_result(with_credential, flags):
    with_credential.write(inner("echo '***MY_TOKEN***'"))
    assert with_credential.run(in_hex(NESTED), args=flags).outputs == [spelt_out("***MY_TOKEN***")]


@pytest.mark.parametrize("flags", [[], ["--env", "MY_TOKEN"]])
def test_a_masks_name_is_only_text_after_a_resume(with_credential, flags):
    steps = [{"command": "printf '***MY_TOKEN***' | tee $TMPDIR/t", "output": "t"}, GATE]
    with_credential.run(*steps, in_hex("printf %s {{t}}; cat $TMPDIR/t"), args=flags)
    seen = with_credential.sh(f"{CLOCHE} runs shell <<'END'\n{in_hex('printf %s $T; cat $TMPDIR/t')}\nEND")
    assert seen == spelt_out("***MY_TOKEN***" * 2)
    assert with_credential.cloche("runs", "resume", *OPEN).outputs[2] == seen


def test_a_passed_secret_comes_back_exactly_in_each_spelling(project):
    project.env["MY_TOKEN"] = PASSED
    printed = """echo "$MY_TOKEN" '***MY_TOKEN***' $(jq -rn 'env.MY_TOKEN | @uri') $(jq -an env.MY_TOKEN)"""
    project.write(inner(printed))
    steps = [{"command": f"{printed} | tee $TMPDIR/t", "output": "t"}, GATE]
    checks = [f'test "{text}" = "$({printed})"' for text in ("{{t}}", "$(cat $TMPDIR/t)", f"$({NESTED})")]
    project.run(*steps, *checks, args=["--env", "MY_TOKEN"])
    assert b"zx2112" not in project.stored()
    refused = project.cloche("runs", "resume", *OPEN, env={"MY_TOKEN": None})
    assert refused.code == 1 and "--env MY_TOKEN" in refused.stderr
    done = project.cloche("runs", "resume", *OPEN).ok()
    assert "zx2112" not in done.stdout + done.stderr + str(project.stored())


@pytest.mark.parametrize("step", [{"command": "cat found", "output": "t"}, "cp found $TMPDIR/"])
def test_a_credential_that_a_step_came_upon_is_neither_stored_nor_given_back(with_credential, step):
    with_credential.git_init({"found": CREDENTIAL})
    with_credential.run(step, GATE)
    refused = with_credential.cloche("runs", "resume", *OPEN)
    assert refused.code == 1 and "held the secret MY_TOKEN" in refused.stderr
    assert CREDENTIAL.encode() not in with_credential.stored()
