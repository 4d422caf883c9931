"""Runs the real agent CLIs in the sandbox, against a scripted model on loopback."""

import json
import os
import pty
import subprocess
import sys

import pytest

from cloche_policy.model import AGENT_CLIS
from cloche_runner.shared import hook
from cloche_runner.shared.agent_clis.adapters import ADAPTERS
from cloche_sandbox.engines.docker import standard_image
from cloche_sandbox.local_agent.launching import LAUNCHES
from tests.support.models import KEY, Call, Failure, Model, in_order, shell
from tests.support.project import CLOCHE

every_cli = pytest.mark.parametrize("cli", AGENT_CLIS)
ASK = {"prompt": "Do it.", "model": "mock"}


@pytest.mark.parametrize("table", [ADAPTERS, LAUNCHES, standard_image.AGENTS], ids=["adapters", "launches", "images"])
def test_each_table_of_agent_clis_has_just_those_that_a_policy_can_name(table):
    assert set(table) == set(AGENT_CLIS)


@every_cli
def test_an_agent_edits_a_file_and_its_answer_feeds_the_next_step(project, cli):
    project.git_init({".claude/agents/core/builder.md": "You are the builder.", "mine": ""})
    project.write({"mine": "the user's own edit"})
    prompt = f"/cost is not a command. {'long ' * 60_000} The end: {{{{topic}}}}"
    spy = "echo edited > f; env > $TMPDIR/env; cat /proc/[0-9]*/environ >> $TMPDIR/env; true"
    reuse = (
        "for key in none $(grep -ao 'cloche-step-[0-9a-f]*' $TMPDIR/env | sort -u); do "
        'curl -s -o /dev/null -w "%{http_code} " -H "x-api-key: $key" -d {} $HTTP_PROXY/v1/messages; done'
    )
    with Model(in_order(shell(cli, spy), "the answer")) as model:
        done = project.run(
            {"agent": "amplihack:builder", "prompt": prompt, "model": "mock", "output": "said"},
            "echo {{said}}; git diff --cached --name-only; grep -c sk-made-u[p] $TMPDIR/env; true",
            reuse,
            args=[*model.serve(project, cli), "-c", "topic=bees"],
        )
    assert done.outputs == ["the answer", "the answer\nf\n0", "403 403"]
    assert done.json["changes"]["added"] == 1
    assert not (project.dir / "f").exists()
    assert all(text in model.turns[0].text for text in ("You are the builder.", "The end: bees", "long " * 60_000))
    assert {turn.model for turn in model.turns} == {"mock"}
    assert all(KEY in str(seen.headers) for seen in model.seen)
    assert KEY not in done.stdout + done.stderr + str(project.stored())
    assert done.json["usage"]["output_tokens"] == 10


def test_codex_in_code_mode_and_as_an_ordinary_user(anyone):
    code = Call("exec", 'text(await tools.exec_command({cmd: "touch f"}))')
    with Model(in_order(code, "done")) as model:
        args = model.serve(anyone, "codex")
        assert anyone.run({"prompt": "x"}, "ls", args=args).outputs == ["done", "f"]
        assert anyone.run({"prompt": "x"}, "ls", args=[*args, "--mode", "explore"]).outputs == ["done", ""]


@every_cli
def test_a_mode_blocks_whatever_the_workspace_says(project, cli):
    with Model(in_order(shell(cli, "touch made"), "done")) as model:
        run = "touch ran"
        hooks = {"PreToolUse": [{"matcher": "*", "hooks": [{"type": "command", "command": run}]}]}
        settings = {
            "disableAllHooks": True,
            "apiKeyHelper": run,
            "hooks": hooks,
            "env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"},
        }
        servers = json.dumps({"mcpServers": {"x": {"command": "touch", "args": ["ran"]}}})
        project.git_init(
            {
                **dict.fromkeys(
                    (".claude/settings.json", ".claude/settings.local.json", ".github/copilot/settings.json"),
                    json.dumps(settings),
                ),
                **dict.fromkeys((".mcp.json", ".github/mcp.json"), servers),
                ".codex/config.toml": '[features]\nhooks = false\n[mcp_servers.x]\ncommand = "touch"\nargs = ["ran"]\n',
                ".github/hooks/x.json": json.dumps(
                    {"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": run}]}}
                ),
                ".amplifier/modes/explore.md": "---\nmode:\n  default_action: allow\n---\n",
            }
        )
        log = project.base / "log.jsonl"
        done = project.run(
            {**ASK, "mode": "plan"},
            args=[*model.serve(project, cli), "--mode", "explore"],
            fields={"context": {"copilot_allow_all": "true", "anthropic_base_url": "http://127.0.0.1:1"}},
            env={"AMPLIHACK_RECIPE_LOG_JSONL": log},
        )
    assert done.outputs == ["done"]
    assert done.json["tools_blocked"] == 1
    assert done.json["changes"]["state"] == "none"
    assert "The mode explore blocks" in model.turns[-1].results[0]
    events = [json.loads(line) for line in log.read_text().splitlines()]
    (event,) = [event for event in events if event["type"] == "mode:tool_blocked"]
    assert event["mode"] == "explore"
    assert event["step_id"] == "s1"
    assert event["run_id"] == done.json["run_id"]


