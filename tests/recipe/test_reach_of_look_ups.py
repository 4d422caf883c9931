"""Tests how far a look-up may reach, and how much it may read."""

from pathlib import Path

import pytest

from cloche_recipe import agents, search, yaml_text
from cloche_recipe.catalog import listing
from cloche_recipe.places import Places
from cloche_recipe.roots import Roots
from cloche_recipe.tree import load_tree
from cloche_runner.shared.errors import ClocheError


def define(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / f"{name}.md").write_text("Be brief.")


def test_running_from_the_root_opens_only_the_files_directly_in_it(places, write):
    roots = Roots([Path("/")], Places(Path("/"), Path("/"), {}))
    assert roots.admit(Path("/r.yaml"))
    assert not roots.admit(write("r.yaml"))


def test_a_repository_of_dotfiles_is_not_the_workspace(tmp_path, write):
    home = tmp_path / "home"
    write("../home/.config/private/r.yaml")
    (home / ".git").mkdir()
    (home / "project/.claude").mkdir(parents=True)
    (home / "project/.claude/recipes").symlink_to(home / ".config/private")
    with pytest.raises(search.RecipeNotFound):
        search.find("r", Places(home / "project", home / "project", {"HOME": str(home)}))


def test_no_bundle_above_the_repository_is_searched(places, write):
    write("../amplifier-bundle/recipes/kid.yaml")
    assert load_tree(write("r.yaml", steps="[{id: a, recipe: kid}]"), places).children == {}


def test_an_empty_entry_in_the_list_of_folders_does_not_open_the_current_one(places, tmp_path):
    elsewhere = places._replace(cwd=tmp_path, environ={"RECIPE_RUNNER_RECIPE_DIRS": ":"})
    assert tmp_path not in search.sub_recipe_path(None, elsewhere)


def test_a_path_through_a_link_and_back_names_the_place_that_the_kernel_would(places, tmp_path):
    (tmp_path / "other/inner").mkdir(parents=True)
    (places.cwd / "link").symlink_to(tmp_path / "other/inner")
    assert places.absolute("link/../r.yaml") == tmp_path / "other/r.yaml"
    assert places._replace(run_dir=Path("link/..")).base == tmp_path / "other"


def test_a_listing_does_not_name_the_files_of_a_folder_outside(places, write):
    (places.cwd / ".claude").mkdir()
    (places.cwd / ".claude/recipes").symlink_to(write("../outside/private-name.yaml").parent)
    assert "private-name" not in str(listing(places))


def test_the_digest_tells_where_one_file_ends(places, write):
    tree = load_tree(write("r.yaml"), places)
    assert tree._replace(contents=(b"ab", b"c")).digest != tree._replace(contents=(b"a", b"bc")).digest


def test_a_parent_counts_towards_the_weight_each_time_that_it_is_extended(places, write, monkeypatch):
    monkeypatch.setattr("cloche_recipe.tree.MAX_TOTAL_WEIGHT", 15_000)
    write("base.yaml", "description: " + "x" * 10_000, "[{id: b, command: ls}]")
    for name in ("one", "two"):
        write(f"{name}.yaml", "extends: base")
    tree = load_tree(write("r.yaml", steps="[{id: a, recipe: one}, {id: b, recipe: two}]"), places)
    assert [call.reference for call in tree.defects] == ["two"]


def test_an_agents_name_cannot_be_a_path(places):
    define(places.cwd / ".claude/agents/private", "notes")
    assert agents.definitions(["private/notes"], places) == {}


def test_a_definition_is_not_read_through_a_link_to_markdown_outside(places, tmp_path):
    define(tmp_path / "outside", "notes")
    define(places.cwd / ".claude/agents")
    (places.cwd / ".claude/agents/notes.md").symlink_to(tmp_path / "outside/notes.md")
    assert agents.definitions(["notes"], places) == {}


def test_nor_through_a_folder_that_is_a_link_out_of_the_workspace(places, tmp_path):
    define(tmp_path / "outside", "notes")
    (places.cwd / ".claude").mkdir()
    (places.cwd / ".claude/agents").symlink_to(tmp_path / "outside")
    assert agents.definitions(["notes"], places) == {}


def test_definitions_are_bounded_together(places, monkeypatch):
    monkeypatch.setattr(agents, "MAX_TOTAL_BYTES", 5)
    define(places.cwd / ".claude/agents", "one", "two")
    assert list(agents.definitions(["one", "two"], places)) == ["one"]


def test_aliases_cannot_nest_a_value_past_the_bound_on_depth():
    text = f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}\n"
    with pytest.raises(ClocheError, match="levels deep"):
        yaml_text.parse(text.encode(), "r.yaml")
