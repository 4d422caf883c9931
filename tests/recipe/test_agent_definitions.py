"""Tests which files may be read as an agent's definition."""

from cloche_recipe.agents import definitions


def test_a_link_is_followed_only_to_markdown(places):
    folder = places.cwd / ".claude/agents"
    folder.mkdir(parents=True)
    (folder / "shared.md").write_text("Be brief.")
    (folder / ".env").write_text("PASSWORD=made-up-secret")
    (folder / "brief.md").symlink_to("shared.md")
    (folder / "settings.md").symlink_to(".env")
    assert definitions(["brief", "settings"], places) == {"brief": "Be brief."}
