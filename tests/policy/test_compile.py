import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from cloche_policy import timeouts
from cloche_policy.compile import CompileOptions, compile_plan
from cloche_policy.model import Policy
from cloche_recipe.context import resolve
from cloche_recipe.loader import loads
from cloche_recipe.places import Places
from cloche_recipe.tree import load_tree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import starting_context

DEFAULT = Policy()
UNCOMPILABLE = json.dumps("cat <<{{x}}\nbody\n")


def plan_of(folder: Path, text: str, policy: Policy = DEFAULT, **options: Any) -> Any:
    (folder / "r.yaml").write_text(f"name: r\n{text}")
    tree = load_tree(folder / "r.yaml", Places(folder, folder, {}))
    return json.loads(json.dumps(compile_plan(tree, resolve(tree, {}, {}), policy, CompileOptions(**options))))


def step_of(folder: Path, fields: str, policy: Policy = DEFAULT, **options: Any) -> Any:
    plan = plan_of(folder, f"steps: [{{id: a, {fields}}}]", policy, **options)
    return plan["recipes"][plan["top"]]["steps"][0]


def test_defaults_are_left_out_but_an_empty_condition_is_kept(tmp_path: Path) -> None:
    step = step_of(tmp_path, "command: ls, condition: '', timeout: 0, context: {k: 1}, parse_json_required: true")
    assert step == {"id": "a", "kind": "bash", "script": {"text": "ls", "slots": []}, "condition": ""}


def test_a_recipe_step_points_into_the_table(tmp_path: Path) -> None:
    fields = "recipe: r, sub_context: {k: '{{v}}'}, recovery_on_failure: true, fatal: false, parallel_group: g"
    assert step_of(tmp_path, fields) == {
        "id": "a",
        "kind": "recipe",
        "recipe": "r",
        "child": str(tmp_path / "r.yaml"),
        "context": {"k": "{{v}}"},
        "recover": True,
        "tolerated": True,
        "group": "g",
    }


def test_context_and_limits(tmp_path: Path) -> None:
    plan = plan_of(tmp_path, "context: {flag: 'false', db: {port: '1'}}\nrecursion: {max_depth: 0}\nsteps: [{id: a}]")
    assert starting_context(plan) == {"flag": False, "db": {"port": "1"}}
    assert (plan["max_depth"], plan["max_total_steps"]) == (0, 200)


@pytest.mark.parametrize(
    ("fields", "defect"),
    [
        ("comand: ls", "has no 'command'"),
        ("agent: x", "has no 'prompt'"),
        ("type: recipe", "has no 'recipe'"),
        ("recipe: absent", "Sub-recipe 'absent' not found."),
        (f"command: {UNCOMPILABLE}", "r.yaml:2"),
    ],
)
def test_defects(tmp_path: Path, fields: str, defect: str) -> None:
    assert defect in step_of(tmp_path, fields)["defect"]


def test_a_hook_that_cannot_be_compiled_stops_the_run(tmp_path: Path) -> None:
    with pytest.raises(ClocheError, match=r"r\.yaml:3: the on_error hook"):
        plan_of(tmp_path, f"steps: [{{id: a}}]\nhooks: {{on_error: {UNCOMPILABLE}}}")


@pytest.mark.parametrize(
    ("fields", "allowed", "staged"),
    [
        ("prompt: p", True, True),
        ("prompt: p, auto_stage: false", True, False),
        ("command: c, auto_stage: true", True, True),
        ("prompt: p, auto_stage: true", False, False),
    ],
)
def test_auto_stage(tmp_path: Path, fields: str, allowed: bool, staged: bool) -> None:
    assert step_of(tmp_path, fields, auto_stage=allowed).get("auto_stage", False) is staged


@pytest.mark.parametrize(
    ("tags", "include", "exclude", "filtered"),
    [
        ("", "x", "y", False),
        ("x", "", "", False),
        ("x, y", "x", "", False),
        ("x", "y", "", True),
        ("x, y", "x", "y", True),
    ],
)
def test_tags(tmp_path: Path, tags: str, include: str, exclude: str, filtered: bool) -> None:
    step = step_of(tmp_path, f"when_tags: [{tags}]", include_tags=tuple(include), exclude_tags=tuple(exclude))
    assert step.get("filtered", False) is filtered


@pytest.mark.parametrize(
    ("fields", "cap", "floor", "seconds"),
    [
        ("command: ls", None, None, None),
        ("command: ls", 9, None, 9),
        ("prompt: p, timeout: 5", 9, None, 5),
        ("prompt: p, timeout: 50", 9, None, 9),
        ("command: ls, timeout: 5", 0, None, None),
        ("recipe: r, timeout: 50", 9, None, 50),
        ("recipe: r, timeout: 50", 0, None, None),
        ("command: curl x, timeout: 5", None, None, 5),
        ("command: curl x, timeout: 5", None, 1800, 1800),
        ("command: curl x, timeout: 5000", None, 1800, 5000),
        ("command: curl x, timeout: 5", 9, 1800, 9),
        ("command: curl x", None, 1800, None),
        ("command: ls, timeout: 5", None, 1800, 5),
    ],
)
def test_timeouts(tmp_path: Path, fields: str, cap: int | None, floor: int | None, seconds: int | None) -> None:
    policy = replace(DEFAULT, timeouts=replace(DEFAULT.timeouts, step=cap, network_floor=floor))
    assert step_of(tmp_path, fields, policy).get("timeout") == seconds


@pytest.mark.parametrize(
    ("fields", "concern"),
    [
        ("prompt: p, timeout: 9000", "on an agent"),
        ("command: ls, timeout: 9000", "no network use"),
        ("command: curl x, timeout: 1799", "at least 1800s"),
        ("command: curl x, timeout: 1800", None),
        ("command: ls, timeout: 0", None),
    ],
)
def test_timeout_warnings(fields: str, concern: str | None) -> None:
    found = timeouts.warnings(loads(f"name: r\nsteps: [{{id: a, {fields}}}]".encode(), "f"))
    assert [warning.startswith("f:2: ") and str(concern) in warning for warning in found] == ([True] if concern else [])


def test_the_policy_adds_to_the_denylist(tmp_path: Path) -> None:
    policy = replace(DEFAULT, env=replace(DEFAULT.env, reserved=("mine", "AWS_*")))
    denylist = plan_of(tmp_path, "steps: [{id: a}]", policy)["denylist"]
    assert {"MINE", "PATH", "BASH_ENV", "TMPDIR", "CLAUDECODE"} <= set(denylist["names"])
    assert denylist["prefixes"] == ["AMPLIHACK_", "AWS_", "CLOCHE_", "DYLD_", "LC_", "LD_"]
