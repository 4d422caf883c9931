"""A value reaches the next step whole, or the run says why not."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_runner.shared.text import head, tail
from tests.support.project import BIN

LOUD = "seq 2000000"


@pytest.mark.parametrize("fields", [{"output": "n"}, {"output": "n", "continue_on_error": True}, {"parse_json": True}])
def test_a_value_that_was_cut_is_never_passed_on(project, fields):
    done = project.run({"command": LOUD, **fields}, "echo {{n}} | wc -c")
    assert (done.code, done.statuses) == (1, ["failed"])
    assert "over 10,000,000 bytes" in done.json["error"]


@pytest.mark.parametrize(
    "step",
    [
        {"command": LOUD, "foreach": "{{items}}", "collect": "n"},
        {"command": LOUD, "foreach": "{{items}}", "collect": "n", "on_error": "continue"},
        {"command": f"{LOUD}; false", "output": "n", "on_error": "continue"},
        {
            "command": "head -c 9m /dev/zero | tr '\\0' x",
            "foreach": "{{items}}",
            "collect": "n",
            "on_error": "continue",
        },
    ],
)
def test_nor_in_amplifiers_dialect(project, step):
    fields = {"description": "d", "version": "1.0.0", "context": {"items": [1, 2, 3, 4]}}
    steps = [{"type": "bash", **step}, {"type": "bash", "command": "echo {{n}}"}]
    done = project.run(*steps, fields=fields, args=["--dialect", "amplifier"])
    assert (done.code, done.statuses, "in $TMPDIR" in done.json["error"]) == (1, ["failed"], True)


def test_nor_by_a_sub_recipe_whose_failure_is_tolerated(project):
    project.recipe({"command": LOUD, "output": "n"}, file="loud.yaml")
    done = project.run({"recipe": "loud", "continue_on_error": True}, "echo {{n}}")
    assert (done.code, done.statuses) == (1, ["failed"])


def test_nor_by_a_nested_recipe(project):
    project.write({"inner.yaml": json.dumps({"name": "inner", "steps": [{"id": "a", "command": LOUD}]})})
    done = project.run("recipe-runner-rs inner.yaml > /dev/null", "recipe-runner-rs inner.yaml --output-format json")
    assert done.statuses == ["completed", "failed"] and "too large for a result" in done.json["error"]


def test_bytes_that_are_not_text_pass_on_exactly_and_a_nul_fails(project):
    steps = [{"command": r"printf 'caf\xe9'", "output": "name"}, {"command": r"printf 'a\0b'", "output": "list"}]
    project.run(*steps, 'test -n "$OPEN"', "printf %s {{name}} $NAME | od -An -tx1", "echo {{list}}")
    done = project.cloche("runs", "resume", "--env", "OPEN=1", "-f", "json")
    assert done.steps[3]["output"] == "63 61 66 e9 63 61 66 e9"
    assert "{{list}} holds a NUL byte" in done.steps[4]["error"]


def test_a_variable_that_is_too_large_is_named_where_it_is_read(project):
    done = project.run({"command": "seq 50000", "output": "big"}, "echo {{big}} $HOME", "echo $BIG ${RECIPE_VAR_big}")
    warned = [line.split()[1] for line in done.ok().stderr.splitlines() if "does not fit in a variable" in line]
    assert warned == ["$BIG", "$RECIPE_VAR_big"]


@pytest.mark.parametrize("shift", ["", "x", "xx"])
def test_a_cut_falls_between_characters(project, shift):
    euros = "yes € | tr -d '\\n' | head -c"
    done = project.run(
        f"printf '{shift}'; {euros} 10200000", f"{{ {euros} 300000; printf '{shift}'; }} | tee /dev/stderr; false"
    )
    assert done.statuses == ["completed", "failed"] and done.steps[0]["output_truncated"]
    assert "\ufffd" not in json.dumps(done.json, ensure_ascii=False) + done.stderr


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.text("a¢€𝄞"), st.integers(0, 30))
def test_head_and_tail_keep_every_whole_character_that_fits(text, size):
    data = text.encode()
    assert head(data, size) == data[:size].decode(errors="ignore").encode()
    assert tail(data, size) == data[max(len(data) - size, 0) :].decode(errors="ignore").encode()


def test_a_number_in_hex_is_still_a_number(project):
    project.write({"r.yaml": "{name: r, context: {mask: 0x1F}, steps: [{id: a, command: 'echo $(( {{mask}} ))'}]}"})
    assert project.cloche("recipe", "run", "r.yaml", "--dialect", "Amplihack", "-f", "json").outputs == ["31"]


@pytest.mark.parametrize(("passed", "printed"), [("3.1", "3.10"), ("3.10", "3.10"), ("3.100", "3.100")])
def test_a_default_that_amplihack_respelt_keeps_its_spelling_and_so_does_a_typed_value(project, passed, printed):
    project.write({"r.yaml": "{name: r, context: {python: 3.10}, steps: [{id: a, command: 'echo {{python}}'}]}"})
    command = [BIN / "cloche-runner", "r.yaml", "--output-format", "json", "--set", f"python={passed}"]
    assert project.finish(project.popen(command)).outputs == [printed]


def test_versions_are_compared_as_text_with_str(project):
    steps = [{"command": "true", "condition": f"str(python) == '{version}'"} for version in ("3.1", "3.10")]
    assert project.run(*steps, args=["-c", "python=3.10"]).statuses == ["skipped", "completed"]
