"""A value reaches a step as it was written, from every source."""

import datetime
import json
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_cli.commands.mcp_input import with_context_as_text
from cloche_recipe import yaml_text
from cloche_runner.shared.values import packed, text_form, unpacked
from tests.support.project import BIN, CLOCHE

JSON_NUMBERS = ["3.10", "1e3", "1E+3", "-0", "0.50", "1234567e8", "123456789012345678901234567890", "1.0"]
SPELLINGS = [*JSON_NUMBERS, "007", "0x1F", "0o17", "+5", ".5", "5.", "1_000", "1:30", "2031-05-06", "1.2.3", "1e999"]
NAMES = [f"v{index}" for index in range(len(SPELLINGS))]
MAPPING = "{" + ", ".join(f"{name}: {text}" for name, text in zip(NAMES, SPELLINGS, strict=True)) + "}"
JSON_MAPPING = "{" + ", ".join(f'"v{index}": {text}' for index, text in enumerate(JSON_NUMBERS)) + "}"
EXPECTED, JSON_EXPECTED = " ".join(SPELLINGS), " ".join(JSON_NUMBERS)


def echo(form, count=None):
    return "echo " + " ".join(form.replace("@", name) for name in NAMES[:count])


def run(project, text, *args, **options):
    project.write({"r.yaml": text})
    return project.cloche("recipe", "run", "r.yaml", "-f", "json", *args, **options)


def test_defaults_parents_and_what_a_step_passes(project):
    project.write(
        {
            "base.yaml": f"name: base\ncontext: {{old: {MAPPING}}}\nsteps: [{{id: z, command: '{echo('{{old.@}}')}'}}]",
            "kid.yaml": f"name: kid\ncontext: {{own: {MAPPING}}}\nsteps: [{{id: k, command: '{echo('{{own.@}}')}; {echo('{{got.@}}')}'}}]",
        }
    )
    done = run(
        project,
        f"""name: r
extends: base
context: {{<<: {MAPPING}, list: [3.10, [1e3], number, 1.0]}}
steps:
- {{id: a, command: '{echo("{{@}}")}; {echo("$RECIPE_VAR_@")}; echo $V0 {{{{list}}}}'}}
- {{id: b, recipe: kid, context: {{got: {MAPPING}}}}}
- {{id: c, command: echo numbers, condition: v0 == 3.1 and v9 == 31 and v1 > 999}}
""",
    )
    assert done.outputs[:2] == [EXPECTED, f'{EXPECTED}\n{EXPECTED}\n3.10 [3.10,[1e3],"number",1.0]']
    assert done.steps[2]["sub_steps"][0]["output"] == f"{EXPECTED}\n{EXPECTED}"
    assert done.outputs[3] == "numbers"


def test_loop_items_variables_and_results_in_amplifiers_dialect(project):
    about = "name: r\ndescription: d\nversion: 1.10.0\n"
    project.write({"kid.yaml": f"{about}context: {MAPPING}\nsteps: [{{id: k, type: bash, command: 'true'}}]"})
    done = run(
        project,
        f"""{about}context: {{all: [{", ".join(SPELLINGS)}], mask: 0x1F, wanted: no, country: 'no'}}
steps:
- {{id: a, type: bash, foreach: '{{{{all}}}}', command: 'echo {{{{item}}}} >> seen'}}
- {{id: b, type: bash, command: 'echo $(cat seen); {echo("$@")}', env: {MAPPING}}}
- {{id: c, type: recipe, recipe: kid.yaml, output: got, parse_json: yes}}
- {{id: d, type: bash, command: '{echo("{{got.@}}")} {{{{recipe.version}}}} {{{{country}}}}', condition: '{{{{mask}}}} == 31'}}
- {{id: e, type: bash, command: echo unwanted, condition: '{{{{wanted}}}}'}}
""",
    )
    assert done.outputs[1] == f"{EXPECTED}\n{EXPECTED}\n"
    assert done.outputs[3:] == [f"{EXPECTED} 1.10.0 no\n", ""]


