"""A seeded property: whatever steps print or write, no credential's value enters the container.

Every byte that the host sends on the channel is recorded. The steps also report, in hex, all that they can see, which
covers the container's variables and the gateway's answers.
"""

import asyncio
import base64
import json
import random
import shlex
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.support.servers import Web

SEEDS = range(6)
CREDENTIALS = {
    "MY_TOKEN": "made-up-mine-51a0c7",
    "GH_TOKEN": "made-up-github-90be41",
    "OPENAI_API_KEY": "made-up-model-3d77f2",
}
BASIC = base64.b64encode(f"x-access-token:{CREDENTIALS['GH_TOKEN']}".encode()).decode()
NAMES = [*CREDENTIALS, "GH_TOKEN_BASIC", "GITHUB_TOKEN", "credential.MY_TOKEN", "key", "PASSED_TOKEN"]
TAPPED = """
import sys
from cloche_sandbox.channel.wire import Wire
tap, stream = open(sys.argv.pop(1), "ab", buffering=0), Wire.stream
Wire.stream = lambda self, frames: stream(self, (frame for frame in frames if tap.write(frame) is not None))
from cloche_cli.main import main
main()
"""
REPORT = "{ env; cat $TMPDIR/* $AMPLIHACK_WORKFLOW_ARTIFACT_DIR/* %s; } 2>&1 | od -An -v -tx1 | tr -d ' \\n'"
ABOUT = {"description": "d", "version": "1.0.0"}


def bait(chance):
    """Shell words for text that might be taken for a credential. `forged` gets real gaps once a run has a salt."""
    name = chance.choice(NAMES)
    words = [f"'***{name}***'", f"'*****{name}***{name}***'", f"${name.replace('.', '_')}", '"$(cat forged)"', "'***'"]
    return " ".join([f"'***{chance.choice(list(CREDENTIALS))}***'", *chance.choices(words, k=chance.randint(1, 4))])


def step(chance, number, web):
    """It sends bait out by one way, and keeps whatever comes back."""
    text, kept = f"echo {bait(chance)}", f"tee $TMPDIR/{number}"
    inner = {
        "name": "inner",
        "steps": [{"id": "a", "command": text, "output": "o"}, {"id": "b", "command": f"{text} >&2; false"}],
    }
    nested = f'echo {shlex.quote(json.dumps(inner))} > /tmp/i.yaml; recipe-runner-rs /tmp/i.yaml --set k="$({text})"'
    ways = [
        f"{text} | {kept}",
        f"{text} | {kept} >&2; false",
        f"{text} | tee $AMPLIHACK_WORKFLOW_ARTIFACT_DIR/{number} file{number}",
        f"{nested} --output-format json | {kept}",
        f"{nested} | {kept}",
        f'curl -sS -d "$({text})" {web.url} | {kept}',
    ]
    command = ways[number % len(ways)] if number < len(ways) else chance.choice(ways)
    return {"id": f"s{number}", "type": "bash", "command": command, "output": f"v{number}", "on_error": "continue"}


def recipe(chance, web):
    """Three stages: one ends at a gate, the next in a failure, and the last reports."""
    steps = [step(chance, number, web) for number in range(10)]
    chance.shuffle(steps)
    values = " ".join(f"{{{{{each['output']}}}}}" for each in steps)
    report = f"echo {values} {{{{given}}}} {{{{_approval_message}}}} > $TMPDIR/values; {REPORT % 'file*'}"
    approval = {"required": True, "prompt": f"Go on with {{{{{steps[0]['output']}}}}}?"}
    stop = {"id": "stop", "type": "bash", "command": "cp forged $TMPDIR; test -e open"}
    stages = [
        {"name": "first", "steps": steps[:5], "approval": approval},
        {"name": "second", "steps": [*steps[5:], stop]},
        {"name": "third", "steps": [{"id": "report", "type": "bash", "command": report}]},
    ]
    return json.dumps({"name": "bait", **ABOUT, "stages": stages})


