"""Which dialect a file is read in, and what is said where that cannot be told."""

import pytest

from cloche_recipe.lint import checks
from cloche_recipe.loader import loads
from cloche_recipe.tree import load_tree
from cloche_runner.shared.errors import ClocheError

ABOUT = "description: d\nversion: 1.0.0\n"
CALL = "{id: c, type: recipe, recipe: kid.yaml, output: got}"
LOOP = "[{id: k, type: bash, command: ls, foreach: '{{all}}'}]"


def bash(command):
    return f"{{id: b, type: bash, command: '{command}'}}"


def agent(name):
    return f"{{id: a, agent: '{name}', prompt: p}}"


@pytest.mark.parametrize(
    ("steps", "rest", "dialect"),
    [
        (agent("dot-graph:reviewer"), "", "amplifier"),
        (f"{CALL}, {bash('echo {{got.word}}')}", "", "amplifier"),
        ("{id: c, type: recipe, recipe: '{{which}}'}", "", "amplifier"),
        ("{id: c, type: recipe, recipe: '@b:x.yaml'}", "", "amplifier"),
        (bash("echo {{step.id}}"), "", "amplifier"),
        (bash("$AMPLIFIER_PYTHON x.py"), "", "amplifier"),
        (bash("ls"), "final_output: o", "amplifier"),
        (agent("amplihack:builder"), "", "amplihack"),
        (agent("team:core:builder"), "", "amplihack"),
        (agent("builder"), "", "amplihack"),
        (agent("foundation:explorer"), "author: Amplihack Team", "amplihack"),
        ("{id: a, agent: 'team:x', prompt: p, name: Label}", "", "amplihack"),
        ("{id: a, agent: 'team:x', prompt: p, condition: ready}", "", "amplihack"),
        (f"{agent('team:x')}, {bash('echo $WHO')}", "context: {who: me}", "amplihack"),
        (f"{agent('team:x')}, {bash('echo $RECIPE_VAR_who')}", "", "amplihack"),
        ("{id: c, type: recipe, recipe: kid}", "", "amplihack"),
        (bash("echo {{session.user}}"), "context: {session: {user: me}}", None),
        (bash("ls"), "", None),
    ],
)
def test_a_files_own_signs(steps, rest, dialect):
    recipe = loads(f"name: r\n{ABOUT}steps: [{steps}]\n{rest}".encode(), "f")
    assert (recipe.dialect, recipe.dialect_is_assumed) == (dialect or "amplihack", dialect is None)


@pytest.mark.parametrize("open_children", [True, False])
def test_a_file_with_no_sign_takes_the_dialect_of_what_it_calls(places, write, open_children):
    top = write("top.yaml", ABOUT, "[{id: c, type: recipe, recipe: middle.yaml}]")
    write("middle.yaml", ABOUT, f"[{CALL}]")
    write("kid.yaml", ABOUT, LOOP)
    assert load_tree(top, places, open_children=open_children).top.dialect == "amplifier"
    assert {recipe.dialect for recipe in load_tree(top, places).recipes.values()} == {"amplifier"}
    write("kid.yaml")
    tree = load_tree(top, places, open_children=open_children)
    assert (tree.top.dialect, checks.run_warnings(tree, {})) == ("amplihack", [])


def test_amplihacks_children_and_parents_stay_its_own(places, write):
    for name in ("kid", "base"):
        write(f"{name}.yaml", ABOUT, f"[{agent('team:x')}]")
    tree = load_tree(write("top.yaml", "extends: base", "[{id: c, recipe: kid}]"), places)
    assert [recipe.dialect for recipe in tree.written.values()] == ["amplihack"] * 3


@pytest.mark.parametrize(
    ("steps", "given", "difference"),
    [
        (bash("for n in {{one}}; do ls; done"), {}, "{{one}} would be split"),
        (bash("{{two}} 1"), {}, "{{two}} would be split"),
        (bash("ls {{one}}"), {"one": "a b"}, "{{one}} would be split"),
        (CALL, {}, "only its own context"),
        (f"{{id: o, type: bash, command: ls, output: o}}, {bash('echo {{o.k}}')}", {}, "surrounds the JSON"),
        (f"{{id: o, type: bash, command: ls, output: o}}, {bash('wc {{o}}')}", {}, "{{o}} would be split"),
        (bash("ls {{one}}; echo {{two}} | cat"), {}, None),
        (bash('ls "{{two}}"'), {}, None),
    ],
)
def test_a_doubt_that_matters_names_the_flag(places, write, steps, given, difference):
    write("kid.yaml", ABOUT, f"[{bash('ls')}]")
    path = write("r.yaml", ABOUT + "context: {one: a, two: echo size}", f"[{steps}]")
    said = checks.run_warnings(load_tree(path, places), given)
    assert [difference in line and "--dialect" in line for line in said] == ([True] if difference else [])
    assert checks.run_warnings(load_tree(path, places._replace(dialect="amplihack")), given) == []


def test_a_header_under_a_recipe_key_loads_with_a_warning():
    recipe = loads(f"recipe: {{name: r, description: d}}\nsteps: [{agent('b:x')}]".encode(), "f")
    assert (recipe.name, recipe.dialect, len(recipe.remarks)) == ("r", "amplifier", 1)


def test_quotes_and_capitals_in_amplifiers_fields():
    def read(fields):
        text = (
            f"name: r\n{ABOUT}steps: [{bash('ls')}, {{id: a, agent: self, prompt: p, foreach: '{{{{l}}}}', {fields}}}]"
        )
        return loads(text.encode(), "f").steps[1]

    written = (
        "type: Agent, on_error: Continue, parallel: '3.0', max_iterations: '5', provider: Anthropic, depends_on: b"
    )
    assert read(written) == read(written.lower().replace("'", "").replace(": b", ": [b]").replace("3.0", "3"))
    with pytest.raises(ClocheError, match="'parallel' must be"):
        read("parallel: many")
