"""Secrets through the real command: what steps can get at, what is stored, and what is shown."""

import json
import re

import pytest

from cloche_policy.secrets import looks_secret
from tests.support.project import BIN, CLOCHE, snapshot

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


def test_a_credentials_gap_is_not_filled_from_a_variable_that_is_passed_later(with_credential):
    with_credential.git_init({"found": CREDENTIAL})
    with_credential.run({"command": "cat found", "output": "t"}, GATE)
    with_credential.write({"../passing.yaml": "env: {pass: [MY_TOKEN]}"})  # in which it is no credential
    refused = with_credential.cloche("runs", "resume", *OPEN, "--policy", "../passing.yaml", env={"MY_TOKEN": PASSED})
    assert refused.code == 1, refused
    assert "held the secret MY_TOKEN" in refused.stderr


GITHUB = "ghp_" + "M4deUp" * 6
STRIPE = "sk_live_" + "M4deUp" * 4
WEBHOOK = "https://hooks.slack.com/" + "services/T000/B000/" + "M4deUp" * 4


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("apiKey", "anything", True),
        ("db-password", "anything", True),
        ("AUTH_HEADER", "anything", True),
        ("notify", WEBHOOK, True),
        ("billing", STRIPE, True),
        ("task", f"Push with {GITHUB}, please", True),
        ("url", "postgres://me:pw@db/app", True),
        ("settings", '{"db": {"password": "anything"}}', True),
        ("settings", '{"password": 48151623}', True),
        ("settings", '{"secrets": {"db": "anything"}}', True),
        ("settings", '{"auth": {"scheme": "anything"}, "credentials": {"file": "anything"}}', False),
        ("db", "Server=db;User Id=sa;Password=anything;", True),
        ("db", "host=db password=anything", True),
        ("url", "https://example.com/v1?page=2&api_key=anything", True),
        ("JAVA_OPTS", "-Xmx1g -Ddb.password=anything", True),
        ("header", "Authorization: Basic bWFkZTp1cC1wdw==", True),
        ("header", "Bearer anything-at-all", True),
        *((name, "anything", True) for name in ("MYSQL_PW", "DBPASS", "SSHPASS", "PRIVATEKEY", "API_KEYS", "BEARER")),
        ("task", "Bearer authentication breaks sorted(users, key=lambda u: u.id, token=self.token)", False),
        ("url", "https://example.com/v1?api_key=$API_KEY&sort_key=created", False),
        ("BYPASS", "anything", False),
        ("PASSWORD", "a       ", False),
        ("key_file", GITHUB, True),
        ("key_file", "deploy.pem", False),
        ("max_tokens", "100000", False),
        ("issue_key", "PROJ-1234", False),
        ("auth_module", "src/auth.py", False),
        ("author", "Tess Ter", False),
        ("url", "https://example.com/a/long/enough/path", False),
        ("PASSWORD", "short", False),
    ],
)
def test_one_test_for_secrets(name, value, is_secret):
    assert looks_secret(name, value) == is_secret