def forge_gap(project, name):
    """As if a step had learnt the run's salt. It is one gap only, since any that stays open stops the run."""
    salt = json.loads(next(project.state.glob("runs/*/run.json")).read_text())["salt"]
    return f"***{salt}:{name.encode().hex()}:0.plain***"


def through_mcp(project, command, tool, arguments):
    async def session():
        server = StdioServerParameters(command=command[0], args=[*command[1:], "mcp"], env=project.env, cwd=project.dir)
        async with Client(server) as client:
            await client.call_tool(tool, arguments)

    asyncio.run(asyncio.wait_for(session(), 120))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_credential_enters_the_container(project, seed):
    chance, tap = random.Random(seed), project.base / "tap"
    command, knows_salt = [sys.executable, "-c", TAPPED, str(tap)], seed % 3 == 2
    target = ["MY_TOKEN", "GH_TOKEN"][seed % 2]

    def cloche(*arguments, **options):
        return project.finish(project.popen([*command, *arguments], **options))

    def go_on(by_mcp):
        if by_mcp:
            through_mcp(project, command, "recipe_resume", {"session_id": next(project.state.glob("runs/*")).name})
        else:
            cloche("runs", "resume")

    with Web(lambda seen: (200, {}, {"headers": seen.headers, "body": seen.body.decode()})) as web:
        project.env |= {**CREDENTIALS, "PASSED_TOKEN": "made-up-passed"}
        project.policy(
            credentials={"mine": {"from_env": "MY_TOKEN", "hosts": [web.host]}, "github": {}},
            env={"pass": ["PASSED_TOKEN", target, *chance.sample(list(CREDENTIALS), chance.randint(0, 3))]},
            agents={"cli": "codex", "base_url": f"http://127.0.0.1:{web.port}"},
            workspace={"transfer": chance.choice(["mount", "copy"])},
        )
        project.write({"bait.yaml": recipe(chance, web), "forged": ""})
        given = f"***{chance.choice(NAMES)}***"
        if seed % 2:
            through_mcp(project, command, "recipe_execute", {"recipe_path": "bait.yaml", "context": {"given": given}})
        else:
            assert cloche("recipe", "run", "bait.yaml", "-c", f"given={given}").code == 3
        if knows_salt:
            project.write({"forged": forge_gap(project, target)})
        cloche("runs", "approve", "-m", f"***{chance.choice(NAMES)}***").ok()
        go_on(by_mcp=chance.random() < 0.5)
        project.write({"../script": REPORT % "", "open": ""})
        with (project.base / "script").open() as script:
            shell = cloche("runs", "shell", stdin=script)
        go_on(by_mcp=seed % 2)
    result = project.cloche("runs", "show", "-f", "json").json
    report = result["step_results"][-1]["output"] if result["success"] else ""
    entered = tap.read_bytes() + bytes.fromhex(shell.stdout) + bytes.fromhex(report)
    assert [value for value in (*CREDENTIALS.values(), BASIC) if value.encode() in entered] == []
    # The run did reach every way in: only a forged gap, which cannot be filled, may stop it.
    assert result["success"] or (knows_salt and "held the secret" in shell.stderr), shell
    assert b"made-up-passed" in entered and any(CREDENTIALS["MY_TOKEN"] in str(seen) for seen in web.seen)


@pytest.mark.parametrize(
    ("flag", "env"), [("GH_TOKEN", {"GH_TOKEN": "made-up\nsecond line"}), ("GH_TOKEN=made-up", {})]
)
def test_a_credential_that_cannot_be_used_is_not_passed_either(project, flag, env):
    done = project.run("echo [$GH_TOKEN] | rev", args=["--credential", "github", "--env", flag], env=env)
    assert (done.outputs, "the credential github is not used" in done.stderr) == (["]["], True)
