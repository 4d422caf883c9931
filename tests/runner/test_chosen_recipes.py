"""`recipe: "{{which}}"` in Amplifier's dialect."""

import json

import pytest
import yaml

from tests.support.models import Model

ABOUT = {"description": "d", "version": "1.0.0"}
CHOOSE = {"type": "recipe", "recipe": "{{which}}", "output": "got"}


def recipe(*steps, **fields):
    steps = [{"type": "bash", "command": step} if isinstance(step, str) else step for step in steps]
    numbered = [{"id": f"s{number}", **step} for number, step in enumerate(steps)]
    return yaml.safe_dump({"name": "r", **ABOUT, **fields, "steps": numbered})


def says(word):
    return recipe({"type": "bash", "command": f"printf {word}", "output": "word"})


def run(project, *args):
    return project.cloche("recipe", "run", "recipes/top.yaml", "-f", "json", *args)


def test_an_output_a_loop_and_a_chosen_recipe_may_each_choose(project):
    project.write(
        {
            "recipes/top.yaml": recipe(
                {"type": "bash", "command": "echo @bundle:recipes/deep/a.yaml", "output": "which"},
                CHOOSE,
                {"type": "recipe", "recipe": "deep/{{item}}.yaml", "foreach": "{{all}}", "parallel": 2, "collect": "c"},
                "echo {{got.got.word}} {{c}}",
                context={"all": ["b", "c", "b"]},
            ),
            "recipes/deep/a.yaml": recipe(CHOOSE, context={"which": "b.yaml"}),
            "recipes/deep/b.yaml": says("bee"),
            "recipes/deep/c.yaml": says("sea"),
        }
    )
    assert run(project).outputs[-1] == 'bee [{"word":"bee"},{"word":"sea"},{"word":"bee"}]\n'
    assert project.cloche("recipe", "validate", "recipes/top.yaml").ok().stderr == ""


def test_a_resumed_run_gets_the_same_recipe_or_is_refused(project):
    kid = recipe("echo x >> tally", {"type": "bash", "command": 'test -n "$GO" && cat tally', "output": "word"})
    project.write({"recipes/top.yaml": recipe(CHOOSE, "echo {{got.word}}"), "recipes/kid.yaml": kid})
    assert run(project, "-c", "which=kid.yaml").code == 1
    project.write({"recipes/kid.yaml": says("other")})
    assert "kid.yaml or one of its sub-recipes has changed" in project.cloche("runs", "resume").stderr
    project.write({"recipes/kid.yaml": kid})
    assert project.cloche("runs", "resume", "--env", "GO=1", "-f", "json").outputs[-1] == "x\n"


@pytest.fixture
def errors_of(project):
    def errors_of(*references):
        loop = {"type": "recipe", "recipe": "{{item}}", "foreach": "{{all}}", "on_error": "continue"}
        project.write({"recipes/top.yaml": recipe(loop, context={"all": list(references)})})
        done = run(project).ok()
        assert "hunter2" not in done.stdout + done.stderr
        return [step["error"] for step in done.steps[0]["sub_steps"]]

    return errors_of


def test_a_value_reaches_nothing_outside_the_roots(project, errors_of):
    outside = project.base / "outside/x.yaml"
    project.write({"../outside/x.yaml": says("hunter2"), "notes.txt": says("hunter2")})
    project.sh(f"ln -s {outside} link.yaml; ln -s {outside.parent} folder")
    references = [str(outside), "../../outside/x.yaml", "@b:outside/x.yaml", "../link.yaml", "../folder/x.yaml"]
    errors = errors_of(*references, "../notes.txt", "@b:" + "x" * 300 + ".yaml", "a\0.yaml")
    assert ["not found" in error for error in errors] == [True] * 8
    assert all("must give the path" in error for error in errors_of("", "x" * 5000))


def test_a_value_reaches_no_hidden_file_and_no_text_of_another(project, errors_of):
    project.policy(workspace={"hide": ["private.yaml"]})
    calls_data = recipe({"type": "recipe", "recipe": "data.yaml"})
    project.write({"recipes/private.yaml": says("hunter2"), "recipes/data.yaml": "hunter2: 1\nhunter2: 2\n"})
    project.write({"recipes/calls.yaml": calls_data})
    hidden, data, below = errors_of("private.yaml", "data.yaml", "calls.yaml")
    assert "is hidden from runs" in hidden
    assert "did not load" in data and "did not load" in below


def test_a_recipe_that_a_step_starts_cannot_choose(project):
    project.write({"inner.yaml": recipe(CHOOSE, context={"which": "kid.yaml"}), "kid.yaml": says("x")})
    printed = project.run("recipe-runner-rs inner.yaml --output-format json; true").outputs[0]
    assert "cannot choose a sub-recipe" in json.loads(printed)["step_results"][0]["error"]


def test_a_chosen_recipe_may_call_the_agent_that_is_granted(project):
    kid = recipe({"agent": "team:poet", "prompt": "Write"})
    project.write({"recipes/top.yaml": recipe(CHOOSE), "recipes/kid.yaml": kid, ".claude/agents/poet.md": "You rhyme."})
    with Model(lambda turn: "a poem") as model:
        done = run(project, "-c", "which=kid.yaml", *model.serve(project, "claude"))
    assert done.ok().steps[0]["sub_steps"][0]["output"] == "a poem"
