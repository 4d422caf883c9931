import os
import pwd
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cloche_policy import validation_cache
from cloche_policy.hosts import parse_rules
from cloche_policy.layers import flag, policy_in_force, write_starter
from cloche_policy.model import Limits, Policy
from cloche_runner.shared.errors import ClocheError


@pytest.fixture
def load(tmp_path):
    def load(text=None, flags=(), choice=None, **variables):
        if text is not None:
            (tmp_path / "cloche").mkdir(exist_ok=True)
            (tmp_path / "cloche/policy.yaml").write_bytes(text.encode())
        environ = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path), **variables}
        return policy_in_force(choice, list(flags), environ, Path.cwd())

    return load


def rows(settled):
    return {row.key: (row.value, row.origin) for row in settled.rows()}


def test_each_layer_wins_over_those_below(load, tmp_path):
    text = "extends: ci\nimage: file\nlimits: {memory: 1g, pids: 99}"
    found = rows(load(text, [flag("--image", "image", "flag")], CLOCHE_IMAGE="variable", CLOCHE_LIMITS__MEMORY="2g"))
    assert found["image"] == ("flag", "--image")
    assert found["limits.memory"] == ("2g", "$CLOCHE_LIMITS__MEMORY")
    assert found["limits.pids"] == (99, str(tmp_path / "cloche/policy.yaml"))
    assert found["workspace.changes"] == ("apply", "built-in ci")
    assert found["limits.disk"] == ("20g", "built-in default")


def test_a_variable_replaces_a_list_and_a_flag_adds_to_it(load):
    found = rows(load("env: {pass: [A]}", [flag("--env", "env.pass", ["C"])], CLOCHE_ENV__PASS='["B"]'))
    assert found["env.pass"] == (["B", "C"], "$CLOCHE_ENV__PASS + --env")


def test_the_choice_of_policy(load):
    assert load("image: mine").policy.image == "mine"
    assert load(CLOCHE_POLICY="ci").policy.image == "standard"
    assert load(choice="default", CLOCHE_POLICY="ci").policy == Policy()


@pytest.mark.parametrize(
    ("name", "text", "key", "value"),
    [
        ("IMAGE", "123", "image", "123"),
        ("VERSION", "1", "version", 1),
        ("TIMEOUTS__STEP", "30", "timeouts.step", 30),
        ("TIMEOUTS__RUN", "null", "timeouts.run", None),
        ("LIMITS__CPUS", "1.5", "limits.cpus", 1.5),
        ("LIMITS", '{"pids": 64}', "limits.pids", 64),
        ("WORKSPACE__SCRATCH", "true", "workspace.scratch", True),
        ("WORKSPACE__HIDE", '["*.db"]', "workspace.hide", ["*.db"]),
        ("RUNTIME", "null", "runtime", None),
        ("Limits__Pids", "64", "limits.pids", 64),
        ("ENV__SET", '{"Ab": "c"}', "env.set.Ab", "c"),
        *[("ENV__SET__My__Name", text, "env.set.My__Name", text) for text in ("1.10", "null", "[x")],
    ],
)
def test_variables(load, name, text, key, value):
    assert rows(load(**{f"CLOCHE_{name}": text}))[key] == (value, f"$CLOCHE_{name}")


def test_a_credential_can_be_given_in_variables(load):
    settled = load(CLOCHE_CREDENTIALS__MINE__FROM_ENV="KEY", CLOCHE_CREDENTIALS__MINE__HOSTS='["a.test"]')
    assert rows(settled)["credentials.mine.hosts"] == (["a.test"], "$CLOCHE_CREDENTIALS__MINE__HOSTS")
    assert list(load(CLOCHE_CREDENTIALS__GITHUB="{}").policy.credentials) == ["github"]


def test_the_processs_own_variables_are_not_used(load, monkeypatch):
    monkeypatch.setenv("CLOCHE_LIMITS__PIDS", "99")
    monkeypatch.setenv("cloche_image", "theirs")
    assert load(CLOCHE_LIMITS__MEMORY="2g").policy == Policy(limits=Limits(memory="2g"))


def test_threads_settle_their_own_variables(load):
    def settled(number):
        policy = load(CLOCHE_LIMITS__PIDS=str(100 + number % 4), CLOCHE_ENV__SET__N=str(number)).policy
        return policy.limits.pids, policy.env.set

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(settled, range(32))) == [(100 + number % 4, {"N": str(number)}) for number in range(32)]


