"""Keys that would change what runs if they were ignored."""

import pytest

from cloche_recipe.loader import loads
from cloche_runner.shared.errors import ClocheError

ABOUT = "name: r\ndescription: d\nversion: 1.0.0\n"
CONDITIONS = [
    "if",
    "when",
    "unless",
    "If",
    "only_if",
    "run-if",
    "skip",
    "enabled",
    "Condition",
    "conditon",
    "conditions",
    "skip_on",
    "run_only_if",
    "if-exists",
    "active",
]


@pytest.mark.parametrize("key", CONDITIONS)
@pytest.mark.parametrize(
    "text",
    [
        "name: r\nsteps: [{id: a, command: ls, KEY: false}]",
        "name: r\nsteps: [{id: a, command: ls, KEY: &shared false}]",
        "name: r\nKEY: false\nsteps: [{id: a, command: ls}]",
        ABOUT + "steps: [{id: a, type: bash, command: ls, cwd: ., KEY: false}]",
        ABOUT + "KEY: false\nsteps: [{id: a, type: bash, command: ls, cwd: .}]",
        ABOUT + "stages: [{name: s, KEY: false, steps: [{id: a, type: bash, command: ls}]}]",
    ],
)
def test_what_looks_like_a_condition_is_refused(text, key):
    with pytest.raises(ClocheError, match=rf"f:\d: '{key}' is not a field .* 'condition'"):
        loads(text.replace("KEY", key).encode(), "f")


@pytest.mark.parametrize(
    ("field", "advice"),
    [
        *((f"{key}: sub", "write 'working_dir'") for key in ("cwd", "working-directory", "workingDir", "workign_dir")),
        *((f"{key}: '{{{{all}}}}'", "has no loops.*--dialect") for key in ("foreach", "for_each", "with_items")),
        ("env: {DRY_RUN: 1}", "set them in the command"),
    ],
)
def test_what_would_move_or_repeat_a_step_is_refused(field, advice):
    with pytest.raises(ClocheError, match=advice):
        loads(f"name: r\nsteps: [{{id: a, command: ls, {field}}}]".encode(), "f")


@pytest.mark.parametrize(
    "field", ["if: null", "env: {}", "note: x", "config: x", "content: x", "workflow: x", "retry: 3"]
)
def test_other_keys_still_load(field):
    assert loads(f"name: r\nsteps: [{{id: a, command: ls, {field}}}]".encode(), "f").steps[0].ignored
