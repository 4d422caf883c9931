"""Amplifier's dialect, on the same runner."""

import pytest
import yaml

from cloche_recipe import loader
from cloche_runner.shared.conditions.amplifier import holds
from cloche_runner.shared.errors import ClocheError, StepError
from tests.support.models import Model
from tests.support.project import wait_for

ABOUT = {"description": "d", "version": "1.2.3"}
FORCED = ["--dialect", "amplifier"]


def bash(command, **fields):
    return {"type": "bash", "command": command, **fields}


def run(project, *steps, args=(), **fields):
    return project.run(*steps, args=[*FORCED, *args], fields=ABOUT | fields)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("{{s}} == 'a'", True),
        ("s == 'a'", False),
        ("{{s}} == a and not {{off}}", True),
        ("'1.0' == 1 and {{n}} < 10 and {{m.k}} >= '9'", True),
        ("true == 'true' and ({{off}} or {{n}})", True),
        ("{{line}} != 'none'", True),
        ("{{sly}} == 'x'", False),
        ("none or None or 0 or '' or False", False),
    ],
)
def test_conditions(condition, expected):
    assert (
        holds(condition, {"s": "a", "off": False, "n": 9, "m": {"k": 10}, "line": "none\n", "sly": "x' or 'x"})
        is expected
    )


@pytest.mark.parametrize(
    "condition", ["true or {{missing}}", "{{list}}", "{{s}} in 'a'", "len({{s}})", "{{s}} ==", "(" * 99]
)
def test_conditions_that_are_errors(condition):
    with pytest.raises(StepError):
        holds(condition, {"s": "a", "list": []})


def load(step, **fields):
    return loader.loads(
        yaml.safe_dump({"name": "r", **ABOUT, **fields, "steps": [{"id": "a", **step}]}).encode(), "r.yaml"
    )


@pytest.mark.parametrize(
    ("step", "dialect"),
    [
        (bash("x", on_error="continue"), "amplifier"),
        (bash("x", condition="{{x}} == 'a'"), "amplifier"),
        (bash("x", condition="'{{x}}' == 'a'"), "amplihack"),
        ({"command": "x", "env": {}}, "amplihack"),
        (bash("x", retry=1, continue_on_error=True), "amplihack"),
    ],
)
def test_the_dialect_is_guessed(step, dialect):
    assert load(step).dialect == dialect


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (bash("x", cwd=".", typo=1), "r.yaml:\\d+: 'typo' is not a field of a step"),
        (bash("x", cwd=".", depends_on=["later"]), "not an earlier step"),
        (bash("x", cwd=".", output="step"), "built-in name"),
        (bash("x", foreach="files"), "one placeholder"),
        ({"prompt": "x", "on_error": "fail"}, "must have 'agent'"),
    ],
)
def test_what_does_not_load(step, message):
    with pytest.raises(ClocheError, match=message):
        load(step)


def test_validate_names_the_dialect_and_warns_of_retry(project):
    recipe = project.recipe({"agent": "self", "prompt": "x", "retry": {"max_attempts": 3}}, **ABOUT)
    done = project.cloche("recipe", "validate", recipe).ok()
    assert "Dialect: amplifier" in done.stdout
    assert "'retry' on step 's1' is ignored" in done.stderr
    assert (
        project.cloche("recipe", "validate", recipe, "--dialect", "amplihack", "-f", "json").json["dialect"]
        == "amplihack"
    )


def test_values_errors_and_variables(project):
    project.write({"sub/f": ""})
    done = run(
        project,
        bash("echo 'log {\"k\": 7}'; exit 3", on_error="continue", output="o", output_exit_code="code"),
        bash(
            'echo {{o.k}} {{code}} {{recipe.version}} {{step.id}} "$X" ${WORD-unset} ${LD_PRELOAD-none} $(ls)',
            cwd="sub",
            env={"X": "{{word}}", "LD_PRELOAD": "x"},
        ),
        bash("false", on_error="skip_remaining"),
        bash("echo never"),
        context={"word": "a; b"},
    )
    assert done.outputs[1:] == ["7 3 1.2.3 s2 a; b unset none f\n", ""]
    assert (
        "{{nope}} is undefined" in run(project, bash("echo {{nope}}", on_error="continue"), bash("true")).json["error"]
    )


def test_loops(project):
    meet = "touch {{f}}; until [ -e a -a -e b ]; do sleep .01; done; printf {{f}}"
    done = run(
        project,
        bash(meet, foreach="{{files}}", parallel=True, collect="met", timeout=20, **{"as": "f"}),
        bash("test {{item}} = b && printf ok", foreach="{{files}}", on_error="continue", collect="tried"),
        bash("true", foreach="{{none}}", collect="nothing"),
        {
            "while_condition": "{{n}} < 100",
            "steps": [
                {"id": "double", **bash("echo $(( {{n}} * 2 ))", output="next")},
                {"id": "say", **bash("printf r{{_loop_iteration}}")},
            ],
            "update_context": {"n": "{{next}}"},
            "break_when": "{{n}} == 8",
            "collect": "rounds",
        },
        bash("printf x", while_condition="true", max_while_iterations=2, collect="capped"),
        bash("echo {{met}} {{tried}} {{nothing}} {{rounds}} {{capped}} {{n}}"),
        bash("true", foreach="{{files}}", max_iterations=1),
        context={"files": ["a", "b"], "none": [], "n": 1},
    )
    assert done.steps[5]["output"] == '["a","b"] ["","ok"] [] ["r1","r2","r3"] ["x","x"] 8\n'
    assert done.statuses == ["completed", "completed", "skipped", "completed", "completed", "completed", "failed"]


