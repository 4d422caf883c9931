"""Tests `cloche mcp` through the official client, and the guards that confine it."""

import asyncio
import json
import signal
import subprocess
from functools import partial

import pytest
from mcp import Client, StdioServerParameters

from cloche_cli.display import briefing
from cloche_policy.model import Policy, WorkspacePolicy
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox import api
from cloche_sandbox.api.confined import ConfinedRecipes
from cloche_sandbox.api.events import Controls
from cloche_sandbox.api.running import Outcome, result_of
from cloche_sandbox.channel.messages import Ended, Started
from cloche_sandbox.records.journal import StepEnd, StepStart
from cloche_sandbox.records.state import RunState, RunStatus
from cloche_sandbox.records.steps import Step
from tests.support.project import CLOCHE, wait_for

GREET = "name: greet\nsteps:\n- {id: a, command: 'touch made; echo {{who}} $PWD'}\n"
SLOW = "name: slow\nsteps:\n- {id: a, command: echo begun; sleep 100}\n"
GATED = 'name: gated\nsteps:\n- {id: a, command: echo one}\n- {id: b, command: \'echo "[$WIDE]"; test -n "$GO"\'}\n'
SECRET = "hunter2: 1\nhunter2: 2\n"  # the error for a duplicate key quotes it


def connect(project, talk, *flags):
    """Starts the server with these flags, and awaits `talk` with a client of it."""

    async def session():
        server = StdioServerParameters(command=CLOCHE, args=["mcp", *flags], env=project.env, cwd=project.dir)
        async with Client(server) as client:
            await talk(client)

    asyncio.run(asyncio.wait_for(session(), 60))


async def call_tool(client, tool, on_progress=None, **arguments):
    """Returns the tool's data, or the text of its error."""
    result = await client.call_tool(tool, arguments, progress_callback=on_progress)
    return result.content[0].text if result.is_error else result.structured_content


def test_the_official_client_finds_four_tools_and_lists_and_validates_recipes(project):
    project.write({".claude/recipes/greet.yaml": GREET, "bad.yaml": "name: bad\n"})

    async def talk(client):
        assert {tool.name: set(tool.input_schema["properties"]) for tool in (await client.list_tools()).tools} == {
            "recipe_execute": {"recipe_path", "context", "dry_run"},
            "recipe_resume": {"session_id"},
            "recipe_list": set(),
            "recipe_validate": {"recipe_path"},
        }
        names = [each["name"] for each in (await call_tool(client, "recipe_list"))["recipes"]]
        assert names[0] == "greet"
        assert "hello" in names
        assert (await call_tool(client, "recipe_validate", recipe_path="greet"))["valid"]
        assert (await call_tool(client, "recipe_validate", recipe_path="bad.yaml"))["errors"]

    connect(project, talk)


def test_the_official_client_runs_recipes(project):
    project.write({"greet.yaml": GREET, "fails.yaml": "{name: f, steps: [{id: a, command: echo said; false}]}"})
    progress = []

    async def on_progress(_count, _total, message):
        progress.append(message)

    async def talk(client):
        execute = partial(call_tool, client, "recipe_execute")
        ran = await execute(on_progress, recipe_path="greet.yaml", context={"who": 7})
        assert ran["steps"] == [{"step_id": "a", "status": "completed", "output": f"7 {project.dir}"}]
        assert ran["changes"] == "held"
        assert not (project.dir / "made").exists()
        assert progress[:3] == [f"run {ran['run_id']}: started", "step a: started", "step a: completed"]

        failed = await execute(recipe_path="fails.yaml")
        assert failed["steps"][0]["output"] == "said\n"
        assert "recipe_resume" in failed["notes"][0]

        assert "DRY RUN" in str(await execute(recipe_path="greet.yaml", dry_run=True))
        assert "no argument 'dryRun'" in await execute(recipe_path="greet.yaml", dryRun=True)
        assert "leads out" in await execute(recipe_path="greet.yaml", context={"repo_path": ".."})
        assert "not found" in await execute(recipe_path="a\0b")

    connect(project, talk)