@pytest.mark.parametrize(
    ("flags", "env", "printed", "again"),
    [
        (["-c", f"api_token={GITHUB}"], {}, "{{api_token}}", "-c api_token=VALUE"),
        (["-c", "password=M4deUp-word"], {}, "{{password}}", "-c password=VALUE"),
        (["-c", f"task=Use {GITHUB} here"], {}, "$(cut -d' ' -f2 <<< {{task}})", "-c task=VALUE"),
        (["-c", 'db={"user": "me", "password": "M4deUp-word"}'], {}, "{{db.password}} {{db}}", "-c db=VALUE"),
        ([], {"AMPLIHACK_CONTEXT_DECLARED": GITHUB}, "{{declared}}", "-c declared=VALUE"),
        (["--env", "DB=Server=db;Password=M4deUp-word"], {}, "${DB##*=}", "--env DB=VALUE"),
        (["--env", f"BILLING={STRIPE}"], {}, "$BILLING", "--env BILLING=VALUE"),
        (["--env", "NOTIFY"], {"NOTIFY": WEBHOOK}, "$NOTIFY ${NOTIFY#*.com}", "--env NOTIFY=VALUE"),
    ],
)
def test_a_secret_from_any_source_is_not_stored_and_is_asked_for_again(project, flags, env, printed, again):
    steps = [
        {"command": f'echo "{printed}" | tee $TMPDIR/t /dev/stderr', "output": "t"},
        GATE,
        f'test "{{{{t}}}}, $(cat $TMPDIR/t)" = "{printed}, {printed}"',
    ]
    env = {**env, "AMPLIHACK_RECIPE_LOG_JSONL": project.base / "events"}
    first = project.run(*steps, args=[*flags, "-v"], env=env, fields={"context": {"declared": ""}})
    project.cloche("runs", "export", project.base / "out").ok()
    exported = str(snapshot(project.base / "out")) + (project.base / "events").read_text()
    assert first.statuses == ["completed", "failed"]
    assert "M4deUp" not in first.stdout + first.stderr + str(project.stored()) + exported
    for command in ("resume", "shell"):
        refused = project.cloche("runs", command)
        assert (refused.code, refused.stderr.endswith(f"Give them again: {again}\n")) == (1, True), refused
    project.cloche("runs", "resume", *flags, *OPEN, env=env).ok()
    assert b"M4deUp" not in project.stored()


def test_a_secret_that_is_a_number_or_is_traced_is_masked(project):
    recipe = project.recipe('set -x; : {{db.password}} "$PASSWORD"; false')
    pairs = ["pin_password=048151623", 'db={"password": 48151624}', "password=M4deUp's word"]
    done = project.finish(
        project.popen([BIN / "cloche-runner", recipe, "--output-format", "json", *(f"--set={pair}" for pair in pairs)])
    )
    assert done.json["context"]["pin_password"] == "***pin_password***"
    assert "+ : ***db*** '***password***'" in done.steps[0]["error"]
    assert not re.search("4815162|M4deUp", done.stdout + done.stderr + str(project.stored()))


@pytest.mark.parametrize("filler", ["yes x", "yes x | tr '\\n' ' '"])
def test_an_error_that_is_cut_shows_no_half_of_a_secret(project, filler):
    done = project.run(
        f"{{ printf '%s ' $BILLING; {filler} | head -c 65520; }} >&2; false", args=["--env", f"BILLING={STRIPE}"]
    )
    assert done.statuses == ["failed"] and len(done.steps[0]["error"]) > 65000
    assert "M4deUp" not in done.stdout + done.stderr + str(project.stored())


def test_resume_does_not_take_the_shells_token_for_the_one_that_was_set(project):
    project.run(GATE, "touch ran", args=["--env", "GH_TOKEN=made-up-and-weak"])
    refused = project.cloche("runs", "resume", *OPEN, env={"GH_TOKEN": GITHUB})
    assert "--env GH_TOKEN=VALUE" in refused.stderr


def test_resume_changes_no_other_context(project):
    project.run(GATE, args=["-c", "plain=1"])
    assert "'plain' is not one of its secrets" in project.cloche("runs", "resume", "-c", "plain=2").stderr


def test_a_token_in_a_recipe_is_masked_but_a_recipe_cannot_mask_other_text(project):
    steps = [{"command": "echo {{one}} {{password}} | tee f", "output": "t"}, GATE, 'test "{{t}}" = "$(cat f)"']
    first = project.run(*steps, fields={"context": {"one": GITHUB, "password": "rm -rf ~"}})
    assert first.steps[0]["output"] == "***one*** rm -rf ~"
    project.cloche("runs", "resume", *OPEN).ok()


def test_an_approval_message_cannot_store_a_token(project):
    stage = {"name": "a", "steps": [{"id": "a", "type": "bash", "command": "true"}]}
    stage["approval"] = {"required": True, "prompt": "Go?"}
    project.write({"r.yaml": json.dumps({"name": "r", "description": "d", "version": "1.0.0", "stages": [stage]})})
    assert project.cloche("recipe", "run", "r.yaml").code == 3
    assert "looks like a secret" in project.cloche("runs", "approve", "-m", f"use {GITHUB}").stderr
    assert b"M4deUp" not in project.stored()


