"""Completion and schemas."""

import json

import jsonschema
import pytest

from cloche_recipe import yaml_text
from tests.support.project import BIN, REPOSITORY


def complete(project, line):
    words = " ".join(f"'{word}'" for word in line.split(" "))
    script = f'eval "$(cloche completion bash)"; COMP_WORDS=({words}); COMP_CWORD={line.count(" ")}; _cloche_completion cloche; echo "${{COMPREPLY[@]}}"'
    return project.sh(script, env={"PATH": f"{BIN}:/usr/bin:/bin"})


def test_completion(project):
    project.write({".claude/recipes/help-me.yaml": "", ".claude/recipes/he$(x).yaml": ""})
    run_id = project.run("true").json["run_id"]
    assert complete(project, "cloche r") == "recipe runs"
    assert complete(project, "cloche recipe run he") == "hello help-me"
    assert complete(project, "cloche recipe run x --allow") == "--allow-host"
    assert complete(project, "cloche mode run ex") == complete(project, "cloche recipe run x --mode ex") == "explore"
    assert complete(project, "cloche runs diff ") == run_id[:8]


def schema(name):
    return json.loads((REPOSITORY / f"schemas/{name}.json").read_text())


@pytest.mark.parametrize("name", ["recipe", "policy", "result"])
def test_the_committed_schema_is_current(project, name):
    assert project.cloche("schema", name).json == schema(name), "run `make schemas`"


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("recipe", "examples/demo.yaml", {"name": "r", "steps": [{"id": "a", "comand": "x"}]}),
        ("recipe", "recipe/cloche_recipe/recipes/check.yaml", {"name": "r", "steps": [{"id": "a", "timeout": "5"}]}),
        ("policy", "policy/cloche_policy/starter.yaml", {"network": {"allow": [{"host": "x", "access": "all"}]}}),
    ],
)
def test_schemas_tell_good_files_from_bad(name, good, bad):
    jsonschema.validate(yaml_text.parse((REPOSITORY / good).read_bytes(), good), schema(name))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(bad, schema(name))


def test_a_real_result_fits_its_schema(project):
    jsonschema.validate(project.run("touch f", "false").json, schema("result"))
