"""Tests `cloche-runner`, `recipe-runner-rs` inside the sandbox, and `--runner external`."""

import json

import pytest

from tests.support.models import Model, in_order
from tests.support.project import BIN

RUN_ID = "0b1c2d3e-4f50-4162-8374-8596a7b8c9d0"


def cloche_runner(project, *arguments, env=None):
    return project.finish(project.popen([BIN / "cloche-runner", *arguments], env=env or {}))


def as_amplihack(project, recipe, **context):
    """Starts `cloche-runner` as amplihack does, with the context both in its arguments and in its environment."""
    arguments = [recipe, "--output-format", "json", "-C", project.dir]
    env = {"AMPLIHACK_RECIPE_RUN_ID": RUN_ID, "AMPLIHACK_SESSION_DEPTH": 1}
    for key, value in context.items():
        arguments += ["--set", f"{key}={value}"]
        env[key.upper()] = value
    return cloche_runner(project, *arguments, env=env)


def test_it_runs_sandboxed_and_prints_the_engines_json(project):
    recipe = project.recipe(
        {"command": "touch f; echo {{who}} {{db.host}} $AMPLIHACK_SESSION_DEPTH", "output": "o"},
        context={"db": {"host": "h"}},
    )
    done = as_amplihack(project, recipe, who="ada", db="host: h\n")
    assert done.outputs == ["ada h 1"]
    assert done.json["context"]["o"] == "ada h 1"
    assert done.json["run_id"] == RUN_ID
    assert done.pointers == []
    assert not (project.dir / "f").exists()


@pytest.mark.parametrize(
    "key", ["cloche_policy", "cloche_workspace__changes", "xdg_config_home", "docker_host", "https_proxy", "cargo_home"]
)
def test_a_context_key_cannot_steer_cloche(project, key):
    done = as_amplihack(project, project.recipe("true"), **{key: "apply"})
    assert done.code == 1
    assert done.stdout == ""
    assert f"The context key '{key}' is refused" in done.stderr


def test_a_recipes_default_repo_path_is_no_grant(project):
    project.write({"../private/f": "secret"})
    path = str(project.base / "private")
    recipe = project.recipe("cat {{repo_path}}/f; true", context={"repo_path": path})
    assert as_amplihack(project, recipe, repo_path=path).outputs == [""]


def test_exit_codes_and_the_other_options(project):
    project.write({"bad.yaml": "steps: ["})
    good = project.recipe({"command": "false", "condition": "1", "output": "o"})
    lines = {
        (): (4, "Recipe path is required"),
        ("absent",): (3, "not found"),
        ("bad.yaml",): (2, "bad.yaml:"),
        (good,): (1, "  [failed] s1 (0.0s) -- error: Step 's1' failed"),
        (good, "--validate-only"): (0, "✓ Recipe 'recipe' is valid (1 steps)"),
        (good, "--explain"): (0, "    1. [bash  ] s1 [if 1] → o"),
        ("list", "-R", good.parent): (0, "1 recipe(s) found."),
    }
    for arguments, (code, text) in lines.items():
        done = cloche_runner(project, *arguments)
        assert done.code == code, done
        assert text in done.stdout + done.stderr


def test_a_step_can_run_a_recipe_that_it_has_just_written(anyone):
    write = """
        echo '{name: inner, steps: [{id: a, recipe: leaf}, {id: b, command: "echo $X $Y $MINE ${LD_PRELOAD-none} | tee f"}]}' > $TMPDIR/inner.yaml
        echo '{name: leaf, steps: [{id: c, command: echo deep, output: y}]}' > $TMPDIR/leaf.yaml"""
    call = "MINE=m recipe-runner-rs $TMPDIR/inner.yaml --set x=1 --set ld_preload=/x --output-format json"
    done = anyone.run(write, call, "cat f; recipe-runner-rs absent.yaml; echo $?")
    assert json.loads(done.outputs[1])["step_results"][1]["output"] == "1 deep m none"
    assert [step["step_id"] for step in done.steps[1]["sub_steps"]] == ["a", "b"]
    assert done.outputs[2] == "1 deep m none\n3"


def test_a_nested_recipe_is_never_read_from_the_host(project):
    project.write({"../home/private.yaml": "{name: made-up-secret, steps: [{id: a, command: x}]}"})
    assert project.run(f"recipe-runner-rs {project.home}/private.yaml --explain; echo $?").outputs == ["3"]


def test_a_nested_run_ends_with_its_step_and_can_use_the_agent(project):
    project.write(
        {
            "slow.yaml": "{name: slow, steps: [{id: a, command: 'touch began; sleep 600'}]}",
            "ask.yaml": "{name: ask, steps: [{id: a, prompt: hi}]}",
        }
    )
    with Model(in_order("answered")) as model:
        steps = "recipe-runner-rs slow.yaml & until [ -e began ]; do sleep .01; done", "recipe-runner-rs ask.yaml"
        done = project.run(*steps, args=model.serve(project, "claude")).ok()
    assert [step["sub_steps"][0]["status"] for step in done.steps] == ["failed", "completed"]
    assert "--agent" in project.run("recipe-runner-rs ask.yaml").steps[0]["sub_steps"][0]["error"]


def test_the_asset_resolver_comes_along(project):
    project.write({"../home/.local/bin/amplihack-asset-resolver": "#!/bin/sh\necho resolved\n"})
    project.sh("chmod +x ~/.local/bin/*")
    assert project.run("$AMPLIHACK_ASSET_RESOLVER").outputs == ["resolved"]


@pytest.mark.parametrize(("success", "code"), [("true", 0), ("false", 1), ("garbage", 1)])
def test_an_external_runners_result_comes_through(project, success, code):
    assert "recipe-runner-rs binary not found" in project.run("true", args=["--runner", "external"]).stderr
    step = '{"step_id": "\'$(grep -c echo "$1")\'", "status": "degraded", "output": "\'$(uname -n)\'", "odd": [1]}'
    program = f'#!/bin/sh\ntouch made; echo \'{{"success": {success}, "novel": 1, "step_results": [{step}]}}\'\n'
    project.write({"../home/.cargo/bin/recipe-runner-rs": program})
    project.sh("chmod +x ~/.cargo/bin/*")
    done = project.run("echo x", args=["--runner", "external", "--apply"])
    assert done.code == code, done
    assert (project.dir / "made").exists() == (code == 0)
    if success == "garbage":
        assert done.pointers[1]["status"] == "parse_failure"
    else:
        assert done.json["novel"] == 1
        assert done.steps == [{"step_id": "1", "status": "degraded", "output": "cloche", "error": "", "odd": [1]}]


def test_the_external_runner_is_not_given_the_other_dialect(project):
    done = project.cloche("recipe", "run", "review", "--runner", "external", env={"RECIPE_RUNNER_RS_PATH": "/bin/true"})
    assert "which is in Amplifier's dialect" in done.stderr
