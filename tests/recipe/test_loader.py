import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_recipe.dialects import amplihack
from cloche_recipe.loader import load, loads
from cloche_recipe.model import Step
from cloche_runner.shared.errors import ClocheError

quick = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def step(fields: str) -> Step:
    return loads(f"name: r\nsteps:\n- {{id: a, {fields}}}".encode(), "f").steps[0]


def test_defaults() -> None:
    recipe = loads(b"name: r\ncontext:\ntags:\nhooks:\nsteps: [{id: a}]", "f")
    assert (recipe.version, recipe.description, recipe.tags, recipe.context) == ("1.0.0", "", (), {})
    assert recipe.recursion == (6, 200)


def test_plain_scalars_in_text_fields_are_kept_as_written() -> None:
    recipe = loads(b"name: 0x1F\nversion: 1.10\ntags: [1e3]\nsteps: [{id: 1, command: true, condition: False}]", "f")
    assert (recipe.name, recipe.version, recipe.tags) == ("0x1F", "1.10", ("1e3",))
    assert (recipe.steps[0].id, recipe.steps[0].command, recipe.steps[0].condition) == ("1", "true", "False")


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ("", "bash"),
        ("prompt: p", "agent"),
        ("prompt: p, command: c", "bash"),
        ("agent: x, command: c", "agent"),
        ("agent: x, recipe: r", "recipe"),
        ("type: BASH, recipe: r", "bash"),
    ],
)
def test_kind(fields: str, kind: str) -> None:
    assert step(fields).kind == kind


def test_aliases_of_fields() -> None:
    assert step("timeout_seconds: 5").timeout == 5
    assert step("sub_context: {k: 1}").context == {"k": 1}
    assert step("nonfatal: true").tolerated
    assert step("fatal: false, continue_on_error: false").tolerated
    assert not step("fatal: true").tolerated


def test_other_fields_load_whatever_they_hold() -> None:
    assert step("name: [x], inputs: {k: {{v}}}").ignored == {"name": ["x"], "inputs": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "f:1: Recipe YAML must be a mapping at the top level"),
        ("steps: [{id: a}]\nname: ''", "f:2: Recipe must have a 'name' field"),
        ("name: r\nsteps: []", "f:2: Recipe must have a 'steps' field with at least one step"),
        ("name: r\nsteps: [ls]", "f:2: a step must be a mapping"),
        ("name: r\nsteps:\n- id: ' '", "f:3: Every step must have a non-empty 'id' field"),
        ("name: r\nsteps:\n- id: a\n- id: a", "f:4: Duplicate step id: 'a'"),
        ("name: r\nsteps: [{id: a}]\ntags: x", "f:3: 'tags' must be a list"),
    ],
)
def test_bad_recipes(text: str, message: str) -> None:
    with pytest.raises(ClocheError, match=re.escape(message)):
        loads(text.encode(), "f")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("type: skill", "'skill' is not a valid StepType"),
        ("parse_json: yes", "'parse_json' must be true or false"),
        *(
            (f"timeout: {bad}", "'timeout' must be a whole number")
            for bad in ("'5s'", "[5]", "1.5", "-1", "true", "9" * 400)
        ),
        ("nonfatal: true, continue_on_error: true", "keep one of the two"),
        ("command: {{x}}", "put quotes around"),
        ("context: [x]", "'context' must be a mapping"),
    ],
)
def test_bad_steps(fields: str, message: str) -> None:
    with pytest.raises(ClocheError, match=f"f:3: .*{message}"):
        step(fields)


def test_the_size_limit_is_exact(tmp_path: Path) -> None:
    path = tmp_path / "r.yaml"
    path.write_bytes(b"name: r\nsteps: [{id: a}]\n".ljust(1_000_000, b"#"))
    assert load(path).name == "r"
    os.truncate(path, 5_000_000)
    with pytest.raises(ClocheError, match=r"Recipe file too large \(5000000 bytes\). Maximum allowed: 1000000 bytes"):
        load(path)


def test_only_regular_files_are_read(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path, tmp_path / "absent"):
        with pytest.raises(ClocheError, match=f"Recipe file not found: {path}"):
            load(path)


def loads_or_explains(data: bytes) -> None:
    try:
        assert loads(data, "f").steps
    except ClocheError as error:
        assert re.match(r"f:\d+: ", str(error))


PIECES = [*"[]{}:,-?|>'\"#\t\n\r\0", ": ", "- ", "&a ", "*a ", "<<: ", "!", "!%ff ", "!!int ", "---\n", "%", "id", "1"]
VALUES = st.sampled_from(["~", "1", "-1", "true", "x", "''", "[]", "[[x]]", "{}", "{k: [1]}", "{{x}}", "0x", "1e999"])


@quick
@given(st.binary(max_size=30) | st.lists(st.sampled_from(PIECES)).map(lambda pieces: "".join(pieces).encode()))
def test_any_bytes_load_or_are_explained(tail: bytes) -> None:
    loads_or_explains(tail)
    loads_or_explains(b"name: r\nsteps:\n- id: a\n  " + tail)


@quick
@given(st.sampled_from(amplihack.RECIPE_FIELDS), st.sampled_from(amplihack.STEP_FIELDS), VALUES)
def test_any_value_in_any_field_loads_or_is_explained(top: str, inner: str, value: str) -> None:
    loads_or_explains(f"<<: {{name: r, steps: [{{id: a}}]}}\n{top}: {value}".encode())
    loads_or_explains(f"name: r\nsteps: [{{<<: {{id: a}}, {inner}: {value}}}]".encode())


@pytest.mark.parametrize("field", amplihack.STEP_FIELDS[1:])
def test_every_field_that_lint_suggests_is_read(field: str) -> None:
    assert step(f"{field}: null").ignored == {}


@pytest.mark.parametrize(
    ("written", "clean"),
    [
        *((f"timeout: {text}", "timeout: 30") for text in ('"30"', "' 30 '", "030", "30.0", "0x1E")),
        *((f"parse_json: {text}", "parse_json: true") for text in ('"true"', "'True'", "tRUE")),
        ("fatal: 'false', idempotent: 'FALSE'", "fatal: false, idempotent: false"),
        ("type: 'Agent '", "type: agent"),
    ],
)
def test_quotes_and_capitals_change_nothing(written: str, clean: str) -> None:
    assert step(written) == step(clean)


def test_quoted_limits_and_rules_in_capitals() -> None:
    text = b"name: r\nsteps: [{id: a}]\nrecursion: {max_depth: '2'}\ncontext_validation: {k: NonEmpty}"
    recipe = loads(text, "f")
    assert (recipe.recursion.max_depth, recipe.context_validation) == (2, {"k": "nonempty"})