def test_a_run_is_resumed_under_the_servers_policy(project):
    project.write({"gated.yaml": GATED})
    earlier = project.cloche("recipe", "run", "gated.yaml", "-f", "json", "--env", "WIDE=yes").json["run_id"]

    async def talk(client):
        resumed = await call_tool(client, "recipe_resume", session_id=earlier[:8])
        assert resumed["run_id"] == earlier
        # The server's policy has GO, and lacks the WIDE that the run had.
        assert [step["output"] for step in resumed["steps"]] == ["one", "[]"]
        assert "No run has" in await call_tool(client, "recipe_resume", session_id="")

    connect(project, talk, "--env", "GO=1")


def test_a_cancelled_call_ends_its_run_and_the_server_goes_on(project):
    project.write({"slow.yaml": SLOW})

    async def talk(client):
        call = asyncio.create_task(client.call_tool("recipe_execute", {"recipe_path": "slow.yaml"}))
        await asyncio.to_thread(project.wait_for_log, "begun")
        call.cancel()
        await asyncio.to_thread(wait_for, lambda: not project.leftovers(), 20)
        assert not (await client.call_tool("recipe_list", {})).is_error

    connect(project, talk)


def test_a_cancelled_run_can_be_resumed_at_once(project):
    once = "test -e begun || { touch begun; echo begun; sleep 100; }"
    project.write({"once.yaml": json.dumps({"name": "once", "steps": [{"id": "a", "command": once}]})})

    async def talk(client):
        call = asyncio.create_task(client.call_tool("recipe_execute", {"recipe_path": "once.yaml"}))
        await asyncio.to_thread(project.wait_for_log, "begun")
        (row,) = project.cloche("runs", "list", "-f", "json").json
        call.cancel()
        await asyncio.wait([call])
        resumed = await client.call_tool("recipe_resume", {"session_id": row["run_id"]})
        assert not resumed.is_error, resumed

    connect(project, talk)


@pytest.mark.parametrize("ending", ["hang up", "SIGTERM"])
def test_no_container_outlives_the_server(project, ending):
    project.write({"slow.yaml": SLOW})
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    call = {"name": "recipe_execute", "arguments": {"recipe_path": "slow.yaml"}, "_meta": {"progressToken": 1}}
    with project.popen([CLOCHE, "mcp"], stdin=subprocess.PIPE) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        project.wait_for_log("begun")
        if ending == "SIGTERM":
            server.send_signal(signal.SIGTERM)
        else:
            server.stdout.close()
            server.stdin.close()
        assert server.wait(20) == (143 if ending == "SIGTERM" else 0)
        assert not project.leftovers()
        assert "Traceback" not in server.stderr.read()


@pytest.fixture
def confine(project):
    project.write({"greet.yaml": GREET, "sub/file": "", "../outside/greet.yaml": GREET})
    (project.dir / "out").symlink_to("../outside")

    def confined_to(directory=project.dir, **rules):
        return ConfinedRecipes(Policy(workspace=WorkspacePolicy(**rules)), api.Caller(project.env, directory))

    return confined_to


def dry_run(confined, recipe="greet.yaml", **context):
    return result_of(confined.run(recipe, context, Controls(lambda _: None, None, api.Stop()), dry_run=True))


@pytest.mark.parametrize("path", ["{base}/outside", "..", "sub/../../outside", "out", "../missing", "loop/../out"])
def test_repo_path_cannot_leave(project, confine, path):
    (project.dir / "loop").symlink_to("loop")
    with pytest.raises(ClocheError, match="leads out"):
        dry_run(confine(), repo_path=path.format(base=project.base))


def test_repo_path_inside_is_taken_unless_it_adds_a_workspace(project, confine):
    for path in (".", "sub", str(project.dir)):
        assert dry_run(confine(), repo_path=path)["success"]
    for confined in (confine(scratch=True), confine(project.base)):  # the second holds the home directory
        with pytest.raises(ClocheError, match="second workspace"):
            dry_run(confined, repo_path=str(project.dir))


