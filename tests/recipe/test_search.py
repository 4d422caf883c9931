from collections.abc import Callable
from pathlib import Path

import pytest

from cloche_recipe import search
from cloche_recipe.catalog import listing
from cloche_recipe.places import Places, git_root
from cloche_recipe.search import RecipeNotFound, find

Write = Callable[..., Path]


def test_priority_of_directories(places: Places, write: Write, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(search, "PACKAGED", tmp_path / "packaged")
    environ = {**places.environ, "AMPLIHACK_HOME": str(tmp_path / "install")}
    places = Places(places.cwd, Path("sub"), environ, (Path("extra"),))
    for directory in (
        "../packaged",
        "amplifier-bundle/recipes",
        "../install/amplifier-bundle/recipes",
        "../home/.amplihack/.claude/recipes",
        "sub/amplifier-bundle/recipes",
        "sub/src/amplihack/amplifier-bundle/recipes",
        "sub/.claude/recipes",
        "extra",
    ):
        path = write(f"{directory}/r.yaml", f"description: {directory}")
        assert find("r", places) == path
        listed = [recipe["description"] for recipe in listing(places).recipes]
        assert listed == ([] if directory == "../packaged" else [directory])


def test_yaml_comes_before_yml(places: Places, write: Write) -> None:
    for name in ("r.yml", "r.yaml"):
        assert write(f".claude/recipes/{name}") == find("r", places)


def test_bases_of_a_relative_path(places: Places, write: Write) -> None:
    places = places._replace(cwd=places.cwd / "here", run_dir=places.cwd / "run")
    for base in ("../home/.amplihack", ".", "run", "here"):
        assert write(f"{base}/x/r.yaml") == find("x/r.yaml", places)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("r", r"Recipe not found by name: r\. Searched: .*\.claude/recipes"),
        ("r.yaml", r"Recipe file not found: r\.yaml"),
        ("a\0b", "not found"),
        ("x" * 5000, "not found"),
    ],
    ids=range(4),
)
def test_misses(places: Places, argument: str, message: str) -> None:
    with pytest.raises(RecipeNotFound, match=message):
        find(argument, places)


@pytest.mark.parametrize(
    ("link", "target"),
    [(".claude/recipes/r.yaml", "recipes/r.yaml"), (".claude/recipes", "recipes"), (".claude", ".")],
)
def test_links_out_of_the_workspace_are_not_followed(places: Places, write: Write, link: str, target: str) -> None:
    outside = write("../outside/recipes/r.yaml").parent.parent
    (places.cwd / link).parent.mkdir(parents=True, exist_ok=True)
    (places.cwd / link).symlink_to(outside / target)
    with pytest.raises(RecipeNotFound, match="Passed over"):
        find("r", places)
    assert listing(places).recipes == []


def test_links_within_the_workspace_are_followed(places: Places, write: Write) -> None:
    write("shared/recipes/r.yaml")
    (places.cwd / ".claude").symlink_to("shared")
    assert find("r", places) == places.cwd / ".claude/recipes/r.yaml"


@pytest.mark.parametrize("run_dir", ["work", "home"])
def test_the_operator_may_link_their_own_root(places: Places, write: Write, tmp_path: Path, run_dir: str) -> None:
    path = write("../dotfiles/.claude/recipes/r.yaml")
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.amplihack").symlink_to(tmp_path / "dotfiles")
    assert find("r", places._replace(run_dir=tmp_path / run_dir)).resolve() == path


def test_git_root_knows_linked_worktrees(places: Places) -> None:
    (places.cwd / "linked").mkdir()
    (places.cwd / "linked/.git").write_text("gitdir: elsewhere")
    assert git_root(places.cwd / "a/b") == places.cwd
    assert git_root(places.cwd / "linked/a") == places.cwd / "linked"
