import re
from collections.abc import Callable
from pathlib import Path

import pytest

from cloche_recipe.catalog import verdict
from cloche_recipe.commands.judgement import uses_network
from cloche_recipe.lint import checks
from cloche_recipe.loader import loads
from cloche_recipe.places import Places
from cloche_recipe.tree import load_tree

Write = Callable[..., Path]

CARELESS = b"""name: r
inputs: [asked]
shared: &shared {description: fine}
hooks:
  pre_stpe: ls
context: {branch: main}
steps:
  - id: a
    comand: ls
  - <<: *shared
    id: b
    condition: x = 1
    command: echo {{asked}} {{brnch}} {{brnch}} {{out.k}}
    output: out
"""


def test_each_warning_names_its_line() -> None:
    assert checks.warnings(loads(CARELESS, "f")) == [
        "f:5: unknown field 'hooks.pre_stpe' is ignored; did you mean 'hooks.pre_step'?",
        "f:9: unknown field 'comand' is ignored; did you mean 'command'?",
        "f:8: bash step 'a' has no 'command', and will fail when it is reached",
        "f:12: the condition of step 'b' will fail: Parse error: expected the end, found '='; use == to compare",
        "f:13: nothing defines {{brnch}}, so it is empty unless -c or a calling recipe sets it; did you mean 'branch'?",
    ]


def test_a_run_warns_of_fields_in_every_file(places: Places, write: Write) -> None:
    kid = write("kid.yaml", steps="[{id: k, agent: x}]")
    tree = load_tree(write("r.yaml", steps="[{id: a, recipe: kid, condition: '='}]"), places)
    assert checks.run_warnings(tree, {}) == [
        f"{kid}:2: agent step 'k' has no 'prompt', and will fail when it is reached"
    ]


@pytest.mark.parametrize(
    ("step", "given", "warning"),
    [
        ("command: 'rm -rf ./{{dri}}/'", [], "nothing defines {{dri}}.*did you mean 'dir'"),
        ("command: ls, working_dir: '{{Dir}}'", [], "nothing defines {{Dir}}.*did you mean 'dir'"),
        ("command: 'ls {{db.hots}}'", [], "has no 'hots'; did you mean 'host'"),
        ("command: 'ls {{ dir }}'", [], "with spaces"),
        ("command: ls, condition: verison > 1", [], "nothing defines 'verison'.*did you mean 'version'"),
        ("""command: ls, condition: "'{{dir}}' == 'a'" """, [], "not filled in a condition"),
        ("command: ls", ["verison"], "'verison' is given, but no recipe names it; did you mean 'version'"),
        ("command: 'ls {{db.host}}'", ["db.host"], "'db.host' is given"),
        ("command: 'ls {{extra}} {{db.port}} $LOUD $RECIPE_VAR_my_key'", ["extra", "db", "loud", "my-key"], None),
        ("command: ls, condition: force or len(unset) > 0", ["force", "repo_path", "issue_number"], None),
    ],
)
def test_a_run_warns_of_names_that_do_not_match(
    places: Places, write: Write, step: str, given: list[str], warning: str | None
) -> None:
    write("kid.yaml", steps=f"[{{id: k, {step}}}]")
    context = "context: {dir: out, version: 1, db: {host: h}}"
    own = write("r.yaml", context, f"[{{id: a, {step}}}, {{id: b, recipe: absent}}]")
    calling = write("top.yaml", context, "[{id: a, recipe: kid}]")
    for path in (own, calling) if "db.hots" not in step else (own,):
        said = checks.run_warnings(load_tree(path, places), dict.fromkeys(given, "x"))
        assert [bool(re.search(warning or "", line)) for line in said] == ([True] if warning else [])


def test_the_command_prints_those_warnings(project) -> None:
    done = project.run("echo {{dri}}", fields={"context": {"dir": "x", "version": 1}}, args=["-c", "verison=2"]).ok()
    assert "did you mean 'dir'?" in done.stderr and "did you mean 'version'?" in done.stderr


def test_parents_children_and_callers_define_names(places: Places, write: Write) -> None:
    write("base.yaml", "context: {inherited: 1}")
    write("kid.yaml", steps="[{id: k, command: 'echo {{inherited}}', output: made}]")
    write("r.yaml", "extends: base", "[{id: b, recipe: kid}, {id: c, prompt: '{{inherited}} {{made}} {{never}}'}]")
    (warning,) = verdict("r.yaml", places).warnings
    assert "nothing defines {{never}}" in warning
    assert verdict("kid.yaml", places).warnings == []


@pytest.mark.parametrize(("rest", "step"), [("extends: absent", "command: ls"), ("", "recipe: absent")])
def test_a_missing_relative_is_the_only_warning(places: Places, write: Write, rest: str, step: str) -> None:
    write("r.yaml", rest, f"[{{id: a, {step}, working_dir: '{{{{x}}}}'}}]")
    report, (warning,), _ = verdict("r.yaml", places)
    assert report["valid"]
    assert "'absent' not found" in warning


def test_warnings_are_bounded() -> None:
    text = "name: r\nsteps:\n" + "".join(f"- id: s{index}\n" for index in range(500))
    assert len(checks.warnings(loads(text.encode(), "f"))) == checks.MAX_WARNINGS + 1


@pytest.mark.parametrize(
    "script", ["x=$(/usr/bin/curl {{url}})", "git -C d fetch", "ls | timeout 5 gh api x", "python3 -m pip install x"]
)
def test_network_commands(script: str) -> None:
    assert uses_network(script)


@pytest.mark.parametrize("script", ["", "echo curl", "# wget", "git status", "command -v gh", "cat <<E\ncurl x\nE"])
def test_local_commands(script: str) -> None:
    assert not uses_network(script)
