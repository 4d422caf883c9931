"""Tests what is taken from amplihack's context and command lines, and how the external runner is wrapped."""

import json
import subprocess

import pytest

from cloche_policy.compile import CompileOptions, compile_plan
from cloche_policy.model import Env, Policy, Timeouts
from cloche_recipe.context import resolve
from cloche_recipe.loader import loads
from cloche_recipe.places import Places
from cloche_recipe.tree import load_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.amplihack import drop_in, external, nested, runner_line
from cloche_sandbox.amplihack.runner_output import EarlyExit
from cloche_sandbox.core.caller import Caller

RECIPE = "{name: r, steps: [{id: a, command: 'true'}]}"


@pytest.mark.parametrize(
    "key",
    [
        *("anthropic_base_url", "no_proxy", "ssl_cert_file", "sslkeylogfile", "openssl_conf", "ssh_askpass"),
        *("git_config_global", "git_exec_path", "recipe_runner_rs_path", "pythonhome"),
    ],
)
def test_these_context_keys_would_steer_cloche(key):
    with pytest.raises(ClocheError, match=f"'{key}' is refused"):
        drop_in.refuse_steering(["python_version", key])


def test_a_default_is_not_taken_for_the_operators_however_amplihack_writes_it():
    recipe = loads(b"{name: r, context: {list: [a], number: 3.10, path: ' /p', other: a}, steps: [{id: a}]}", "r")
    pairs = {"list": "- a\n", "number": "3.1", "path": "/p\n", "other": "b", "new": ""}
    assert drop_in.without_defaults(pairs, recipe) == {"other": "b", "new": ""}


@pytest.mark.parametrize("argv", [["--help"], ["--unknown"], ["r", "--dry"]])
def test_a_steps_command_line_neither_prints_on_the_host_nor_ends_its_process(argv, capsys):
    with pytest.raises(EarlyExit):
        runner_line.parse(argv)
    assert tuple(capsys.readouterr()) == ("", "")


def compiled(folder, *arguments, recipe=RECIPE, policy=None):
    """Returns the host's answer to a step that starts `r.yaml`, in a sandbox that has no other file."""
    request = {"argv": ["r.yaml", *arguments], "directory": str(folder), "variables": {"HOME": str(folder)}}
    files = {str(folder / "r.yaml"): recipe}
    for _ in range(20):
        body = json.dumps({**request, "files": files}).encode()
        answer = nested.compile_request(body, policy or Policy(), Places(folder, folder, {"HOME": str(folder)}))
        if "wanted" not in answer:
            return answer
        files |= dict.fromkeys(answer["wanted"])
    raise AssertionError("the host goes on asking for files")


def test_a_nested_recipe_is_under_the_runs_policy(tmp_path):
    policy = Policy(env=Env(reserved=("MINE",)), timeouts=Timeouts(step=7))
    plan = json.loads(compiled(tmp_path, policy=policy)["plan"])
    assert "MINE" in plan["denylist"]["names"]
    assert plan["recipes"][plan["top"]]["steps"][0]["timeout"] == 7


def test_a_nested_context_file_is_never_read_from_the_host(tmp_path):
    (tmp_path / "context.json").write_text('{"k": "made-up-secret"}')
    assert "made-up-secret" not in str(compiled(tmp_path, "--context-file", "context.json"))


def test_a_step_cannot_choose_where_the_host_looks_for_agent_definitions(tmp_path):
    for folder, text in ((tmp_path, "the run's own"), (tmp_path / "private", "made-up-secret")):
        (folder / ".claude/agents/core").mkdir(parents=True)
        (folder / ".claude/agents/core/a.md").write_text(text)
    answer = compiled(tmp_path, "-C", "private", recipe="{name: r, steps: [{id: a, agent: 'x:a', prompt: p}]}")
    assert list(json.loads(answer["plan"])["definitions"].values()) == ["the run's own"]


def test_a_nested_dry_run_has_no_plan_to_run(tmp_path):
    answer = compiled(tmp_path, "--dry-run")
    assert "plan" not in answer
    assert answer["code"] == 0


def program(path, text=""):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_cloches_own_runner_is_not_taken_for_the_external_one(tmp_path):
    (tmp_path / external.NAME).symlink_to(program(tmp_path / "cloche-runner"))
    with pytest.raises(ClocheError, match="binary not found"):
        external.find(Caller({"HOME": str(tmp_path), "PATH": str(tmp_path)}, tmp_path))


def wrapped_steps(folder, script, **context):
    (folder / "r.yaml").write_text(RECIPE)
    tree = load_tree(folder / "r.yaml", Places(folder, folder, {}))
    options = CompileOptions(exclude_tags=("deploy",))
    plan = compile_plan(tree, resolve(tree, context, {}), Policy(), options)
    wrapped, _ = external.wrap(plan, tree, options, program(folder / "runner", script))
    return wrapped["recipes"][wrapped["top"]]["steps"]


def run_step(step, folder, **variables):
    command = ["/bin/bash", "-c", step["script"]["text"]]
    return subprocess.run(command, cwd=folder, env={"TMPDIR": str(folder), **variables}, capture_output=True, text=True)


def test_the_external_runner_gets_values_and_tags_as_they_are_and_runs_once(tmp_path):
    running, _ = wrapped_steps(tmp_path, 'printf "%s\\n" "$@"', k="a $(echo b)")
    assert {"k=a $(echo b)", "--exclude-tags=deploy"} <= set(run_step(running, tmp_path).stdout.splitlines())
    assert running["idempotent"] is False


@pytest.mark.parametrize(
    ("code", "success", "codes"), [(0, "true", [0, 0]), (1, "true", [0, 1]), (0, "false", [0, 1]), (2, "", [1, 1])]
)
def test_the_external_runner_succeeds_only_by_both_its_exit_code_and_its_result(tmp_path, code, success, codes):
    steps = wrapped_steps(tmp_path, f"exit {code}")
    assert [run_step(step, tmp_path, RECIPE_VAR_result__success=success).returncode for step in steps] == codes
