from collections.abc import Callable
from pathlib import Path

import pytest

from cloche_recipe.context import parse_pairs, resolve
from cloche_recipe.places import Places
from cloche_recipe.tree import load_tree
from cloche_runner.shared.errors import ClocheError

Write = Callable[..., Path]


def test_pairs_split_at_the_first_equals_and_the_last_wins() -> None:
    assert parse_pairs(["a=1", "b=x=y", "a=2", "c="]) == {"a": "2", "b": "x=y", "c": ""}


def test_each_bad_pair_gets_one_line() -> None:
    with pytest.raises(ClocheError) as caught:
        parse_pairs(["one", "a=1", "two\nlines", "=v"])
    lines = str(caught.value).splitlines()
    assert [line.split("'")[1] for line in lines] == ["one", "two\\nlines", "=v"]
    assert lines[0].startswith("Invalid context format 'one'. Use key=value format")


def test_priority(places: Places, write: Write) -> None:
    tree = load_tree(write("r.yaml", "context: {a: d, b: d, c: d, d: d, task_description: d, n: 1}"), places)
    environ = {f"AMPLIHACK_CONTEXT_{key}": "env" for key in ("A", "B", "BLANK", "UNDECLARED")}
    environ |= {"AMPLIHACK_CONTEXT_C": "", "AMPLIHACK_TASK_DESCRIPTION": "short"}
    given = resolve(tree, {"a": "cli", "d": "", "blank": ""}, environ)
    assert given.text == {"a": "cli", "b": "env", "c": "d", "d": "", "blank": "env", "task_description": "short"}
    assert given.inferred["b"] == "AMPLIHACK_CONTEXT_B"
    assert given.from_operator == {"a", "b", "d", "blank", "task_description"}
    assert (
        resolve(tree, {}, environ | {"AMPLIHACK_CONTEXT_TASK_DESCRIPTION": "long"}).text["task_description"] == "long"
    )


def test_inherited_defaults_are_declared_but_not_retyped(places: Places, write: Write) -> None:
    write("base.yaml", "context: {kept: '1', set: '1'}", "[{id: b}]")
    tree = load_tree(write("r.yaml", "extends: base\ncontext: {own: '1'}"), places)
    assert resolve(tree, {}, {"AMPLIHACK_CONTEXT_SET": "2"}).text == {"own": "1", "set": "2"}


@pytest.mark.parametrize(("default", "pairs"), [("''", {}), ("~", {}), ("/elsewhere", {"repo_path": ""})])
def test_an_empty_repo_path_is_here(places: Places, write: Write, default: str, pairs: dict[str, str]) -> None:
    given = resolve(load_tree(write("r.yaml", f"context: {{repo_path: {default}}}"), places), pairs, {})
    assert (given.text, given.from_operator) == ({"repo_path": "."}, frozenset())