def test_a_json_recipe_and_what_show_prints(project):
    command = echo("{{@}}", len(JSON_NUMBERS)) + " \U0001f600"
    steps = json.dumps([{"id": "a", "command": command}])
    project.write({"r.json": f'{{"name": "r", "context": {JSON_MAPPING}, "steps": {steps}}}'})
    assert project.cloche("recipe", "run", "r.json", "-f", "json").outputs == [f"{JSON_EXPECTED} \U0001f600"]
    assert project.cloche("recipe", "show", "r.json", "-f", "json").json["context"]["v0"] == "3.10"
    assert 'v0: "3.10"' in project.cloche("recipe", "show", "r.json", "-f", "yaml").ok().stdout
    assert "v0: 3.10" in project.cloche("recipe", "show", "r.json").ok().stdout


def test_a_context_file_and_a_nested_recipe(project):
    project.write(
        {
            "c.json": f"\ufeff{JSON_MAPPING}",
            "r.yaml": f"name: r\ncontext: {{own: 0.10}}\nsteps: [{{id: a, command: '{echo('{{@}}', len(JSON_NUMBERS))} {{{{own}}}}'}}]",
        }
    )
    line = ["r.yaml", "--context-file", "c.json", "--output-format", "json"]
    assert project.finish(project.popen([BIN / "cloche-runner", *line])).outputs == [f"{JSON_EXPECTED} 0.10"]
    nested = json.loads(project.run(f"recipe-runner-rs {' '.join(line)}").outputs[0])
    assert nested["step_results"][0]["output"] == f"{JSON_EXPECTED} 0.10"


def test_a_policys_variables_in_a_run_and_in_its_resumption(project):
    project.write({"../p.yaml": f"env:\n  set: {{<<: {MAPPING}, DEBUG: True}}"})
    text = f"name: r\nsteps: [{{id: a, command: 'test -n \"$GO\" && {echo('$@')} $DEBUG $PY'}}]"
    assert run(project, text, "--policy", "../p.yaml", env={"CLOCHE_ENV__SET": '{"PY": 3.20}'}).code == 1
    assert project.cloche("runs", "resume", "--env", "GO=1", "-f", "json").outputs == [f"{EXPECTED} True 3.20"]


def test_numbers_in_an_mcp_call(project):
    project.write({"r.yaml": f"name: r\nsteps: [{{id: a, command: '{echo('{{@}}', len(JSON_NUMBERS))}'}}]"})
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    call = f'{{"name": "recipe_execute", "arguments": {{"recipe_path": "r.yaml", "context": {JSON_MAPPING}}}}}'
    server = project.popen([CLOCHE, "mcp"], stdin=subprocess.PIPE)

    def send(fields):
        print(f'{{"jsonrpc": "2.0", {fields}}}', file=server.stdin, flush=True)

    send(f'"id": 1, "method": "initialize", "params": {json.dumps(hello)}')
    server.stdout.readline()
    send('"method": "notifications/initialized"')
    send(f'"id": 2, "method": "tools/call", "params": {call}')
    answer = json.loads(server.stdout.readline())
    project.finish(server).ok()
    assert answer["result"]["structuredContent"]["steps"][0]["output"] == JSON_EXPECTED


@pytest.mark.parametrize("line", [b"\n", b"\xff\n", b"[1]\n", b'{"params": {"arguments": {"context": 3.10}}}\n'])
def test_other_mcp_lines_are_left_to_the_sdk(line):
    assert with_context_as_text(line) == line


def test_an_mcp_context_that_is_sent_as_text():
    line = json.dumps({"params": {"arguments": {"context": '{"v": 3.10, "m": {"k": 1e3}}'}}}).encode()
    assert json.loads(with_context_as_text(line))["params"]["arguments"]["context"] == {"v": "3.10", "m": '{"k":1e3}'}


def test_the_values_that_a_program_gives_the_api():
    values = [Decimal("3.10"), datetime.date(2031, 5, 6), Path("a/b"), 10**30, True, (1, "a")]
    assert list(map(text_form, values)) == ["3.10", "2031-05-06", "a/b", f"1{'0' * 30}", "true", '[1,"a"]']


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(st.from_regex(r"[-+]?[0-9.][0-9.eExob_+-]{0,8}", fullmatch=True))
def test_whatever_looks_like_a_number_survives_the_plan(text):
    context = yaml_text.parse(f"k: [{text}, [number, '{text}']]".encode(), "f")
    value, lookalike = unpacked(json.loads(json.dumps(packed(context))))["k"]
    assert (text_form(value), value, lookalike) == (text, context["k"][0], ["number", text])
