from collections.abc import Callable
from pathlib import Path

import pytest

from cloche_recipe import tree as tree_module
from cloche_recipe.places import Places
from cloche_recipe.tree import ExtendsError, load_tree

Write = Callable[..., Path]


def calls(*references: object) -> str:
    return str([{"id": f"call{index}", "recipe": str(reference)} for index, reference in enumerate(references)])


def test_extends_joins_a_chain(places: Places, write: Write) -> None:
    base = "tags: [x]\ncontext: {k: 1, j: 1}\nhooks: {pre_step: p, on_error: e}\nrecursion: {max_depth: 2}\n"
    write("base.yaml", base + "context_validation: {k: nonempty}\nauthor: them", "[{id: one}]")
    write(".claude/recipes/middle.yaml", "extends: base", "[{id: two}]")
    top = load_tree(write("r.yaml", "extends: middle\ntags: [y, x]\ncontext: {k: 2}\nhooks: {pre_step: q}"), places).top
    assert [step.id for step in top.steps] == ["one", "two", "a"]
    assert (top.name, top.author, top.tags, top.context) == ("r", "", ("x", "y"), {"k": 2, "j": 1})
    assert top.hooks == {"pre_step": "q", "on_error": "e"}
    assert (top.context_validation, top.recursion.max_depth) == ({"k": "nonempty"}, 2)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("extends: r", r"base\.yaml:3: 'extends' forms a cycle: r -> base -> r"),
        ("extends: absent", r"base\.yaml:3: Parent recipe 'absent' not found"),
        ("", r"r\.yaml:2: Duplicate step id: 'a' is inherited from .*base\.yaml:2"),
    ],
)
def test_extends_errors(places: Places, write: Write, rest: str, message: str) -> None:
    write("base.yaml", rest)
    with pytest.raises(ExtendsError, match=message) as caught:
        load_tree(write("r.yaml", "extends: base"), places)
    assert caught.value.recipe_name == "r"


def test_cycles_of_calls_share_entries(places: Places, write: Write) -> None:
    write("base.yaml")
    kid = write("kid.yaml", "extends: base", calls("r", "kid"))
    tree = load_tree(top := write("r.yaml", steps=calls("kid")), places)
    assert list(tree.recipes) == [str(top), str(kid)]
    assert tree.children[str(kid), "r"] == tree.key
    assert len(tree.recipes[str(kid)].steps) == 3


def test_a_path_starts_at_the_file_that_wrote_the_step(places: Places, write: Write) -> None:
    write("leaf.yaml")
    leaf, base = write("lib/leaf.yaml"), write("lib/base.yaml", steps=calls("./leaf.yaml"))
    assert load_tree(write("r.yaml", "extends: lib/base"), places).children == {(str(base), "./leaf.yaml"): str(leaf)}


def test_order_of_sub_recipe_directories(places: Places, write: Write, tmp_path: Path) -> None:
    variables = {"AMPLIHACK_PACKAGE_RECIPE_DIR": str(tmp_path / "package"), "RECIPE_RUNNER_RECIPE_DIRS": ":../listed"}
    places = Places(places.cwd, places.cwd / "a/b", {**places.environ, **variables})
    top = write("top/r.yaml", steps=calls("kid"))
    for directory in (
        *("../home/.amplihack/amplifier-bundle/recipes", "../listed", "../package", "a/amplifier-bundle/recipes"),
        *("a/b", "a/b/.claude/recipes", "top"),
    ):
        kid = write(f"{directory}/kid.yaml")
        assert list(load_tree(top, places).children.values()) == [str(kid)]


def test_bad_children_are_defects(places: Places, write: Write) -> None:
    write("broken.yaml", steps="[]")
    tree = load_tree(top := write("r.yaml", steps=calls("absent", "broken", "{{x}}")), places)
    absent, broken, template = tree.defects.values()
    assert absent.startswith(f"Sub-recipe 'absent' not found. Searched: {places.cwd}")
    assert "broken.yaml:2: Recipe must have a 'steps' field" in broken
    assert "neither is a template" in template
    assert load_tree(top, places, open_children=False).defects == {}


@pytest.mark.parametrize(
    "reference", ["../outside/secret.yaml", "@", "link", "folder/secret.yaml", "loop/../link.yaml", "env"]
)
def test_nothing_outside_the_roots_is_read(places: Places, write: Write, reference: str) -> None:
    secret = write("../outside/secret.yaml", steps="[{id: hidden}]")
    links: dict[str, Path | str] = {
        "link.yaml": secret,
        "folder": secret.parent,
        "loop": "loop",
        "env.yaml": write(".env"),
    }
    for link, target in links.items():
        (places.cwd / link).symlink_to(target)
    reference = reference.replace("@", str(secret))
    tree = load_tree(write("r.yaml", steps=calls(reference)), places)
    assert (len(tree.contents), len(tree.defects)) == (1, 1)
    with pytest.raises(ExtendsError, match="not found"):
        load_tree(write("r.yaml", f"extends: {reference}"), places)


def test_running_from_home_does_not_open_its_dotfiles(places: Places, write: Write) -> None:
    write("../home/.config/hosts.yml")
    kid = write("../home/parts/kid.yaml")
    top = write("../home/r.yaml", steps=calls(".config/hosts.yml", "parts/kid.yaml"))
    assert list(load_tree(top, places._replace(run_dir=top.parent)).children.values()) == [str(kid)]


@pytest.mark.parametrize(
    ("bound", "value"), [("MAX_FILES", 2), ("MAX_LOOKUPS", 1), ("MAX_TOTAL_BYTES", 1000), ("MAX_TOTAL_WEIGHT", 3000)]
)
def test_bounds(places: Places, write: Write, monkeypatch: pytest.MonkeyPatch, bound: str, value: int) -> None:
    monkeypatch.setattr(tree_module, bound, value)
    for name in ("one", "two"):
        write(f"{name}.yaml", "description: " + "x" * 1500)
    tree = load_tree(write("r.yaml", steps=calls("one", "two")), places)
    assert [reference for _, reference in tree.children] == ["one"]
    assert "split the run" in tree.defects[str(tree.path), "two"]


def test_the_digest_covers_every_file(places: Places, write: Write) -> None:
    top, digests = write("r.yaml", "extends: base", calls("kid")), []
    for name, rest in [("base", ""), ("kid", ""), ("kid", "# edit"), ("base", "# edit")]:
        write(f"{name}.yaml", rest)
        digests.append(load_tree(top, places).digest)
    assert len(set(digests)) == 4
    assert load_tree(top, places).digest == digests[-1]
