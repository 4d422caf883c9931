"""Tests `cloche recipe list`, `show` and `validate`."""

import json
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml
from click.testing import CliRunner, Result

from cloche_cli.commands.recipe_info import list_command, show_command, validate_command
from cloche_runner.shared.errors import ClocheError

BUILD = f"""name: build
description: Builds it
author: Ada
tags: [ci, fast]
context: {{z: [1], a: text}}
steps:
  - {{id: make, command: make, timeout: 5}}
  - {{id: ask, agent: reviewer, prompt: {"p" * 101}}}
"""


@pytest.fixture(autouse=True)
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    recipes = tmp_path / ".claude/recipes"
    recipes.mkdir(parents=True)
    (recipes / "build.yaml").write_text(BUILD)
    (recipes / "z.yaml").write_text("name: audit\ntags: [ci]\nsteps: [{id: a, command: ls}]")
    (recipes / "broken.yaml").write_text("name: broken")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("AMPLIHACK_HOME", raising=False)


def run(command: click.Command, arguments: str = "") -> Result:
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


def test_list_table() -> None:
    result = run(list_command)
    assert (
        result.stdout == "Available Recipes (2):\n\n• audit\n  Tags: ci\n\n• build\n  Builds it\n  Tags: ci, fast\n\n"
    )
    assert result.stderr == ""
    verbose = run(list_command, "-v")
    assert "  Builds it\n  Version: 1.0.0\n  Author: Ada\n  Steps: 2\n  Tags: ci, fast\n" in verbose.stdout
    assert "broken.yaml:1" in verbose.stderr


@pytest.mark.parametrize(
    "arguments", ["--dir .claude/recipes --tag ci --tag fast", ".claude/recipes -t ci --tags fast"]
)
def test_list_takes_both_spellings(arguments: str) -> None:
    assert json.loads(run(list_command, f"{arguments} -f json").stdout) == [
        {"name": "build", "description": "Builds it"}
    ]


def test_list_of_a_missing_directory() -> None:
    result = run(list_command, "--dir absent")
    assert result.exit_code == 0
    assert result.stdout == "No recipes found (0 recipes)\n"
    assert "absent: not a directory" in result.stderr


def test_show_table() -> None:
    assert run(show_command, "build").stdout.splitlines() == [
        *("Recipe: build", "Description: Builds it", "Version: 1.0.0", "Author: Ada", "Tags: ci, fast", ""),
        *("Steps (2):", "  1. make (bash)", "     Command: make", "  2. ask (agent)", "     Agent: reviewer"),
        *(f"     Prompt: {'p' * 100}...", "", "Context Variables:", "  a: text", "  z: [1]"),
    ]
    bare = run(show_command, "z --no-steps").stdout
    assert bare == "Recipe: audit\nDescription: (none)\nVersion: 1.0.0\nAuthor: (not specified)\nTags: ci\n"


def test_show_data() -> None:
    data = json.loads(run(show_command, "build -f json --no-context").stdout)
    assert data["steps"][0] == {"id": "make", "type": "bash", "command": "make", "agent": None, "prompt": None}
    assert "context" not in data
    assert yaml.safe_load(run(show_command, "build -f yaml").stdout)["steps"][0]["timeout"] == 5


def test_show_of_a_missing_recipe() -> None:
    with pytest.raises(ClocheError, match="Recipe not found by name: absent"):
        run(show_command, "absent")


def test_warnings_leave_a_recipe_valid() -> None:
    result = run(validate_command, "build -v")
    assert (
        result.stdout
        == "✓ Recipe is valid\n  Name: build\n  Dialect: amplihack\n  Description: Builds it\n  Steps: 2\n"
    )
    assert result.exit_code == 0
    assert "build.yaml:7: step 'make' has a timeout" in result.stderr
    report = json.loads(run(validate_command, "build -f json").stdout)
    assert report == {"valid": True, "errors": [], "recipe_name": "build", "dialect": "amplihack"}


@pytest.mark.parametrize(("name", "message"), [("broken", "must have a 'steps' field"), ("absent", "not found")])
def test_invalid(name: str, message: str) -> None:
    table = run(validate_command, name)
    report = json.loads(run(validate_command, f"{name} -f json").stdout)
    assert table.exit_code == 1
    assert table.stdout == f"✗ Recipe is invalid\n  Error: {report['errors'][0]}\n"
    assert report["valid"] is False
    assert message in report["errors"][0]


def test_heavy_libraries_are_not_imported() -> None:
    script = "import sys, cloche_cli.commands.recipe_info as m; m.validate_command(['z'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"docker", "pydantic", "rich", "tree_sitter"} & set(loaded)