def test_pydantic_is_imported_only_for_something_new(tmp_path):
    (tmp_path / "policy.yaml").write_text("image: mine")
    code = (
        "import os, pathlib, sys; from cloche_policy.layers import policy_in_force;"
        "policy_in_force(None, [], os.environ, pathlib.Path.cwd()); print('pydantic' in sys.modules)"
    )

    def imports_pydantic(**variables):
        environ = {"HOME": str(tmp_path), **variables}
        return subprocess.check_output([sys.executable, "-c", code], env=environ, text=True) == "True\n"

    new = {"CLOCHE_POLICY": str(tmp_path / "policy.yaml"), "CLOCHE_LIMITS__PIDS": "64"}
    assert [imports_pydantic(), imports_pydantic(**new), imports_pydantic(**new)] == [False, True, False]


def test_a_value_that_is_set_for_steps_is_never_cached(load, tmp_path):
    load("env: {set: {A: made-up-secret}}", CLOCHE_ENV__SET__B="made-up-secret", CLOCHE_IMAGE="mine")
    assert [entry.read_text() for entry in (tmp_path / ".cache/cloche/policies").iterdir()] == ['{"image": "mine"}']


@pytest.mark.parametrize("module", ["model.py", "validation.py", "variables.py", "conversion.py", "hosts.py"])
def test_what_older_code_validated_is_validated_again(load, tmp_path, monkeypatch, module):
    installed = shutil.copytree(Path(validation_cache.__file__).parent, tmp_path / "installed")
    monkeypatch.setattr(validation_cache, "__file__", str(installed / "validation_cache.py"))
    load("image: mine")
    (entry,) = (tmp_path / ".cache/cloche/policies").iterdir()
    entry.write_text('{"image": "as-older-code-read-it"}')
    assert load().policy.image == "as-older-code-read-it"
    os.utime(installed / module, (1, 1))
    assert load().policy.image == "mine"


def test_empty_and_unrelated_variables_are_ignored(load):
    assert load(CLOCHE_IMAGE="", CLOCHE_VALUE_1="x").policy == Policy()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("LIMITS__MEMROY", "1g", "did you mean 'memory'"),
        ("LIMITS__MEMORY", "lots", "'lots' is not a size"),
        ("LIMITS__MEMORY", "9" * 400, "too large"),
        ("LIMITS", "null", "write a map"),
        ("LIMITS", "[1]", "write a map"),
        ("ENV__PASS", "A,B", "write a list as JSON"),
        ("ENV__PASS", "null", "write a list as JSON"),
        ("ENV__PASS", "[" * 5000, "write a list as JSON"),
        ("CREDENTIALS__MINE", "x", "credentials.mine: Input should be a mapping"),
        ("TIMEOUTS__STEP", "soon", "timeouts.step: .* integer"),
        ("TIMEOUTS__STEP", "-1", "at least 0"),
        ("IMAGE", "null", "image: .* string"),
        ("IMAGE__TAG", "x", "image: .* string"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_variables(load, name, text, message):
    with pytest.raises(ClocheError, match=rf"^\$CLOCHE_{name}: .*{message}"):
        load(**{f"CLOCHE_{name}": text})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("imgae: x", "imgae: unknown key; did you mean 'image'"),
        ("env: {pass_: [A]}", "env.pass_: unknown key; did you mean 'pass'"),
        ("1: x", "1: unknown key"),
        ("- a", "must be a mapping"),
        ("version: 2", "reads policy version 1"),
        ("version: one", "reads policy version 1"),
        ("extends: other", "'default' or 'ci'"),
        ("limits: 5", "limits: Input should be a mapping"),
        ("limits: {pids: '64 or so'}", "limits.pids: .* integer"),
        ("limits: {pids: true}", "limits.pids: .* integer"),
        ("limits: {memory: [1]}", "limits.memory: Input should be a size"),
        ("env: {pass: A}", "env.pass: Input should be a list"),
        ("env: {set: {A: [1]}}", "env.set.A: Input should be text"),
        ("env: {pass: [A-B]}", "'A-B' is not a variable name"),
        ("image: [", ""),
    ],
)
def test_bad_files(load, text, message):
    with pytest.raises(ClocheError, match=rf"policy\.yaml.*{message}"):
        load(text)


def test_windows_files(load):
    assert load("\ufeffimage: x\r\nlimits:\r\n  pids: 64\r\n").policy == load("{image: x, limits: {pids: 64}}").policy