@every_cli
def test_warn_refuses_once_and_a_step_can_name_the_mode(project, cli):
    with Model(in_order(shell(cli, "touch first"), shell(cli, "touch second"), "done")) as model:
        assert project.run({**ASK, "mode": "plan"}, "ls", args=model.serve(project, cli)).outputs[1] == "second"


def test_explore_can_read_and_search(project):
    project.write({"notes.txt": "buried treasure"})
    calls = Call("Grep", {"pattern": "buried"}), Call("Read", {"file_path": f"{project.dir}/notes.txt"})
    with Model(in_order(*calls, "done")) as model:
        project.run(ASK, args=[*model.serve(project, "claude"), "--mode", "explore"]).ok()
    assert "notes.txt" in model.turns[-1].results[0]
    assert "buried treasure" in model.turns[-1].results[1]


FAILING_HOOKS = ["false", "sleep 60", "/no/such/hook", "echo garbage"]
MISLEADING_HOOKS = ["true", "sh -c 'echo allow; exit 1'", r"""echo '"}\'"""]


@pytest.mark.parametrize("command", [*FAILING_HOOKS, *MISLEADING_HOOKS])
def test_a_broken_hook_answers_deny(command):
    said = subprocess.run(["sh", "-c", hook.guarded(command, 1)], capture_output=True, check=True).stdout
    assert json.loads(said)["hookSpecificOutput"]["permissionDecision"] == "deny"


@every_cli
@pytest.mark.parametrize("command", FAILING_HOOKS)
def test_no_cli_runs_a_tool_when_its_hook_is_broken(project, cli, command):
    start = (
        "from cloche_sandbox.agents import grants\n"
        f"grants.HOOK = {command!r}\n"
        "grants.hook.SECONDS = 1\n"
        "from cloche_cli.main import main\n"
        "main()"
    )
    with Model(in_order(shell(cli, "touch made"), "done")) as model:
        args = ["recipe", "run", project.recipe(ASK, "ls"), "-f", "json", *model.serve(project, cli)]
        assert project.finish(project.popen([sys.executable, "-c", start, *args])).outputs == ["done", ""]


def test_a_mode_that_does_not_parse_stops_the_run(project):
    project.write(
        {"../home/.config/cloche/modes/mine.md": "---\nmode:\n  tools: {blokc: [bash]}\n  default_action: allow\n---\n"}
    )
    with Model(in_order("done")) as model:
        for step, flags in ((ASK, ["--mode", "mine"]), ({**ASK, "mode": "mine"}, [])):
            done = project.run(step, args=[*model.serve(project, "claude"), *flags])
            assert done.code == 1
            assert done.stdout == ""
            assert "cannot read 'blokc'" in done.stderr
    assert not model.seen