WRITES_FILES = """
    echo 'image: postgres:16' | tee compose.yml > $AMPLIHACK_WORKFLOW_ARTIFACT_DIR/compose.yml
    tar -cf $AMPLIHACK_WORKFLOW_ARTIFACT_DIR/plain.tar compose.yml
    echo "token = {{api_token}}" > settings; tar -cf $AMPLIHACK_WORKFLOW_ARTIFACT_DIR/secret.tar settings
    echo "$POSTGRES_PASSWORD"
"""
WITH_SECRETS = ["--env", "POSTGRES_PASSWORD=postgres", "-c", f"api_token={GITHUB}"]


def test_an_artifact_is_exact_or_withheld(project):
    done = project.run(WRITES_FILES, args=WITH_SECRETS)
    assert done.outputs == ["***POSTGRES_PASSWORD***"]
    folder = done.json["artifacts"]
    assert (
        project.sh(f"cd {folder}; ls; cat compose.yml; tar -xOf plain.tar")
        == "compose.yml\nplain.tar\nimage: postgres:16\nimage: postgres:16"
    )
    assert "Artifacts withheld: secret.tar (it holds the secret api_token)" in done.stderr


def test_a_patch_is_exact_or_leaves_a_file_out(project):
    project.git_init({"old": f"was {GITHUB}\n"})
    project.run(WRITES_FILES, "echo > old", args=WITH_SECRETS).ok()
    piped = project.cloche("runs", "diff", env={"POSTGRES_PASSWORD": "postgres"}).ok()
    assert "M4deUp" not in piped.stdout and "***" not in piped.stdout
    assert all(f"Withheld from this patch: {name}, which holds" in piped.stderr for name in ("old", "settings"))
    shown = project.sh(f"PAGER=cat script -qec '{CLOCHE} runs diff' /dev/null")
    assert "+token = ***" in shown and "M4deUp" not in shown
    assert project.sh(f"{CLOCHE} runs diff | git apply; cat compose.yml; rm compose.yml") == "image: postgres:16"
    project.cloche("runs", "apply").ok()
    assert (project.dir / "settings").read_text() == f"token = {GITHUB}\n"


def test_a_killed_runs_artifacts_are_withheld_if_its_secrets_are_unknown(project):
    process = project.start(WRITES_FILES, "echo waiting; sleep 600", args=WITH_SECRETS)
    project.wait_for_log("waiting")
    process.kill()
    project.finish(process)
    shown = project.cloche("runs", "show", "-f", "json")
    assert "artifacts" not in shown.json and "could not be searched for the secret" in shown.stderr


def test_a_file_stays_withheld_after_a_resume_with_another_value(project):
    project.run("echo {{api_token}} > settings", GATE, args=["-c", "api_token=M4deUp-old"])
    project.cloche("runs", "resume", "-c", "api_token=M4deUp-new", *OPEN).ok()
    assert "M4deUp" not in project.cloche("runs", "diff").ok().stdout


def test_a_secret_in_a_name_or_a_link_withholds_the_file(project):
    project.env["MY_TOKEN"] = GITHUB
    done = project.run(
        "touch $MY_TOKEN $AMPLIHACK_WORKFLOW_ARTIFACT_DIR/$MY_TOKEN; ln -s $MY_TOKEN link", args=["--env", "MY_TOKEN"]
    )
    piped = project.cloche("runs", "diff").ok()
    assert "artifacts" not in done.json
    assert "M4deUp" not in done.stdout + done.stderr + piped.stdout + piped.stderr


def test_a_urls_password_is_masked_alone_unless_it_is_a_plain_word(project):
    flags = ["--env", "ONE=postgres://app:M4deUp12@db/app", "--env", "TWO=postgres://app:postgres@db/app"]
    assert project.run("echo M4deUp''12 postgres", args=flags).outputs == ["***ONE*** postgres"]