def test_the_starter_is_the_defaults_even_when_uncommented(load, tmp_path):
    write_starter(path := tmp_path / "starter.yaml")
    heading, rest = path.read_text().split("\n", 1)
    assert load(f"{heading}\n{rest}").policy == Policy()
    uncommented = re.sub(r"(?m)^( *)# ", r"\1", rest)
    assert uncommented != rest
    assert load(uncommented).policy == Policy()
    assert load("").policy == Policy()


def test_mounts_are_relative_to_the_file(load, tmp_path):
    assert load("workspace: {mounts: [data, ~/x]}").policy.workspace.mounts == (str(tmp_path / "cloche/data"), "~/x")


def test_a_modes_file_is_relative_to_the_policy_or_to_the_given_home(load, tmp_path):
    def mode(written, **variables):
        return load(f"agents: {{mode: {written}}}", XDG_CACHE_HOME=str(tmp_path), **variables).policy.agents.mode

    assert mode("careful") == "careful"
    assert mode("mine.md") == str(tmp_path / "cloche/mine.md")
    assert [mode("~/mine.md", HOME=home) for home in ("/one", "/two")] == ["/one/mine.md", "/two/mine.md"]
    user = pwd.getpwuid(os.getuid())
    assert mode(f"~{user.pw_name}/mine.md") == str(Path(user.pw_dir, "mine.md"))


@pytest.mark.parametrize(
    ("written", "clean"),
    [
        ('limits: {pids: "1200", cpus: "1.5", memory: 2G}', "limits: {pids: 1200, cpus: 1.5, memory: 2G}"),
        ("limits: {pids: 0x100, cpus: 1.50}", "limits: {pids: 256, cpus: 1.5}"),
        ("{version: '1', extends: Default, image: Host}", "image: host"),
        ("extends: CI", "extends: ci"),
        ("workspace: {scratch: 'True', changes: Apply}", "workspace: {scratch: true, changes: apply}"),
        ("workspace: {scratch: no}", ""),
        ("agents: {cli: Claude, max_requests: '9'}", "agents: {cli: claude, max_requests: 9}"),
        (
            "network: {allow: [{host: a.test, access: Read, private: 'false'}]}",
            "network: {allow: [{host: a.test, access: read}]}",
        ),
        ("credentials: {GitHub: {}}", "credentials: {github: {}}"),
    ],
)
def test_quotes_and_capitals_change_nothing(load, written, clean):
    assert load(written).policy == load(clean).policy


def test_capitals_in_variables_and_flags(load):
    assert load(choice="CI").policy == load(CLOCHE_EXTENDS="Ci").policy == load(choice="ci").policy
    assert parse_rules("PyPI") == parse_rules("pypi")


def test_text_keeps_its_spelling_with_or_without_the_cache(load):
    for name in ("3.10", "3.1", "3.10"):
        assert load(f"workspace: {{hide: [{name}, 007]}}").policy.workspace.hide == (name, "007")
    assert load("", CLOCHE_ENV='{"set": {"PY": 3.10, "N": 1e3}}').policy.env.set == {"PY": "3.10", "N": "1e3"}


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("CLOCHE_LIMITS_MEMORY", "CLOCHE_LIMITS__MEMORY"),
        ("CLOCHE_LIMIT__MEMORY", "CLOCHE_LIMITS__MEMORY"),
        ("CLOCHE_WORKSPACE_HIDE", "CLOCHE_WORKSPACE__HIDE"),
        ("CLOCHE_ENV_SET__API_TOKEN", "CLOCHE_ENV__SET__NAME"),
        ("CLOCHE_CREDENTIALS_GITHUB_HOSTS", "CLOCHE_CREDENTIALS__NAME__KEY"),
    ],
)
def test_a_variable_that_nearly_names_a_key_is_refused(load, name, meant):
    with pytest.raises(ClocheError, match=f"did you mean {meant}"):
        load(**{name: "2g"})


def test_other_variables_of_that_prefix_are_left_alone(load):
    names = ["AGENT_STEP", "VALUE_0", "STEP", "SCRIPT", "IMAGE_TAG", "VERSION_PIN", "WORKSPACE_ID"]
    assert load(**{f"CLOCHE_{name}": "1" for name in names}).policy == load().policy


def test_a_printed_policy_shows_no_secret(load):
    assert "made-up" not in repr(load(CLOCHE_ENV__SET__API_TOKEN="made-up-secret").policy)