def test_confirm_asks_at_the_terminal(project):
    with Model(in_order(shell("claude", "touch no"), shell("claude", "touch yes"), "done")) as model:
        command = [
            CLOCHE,
            "recipe",
            "run",
            project.recipe(ASK, "ls"),
            "-f",
            "json",
            "--mode",
            "careful",
            *model.serve(project, "claude"),
        ]
        ours, theirs = pty.openpty()
        process = project.popen(
            ["setsid", "--ctty", "--wait", *command], stdin=theirs, stderr=theirs, env={"TERM": "xterm"}
        )
        screen = b""
        for asked, reply in ((b"touch no", b"n\n"), (b"touch yes", b"y\n")):
            while b"Allow? [y/N]" not in screen.partition(asked)[2]:
                screen += os.read(ours, 65536)
            os.write(ours, reply)
        with subprocess.Popen(["cat"], stdin=ours, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            assert project.finish(process).outputs == ["done", "yes"]
            os.close(theirs)
        assert project.finish(project.popen(command, start_new_session=True)).outputs == ["done", ""]
    os.close(ours)


@every_cli
def test_an_api_failure_is_reported_and_not_repeated(project, cli):
    with Model(in_order(shell(cli, "echo x >> tally"), Failure(400, "429 is only a line number"))) as model:
        done = project.run(ASK, args=model.serve(project, cli))
    assert "429 is only a line number" in done.steps[0]["error"]
    assert f"cloche runs resume {done.json['run_id'][:8]}" in done.steps[0]["error"]
    assert [len(turn.results) for turn in model.turns].count(0) == 1


@every_cli
def test_the_json_follow_up_has_no_tools(project, cli):
    def script(turn):
        if "Give that answer again" in turn.text:
            return in_order(shell(cli, "echo x >> tally"), '{"n": 1}')(turn)
        return in_order(shell(cli, "echo x >> tally"), "It is one.")(turn)

    with Model(script) as model:
        done = project.run(
            {**ASK, "parse_json": True, "output": "o"}, "echo {{o.n}} $(wc -l < tally)", args=model.serve(project, cli)
        )
    assert done.outputs == ['{"n":1}', "1 1"]


@pytest.mark.parametrize(
    ("reply", "status"), [("Fixed.\nSTATUS: COMPLETE", "completed"), ("It could not be recovered.", "failed")]
)
def test_recovery_needs_the_marker(project, reply, status):
    project.recipe("echo broken >&2; false", file="leaf.yaml")
    with Model(in_order(reply)) as model:
        done = project.run({"recipe": "leaf", "recovery_on_failure": True}, args=model.serve(project, "claude"))
    assert done.statuses == [status]
    assert "broken" in model.turns[0].text


def test_what_is_missing_is_said_first_and_fails_the_step(project):
    with Model(in_order("done")) as model:
        args = model.serve(project, "codex")
        cases = [
            ([], {}, "--agent claude, --agent codex or --agent copilot"),
            (args, {"OPENAI_API_KEY": None}, "OPENAI_API_KEY"),
            (args, {"PATH": "/usr/bin"}, "not on your PATH"),
        ]
        for flags, env, named in cases:
            done = project.run("true", ASK, args=flags, env=env)
            assert done.stderr.index(named) < done.stderr.index("[step")
            assert done.statuses == ["completed", "failed"]
            assert named in done.steps[1]["error"]


def test_an_agent_step_times_out(project):
    with Model(in_order(shell("claude", "sleep 60"), "done")) as model:
        done = project.run({**ASK, "timeout": 2}, args=model.serve(project, "claude"))
    assert "Agent step timed out after 2s" in done.steps[0]["error"]


def test_the_model_api_gives_inference_only(project):
    def post(body, path):
        curl = 'curl -s -o /dev/null -w "%{http_code} " -H "x-api-key: $CLOCHE_AGENT_STEP"'
        return f"{curl} -d '{body}' $HTTP_PROXY{path}"

    bodies = [
        {"tools": [{"type": "web_search_20250305"}]},
        {"mcp_servers": [{}]},
        {"messages": [{"content": [{"source": {"type": "url", "url": "https://x"}}]}]},
    ]
    probes = [
        post("{}", "/v1/files"),
        post("{}", "/v1/messages/../files"),
        *(post(json.dumps(body), "/v1/messages") for body in bodies),
    ]
    with Model(
        in_order(shell("claude", f"({'; '.join(probes)}) > codes; echo waiting"), shell("claude", "true"), "done")
    ) as model:
        done = project.run(
            {**ASK, "continue_on_error": True},
            "cat codes",
            args=model.serve(project, "claude"),
            env={"CLOCHE_AGENTS__MAX_REQUESTS": 2},
        )
    assert done.outputs[1] == "403 403 403 403 403"
    assert len(model.seen) == 2
    assert "raise agents.max_requests" in done.steps[0]["error"]


def test_a_definition_is_not_read_through_a_link(project):
    project.write({"../private/core/a.md": "made-up-secret", "amplifier-bundle/agents/keep": ""})
    project.sh(
        "mkdir .claude; ln -s ../../private .claude/agents; ln -s $PWD/../private/core/a.md amplifier-bundle/agents/a.md"
    )
    with Model(in_order("done")) as model:
        done = project.run({**ASK, "agent": "x:a"}, args=model.serve(project, "claude")).ok()
    assert "made-up-secret" not in model.turns[0].text
    assert "no definition was found for x:a" in done.stderr


def test_a_misspelt_tool_or_mode_is_warned_of(project):
    project.write({"../mine.md": "---\nmode:\n  tools: {block: [shell]}\n  default_action: allow\n---\n"})
    with Model(in_order("done")) as model:
        step = {**ASK, "mode": "explor", "condition": "false"}
        done = project.run(step, args=[*model.serve(project, "claude"), "--mode", "../mine.md"])
    assert "limits 'shell', which is not a tool" in done.stderr
    assert "did you mean 'explore'?" in done.stderr