def test_a_bare_placeholder_splits_into_words(project):
    done = run(
        project,
        bash("for n in {{sizes}}; do {{tool}} $n; done"),
        bash("echo {{sly}}; ls"),
        context={"sizes": "1 2 3", "tool": "echo size", "sly": "a; touch $(echo f)"},
    )
    assert done.outputs == ["size 1\nsize 2\nsize 3\n", "a; touch $(echo f)\n"]
    assert "the shell operators in {{sly}} are plain text" in done.stderr


def test_a_value_may_set_how_many_rounds_run_at_once(project):
    def loop(command, width):
        return bash(command, foreach="{{l}}", parallel=width, timeout=60)

    meet = "touch {{item}}; until [ -e a -a -e b ]; do sleep .01; done"
    alone = "mkdir lock && sleep .1 && rmdir lock"
    steps = [loop(meet, "{{two}}"), loop(alone, "{{one}}"), loop(alone, "{{never}}"), loop("true", "{{l}}")]
    done = run(project, *steps, context={"l": ["a", "b"], "one": 1, "never": False}, args=["-c", "two=2"])
    assert done.statuses == ["completed", "completed", "completed", "failed"]
    assert "'parallel' must be true, false or a whole number" in done.steps[3]["error"]


def test_a_loops_item_may_take_a_built_in_name(project):
    steps = [bash("printf {{recipe.name}}", foreach="{{l}}", **{"as": "recipe"}), bash("printf {{recipe.name}}")]
    assert run(project, *steps, context={"l": [{"name": "item"}]}).outputs == ['"item"', "recipe"]


def test_placeholders_are_filled_at_any_depth_of_what_is_passed(project):
    project.recipe(bash("printf %s {{m.k}} {{m.l}}", output="made"), file="kid.yaml", **ABOUT)
    call = {"type": "recipe", "recipe": "kid.yaml", "context": {"m": {"k": "v{{n}}", "l": ["{{n}}"]}}}
    assert run(project, call, context={"n": 1}).steps[0]["sub_steps"][0]["output"] == "v1[1]"


def test_a_file_with_no_mark_runs_in_the_dialect_of_its_child(project):
    project.recipe(
        bash("printf {{item}}", foreach="{{l}}", output="word"), file="kid.yaml", context={"l": ["w"]}, **ABOUT
    )
    call = {"type": "recipe", "recipe": "kid.yaml", "output": "got"}
    assert project.run(call, bash("printf {{got.word}}"), fields=ABOUT).outputs[1] == "w"


def test_a_loop_resumes_at_the_round_that_failed(project):
    step = bash('test {{item}} != b -o -n "$OPEN" && printf {{item}} | tee -a tally', foreach="{{l}}", collect="all")
    run(project, step, bash("echo {{all}} $(cat tally)"), context={"l": ["a", "b", "c"]})
    assert project.cloche("runs", "resume", "--env", "OPEN=1", "-f", "json").outputs[1] == '["a","b","c"] abc\n'


def test_a_child_gets_only_what_is_passed(project):
    project.recipe(
        bash("printf {{given.k}}", output="made"),
        bash("echo {{mine}}", on_error="continue", foreach="{{one}}"),
        file="kid.yaml",
        context={"one": [1]},
        **ABOUT,
    )
    done = run(
        project,
        {"type": "recipe", "recipe": "@some:kid.yaml", "context": {"given": "{{mine}}"}, "output": "r"},
        context={"mine": {"k": "v"}},
    )
    assert done.outputs == ['{"made":"v","one":[1]}']
    assert "{{mine}} is undefined" in str(done.steps)


def staged(project, **gate):
    first = {"name": "plan", "steps": [{"id": "a", **bash("echo a >> tally; printf draft", output="o")}]}
    last = {"name": "do", "steps": [{"id": "b", **bash("echo {{_approval_message}} {{stage.name}} $(cat tally)")}]}
    first["approval"] = {"required": True, "prompt": "Accept {{o}}?", **gate}
    project.write({"../recipes/staged.yaml": yaml.safe_dump({"name": "staged", **ABOUT, "stages": [first, last]})})
    return run(project, {"type": "recipe", "recipe": "staged.yaml"}, args=["--apply"])


def test_a_gate_waits_for_approval(project):
    done = staged(project)
    assert (done.code, done.json["status"], done.json["approval_prompt"], done.statuses) == (
        3,
        "paused_for_approval",
        "Accept draft?",
        ["paused"],
    )
    assert not (project.dir / "tally").exists()
    assert "is waiting for approval" in project.cloche("runs", "resume").stderr
    project.cloche("runs", "approve", "-m", "go").ok()
    assert project.cloche("runs", "resume", "-f", "json").ok().steps[0]["sub_steps"][-1]["output"] == "go do a\n"
    assert "not waiting" in project.cloche("runs", "approve").stderr


def test_a_gate_can_be_denied_or_expire(project):
    staged(project)
    project.cloche("runs", "approve", "--deny").ok()
    assert "was denied" in project.cloche("runs", "resume").stderr
    staged(project, timeout=1)
    wait_for(lambda: "is waiting for approval" not in project.cloche("runs", "resume").stderr)
    assert "its time ran out" in project.cloche("runs", "resume").stderr


@pytest.mark.parametrize(("severity", "models"), [("none", []), ("low", ["sonnet"]), ("critical", ["opus"])])
def test_the_packaged_review_routes_its_steps_to_models(project, severity, models):
    with Model(lambda turn: f"{severity}\n" if "How severe" in turn.text else "a finding") as model:
        project.cloche("recipe", "run", "review", *model.serve(project, "claude")).ok()
    assert [turn.model.split("-")[1] for turn in model.turns] == ["sonnet", "haiku", *models]