def test_a_variable_cannot_add_a_workspace(project, confine):
    project.env["AMPLIHACK_REPO_PATH"] = "../outside"
    with pytest.raises(ClocheError, match="AMPLIHACK_REPO_PATH"):
        confine()


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("../outside/greet.yaml", "leads out"),
        ("{base}/outside/greet.yaml", "leads out"),
        ("out/greet.yaml", "leads out"),
        ("a\0.yaml", "not a usable path"),
        (".git/config", "is neither"),
        (".env.yaml", "hidden"),
        (".aws/keys.yaml", "hidden"),
        ("vault.yaml", "hidden"),
        ("alias", "hidden"),
        ("child.yaml", "hidden"),
        ("caller.yaml", "hidden"),
    ],
)
def test_recipe_path_cannot_leave_or_reach_a_secret(project, confine, path, said):
    project.write(dict.fromkeys((".git/config", ".env.yaml", ".aws/keys.yaml", "vault.yaml"), SECRET))
    project.write({"child.yaml": GREET + "extends: ./.env.yaml\n", ".claude/recipes/README": ""})
    project.write({"caller.yaml": "name: caller\nsteps: [{id: a, recipe: ./vault.yaml}]"})
    (project.dir / ".claude/recipes/alias.yaml").symlink_to("../../vault.yaml")
    confined = confine(hide=("vault.yaml",))
    for use in (confined.validate, lambda recipe: dry_run(confined, recipe)):
        with pytest.raises(ClocheError, match=said) as refusal:
            use(path.format(base=project.base))
        assert "hunter2" not in str(refusal.value)


def test_a_server_in_the_home_directory_reads_no_file_there(project, confine):
    project.write({"../home/.config/gh/hosts.yml": SECRET})
    with pytest.raises(ClocheError, match="never a workspace"):
        confine(project.home).validate(".config/gh/hosts.yml")


def test_only_runs_of_this_directory_alone_are_resumed(project, confine):
    elsewhere = project.run("false", cwd=project.base / "outside").json["run_id"]
    wider = project.run("false", args=["-c", "repo_path=../outside"]).json["run_id"]
    for run_id, said in ((elsewhere, "not started in"), (wider, "leads out")):
        with pytest.raises(ClocheError, match=said):
            confine().resume(run_id, Controls(lambda _: None, None, api.Stop()))


def test_a_result_is_bounded_and_keeps_its_end():
    name = "s" * 999
    start = StepStart(Started("0", "r", name, name, "bash", 1, 1, "bash", True), at="")
    end = StepEnd(Ended("0", "completed", "e" * 9999 + "\udc80", 0.0, body=b"x" * 50_000 + b"\x80END"), at="")
    state = RunState("1", RunStatus.FAILURE, "r", notes=["n" * 9999] * 99, error="e" * 99_999)
    told = briefing.of_run(Outcome(state, [Step(start, name, name, end)] * 999))
    assert len(json.dumps(told, ensure_ascii=False).encode()) < 60_000
    assert told["steps"][-1]["output"].endswith("END")
    assert told["earlier_steps_left_out"] == 939


def test_a_secret_in_the_context_is_not_stored_and_the_server_gives_it_again(project):
    project.write({"r.yaml": "{name: r, steps: [{id: a, command: 'test -e open && echo {{api_token}} | rev'}]}"})

    async def talk(client):
        first = await client.call_tool("recipe_execute", {"recipe_path": "r.yaml", "context": {"api_token": "made-up"}})
        project.write({"open": ""})
        resumed = await client.call_tool("recipe_resume", {"session_id": first.structured_content["run_id"]})
        assert resumed.structured_content["steps"][0]["output"] == "pu-edam"

    connect(project, talk)
    assert b"made-up" not in project.stored()
