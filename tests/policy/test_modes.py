"""Mode files, and the ruling on a tool."""

from pathlib import Path

import pytest

from cloche_policy import modes
from cloche_runner.shared.errors import ClocheError


def mode(fields, name="m"):
    return modes.parse(f"---\nmode: {{{fields}}}\n---\n".encode(), f"{name}.md")


@pytest.mark.parametrize(
    ("fields", "action"),
    [
        ("tools: {warn: [x], confirm: [x], block: [x], safe: [x]}", "safe"),
        ("tools: {warn: [x], confirm: [x], block: [x]}, default_action: allow", "block"),
        ("tools: {warn: [x], confirm: [x]}", "confirm"),
        ("tools: {warn: [x], safe: null}", "warn"),
        ("tools: {safe: [X, '*']}", "block"),
        ("default_action: allow", "safe"),
        ("default_action: Allow", "safe"),
        ("default_action: alow", "block"),
        ("", "block"),
    ],
)
def test_the_cascade(fields, action):
    assert mode(fields).action("x") == action


@pytest.mark.parametrize(
    ("name", "natives"),
    [
        ("bash", "Bash bash exec_command write_stdin"),
        ("read_file", "Read view"),
        ("write_file", "Write create"),
        ("delegate", "Agent task spawn_agent"),
        ("recipes", "mcp__recipes__recipe_execute recipes-recipe_list"),
        ("Bash", "Bash"),
    ],
)
def test_names_are_mapped(name, natives):
    for native in natives.split():
        assert mode(f"tools: {{safe: [{name}]}}").action(native) == "safe"
        assert mode(f"tools: {{block: [{name}]}}, default_action: allow").action(native) == "block"


def test_a_patch_needs_both_writing_and_editing():
    assert mode("tools: {safe: [edit_file]}").action("apply_patch") == "block"
    assert mode("tools: {safe: [edit_file], confirm: [write_file]}").action("apply_patch") == "confirm"
    assert mode("tools: {safe: [edit_file, write_file]}").action("apply_patch") == "safe"


def test_recipe_runner_admits_only_its_own_servers_tools_and_the_todo_list():
    runner = modes.load("recipe-runner", {}, Path.cwd())
    others = ("Bash", "Read", "apply_patch", "mcp__other__recipe_execute", "mcp__recipes__approve", "")
    assert {runner.action(tool) for tool in others} == {"block"}
    assert runner.action("TodoWrite") == "safe"


def test_a_second_mode_only_narrows():
    wide, narrow = mode("default_action: allow", "wide"), mode("tools: {confirm: [x]}", "narrow")
    for both in ([wide, narrow], [narrow, wide]):
        for tool, action in (("x", "confirm"), ("y", "block")):
            ruling = modes.rule_on(tool, both, set())
            assert (ruling.action, ruling.mode) == (action, "narrow")


def test_warn_refuses_each_tool_once_and_never_skips_consent():
    wary, warned = mode("tools: {warn: [x, y]}"), set()
    assert [modes.rule_on(tool, [wary], warned).action for tool in "xxyy"] == ["warn", "safe", "warn", "safe"]
    assert modes.rule_on("x", [wary, mode("tools: {confirm: [x]}", "asks")], warned).action == "confirm"


def test_a_file_saved_on_windows():
    parsed = modes.parse(b"\xef\xbb\xbf---\r\nmode:\r\n  tools:\r\n    safe: [x]\r\n---\r\nOne\r\nTwo\r\n", "win.md")
    assert (parsed.name, parsed.action("x"), parsed.guidance) == ("win", "safe", "One\nTwo")


@pytest.mark.parametrize(
    "front",
    [
        *(b"", b"mode: [", b"mode: x", b"- mode", b"mode: {name: \xff}", b"mode: {tool: {}}", b"mode: {tools: [x]}"),
        *(b"mode: {tools: {blocked: [x]}}", b"mode: {tools: {block: x}}", b"mode: {tools: {block: [[x]]}}"),
    ],
)
def test_a_bad_file_is_an_error_that_names_it(front):
    for data in (b"---\n%b\n---\n" % front, front):
        with pytest.raises(ClocheError, match=r"bad\.md"):
            modes.parse(data, "bad.md")


def test_modes_come_from_the_operators_folders_alone(tmp_path, monkeypatch):
    for path in ("home/.config/cloche/modes/plan.md", "work/.amplifier/modes/theirs.md"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text("---\nmode: {description: mine}\n---\n")
    monkeypatch.chdir(tmp_path / "work")
    environ = {"HOME": str(tmp_path / "home")}
    assert modes.load("plan", environ, Path.cwd()).description == "mine"
    for choice, said in (("theirs", "No mode is named"), ("missing.md", "Cannot read")):
        with pytest.raises(ClocheError, match=said):
            modes.load(choice, environ, Path.cwd())


def test_a_known_tool_or_mode_may_be_named_in_any_case(tmp_path):
    limited = mode("default_action: allow, tools: {block: [BASH, Write_File]}")
    assert [limited.action(tool) for tool in ("exec_command", "Write", "Read")] == ["block", "block", "safe"]
    assert modes.load("Explore", {"HOME": str(tmp_path)}, Path.cwd()).name == "explore"


@pytest.mark.parametrize("ending", [b"\r\n", b"\r"])
def test_line_endings_change_nothing(ending):
    data = (modes.BUILT_IN / "careful.md").read_bytes()
    assert modes.parse(data.replace(b"\n", ending), "m.md") == modes.parse(data, "m.md")
