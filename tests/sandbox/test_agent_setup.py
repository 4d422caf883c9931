"""Tests what an agent is granted, and how the user's own is set up and started. No real CLI runs."""

import json
import os
import signal
import socket
import subprocess
import tomllib
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from cloche_policy import modes
from cloche_policy.model import Agents, Policy
from cloche_runner.shared import hook
from cloche_runner.shared.agent_clis.adapters import ADAPTERS
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.agents import grants
from cloche_sandbox.agents.calls import AgentSteps, endpoint_of
from cloche_sandbox.agents.keys import choose_key
from cloche_sandbox.agents.rulings import MAX_SHOWN, ToolJudge
from cloche_sandbox.channel.messages import AgentBegins, ToolCall
from cloche_sandbox.channel.session import Handlers
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.local_agent import launching
from cloche_sandbox.local_agent.clis.base import Program, Setup
from cloche_sandbox.local_agent.services import HookService, McpService

NOTHING = modes.Mode("nothing", "", {}, False, "")
NO_SHELL = modes.Mode("no-shell", "", {"block": frozenset({"bash"})}, True, "")
ASKS = modes.Mode("asks", "", {"confirm": frozenset({"bash", "write_file"})}, False, "")


@pytest.mark.parametrize(
    ("confirmed", "then"),
    [(("a", "Bash"), ("a", "Bash")), (("", "Write"), ("", "Write")), (("a", "Write"), ("b", "Write"))],
    ids=["a tool that is asked once", "no id", "another id"],
)
def test_consent_does_not_carry_over_to_these_calls(confirmed, then):
    judge = ToolJudge([ASKS], set())
    assert judge.allows(judge.rule(*confirmed), *confirmed, lambda: True)
    assert judge.rule(*then).action == "confirm"


def test_only_true_is_consent():
    judge = ToolJudge([ASKS], set())
    assert not judge.allows(judge.rule("a", "Write"), "a", "Write", lambda: "no")
    assert judge.rule("a", "Write").action == "confirm"


def test_the_operator_is_told_when_there_is_more_than_they_see():
    asked = []
    call = {"tool_name": "Bash", "tool_input": "x" * (MAX_SHOWN + 98)}
    HookService(ASKS, asked.append, lambda _: None).answer(json.dumps(call).encode())
    assert asked[0].endswith("x... and 100 or more characters that are not shown")


def test_a_call_with_no_tools_name_is_refused_even_where_unlisted_tools_are_allowed():
    service = HookService(NO_SHELL, None, lambda _: None)
    assert service.answer(b'{"tool_name": null}') == service.answer(b"[" * 200_000) == "The call could not be read."


@pytest.mark.parametrize("value", ["two\nlines", "këy"])
def test_a_key_that_does_not_fit_in_a_header_is_refused(value):
    key = choose_key("codex", "https://models.example", {"OPENAI_API_KEY": value})
    assert key.value == ""
    assert "not one line of ASCII" in key.refusal


def test_a_key_is_not_sent_to_an_address_with_a_misspelt_scheme(tmp_path):
    environ = {"HOME": str(tmp_path), "OPENAI_API_KEY": "made-up", "OPENAI_BASE_URL": "htps://models.example"}
    granted = grants.grant([], Policy(agents=Agents(cli="codex")), Caller(environ, tmp_path))
    assert "must begin with https://" in granted.refusal


def test_the_cli_outwaits_a_hook_that_waits_for_consent_under_a_steps_own_mode(tmp_path):
    (folder,) = grants.managed_files(grants.AgentGrant("claude", step_modes={"asks": ASKS}), tmp_path).values()
    settings = json.loads(Path(folder, "managed-settings.json").read_text())
    assert settings["hooks"]["PreToolUse"][0]["hooks"][0]["timeout"] > hook.SECONDS_TO_CONFIRM


@pytest.fixture
def prepare(tmp_path):
    """Gives a function that sets a CLI up in `tmp_path / "private"`, with `tmp_path` as the user's home."""

    def prepare(cli, mode=NOTHING, script="true", **variables):
        (tmp_path / "private").mkdir()
        environ = {"HOME": str(tmp_path), **variables}
        server = Program("/bin/true", [])
        setup = Setup(mode, tmp_path / "work", tmp_path / "private", environ, None, False, script, 5, server)
        return launching.LAUNCHES[cli](setup)

    return prepare


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_claude_keeps_the_users_login_and_nothing_that_stops_the_hook(prepare, tmp_path):
    variables = {"CLAUDE_CODE_SIMPLE": "1", "CLAUDE_CODE_DISABLE_ATTACHMENTS": "0", "MINE": "1"}
    users = {"model": "mine", "modelExtra": 1, "disableAllHooks": True, "env": variables}
    write(tmp_path / ".claude/settings.json", json.dumps(users))
    launch = prepare("claude", CLAUDE_CODE_SAFE_MODE="1", CLAUDE_CONFIG_DIR="relative")
    assert set(json.loads((tmp_path / "private/settings.json").read_text())) == {"model", "hooks"}
    assert launch.environ.keys().isdisjoint({"CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"})
    assert launch.environ["MINE"] == launch.environ["CLAUDE_CODE_DISABLE_ATTACHMENTS"] == "1"


@pytest.mark.parametrize(
    ("cli", "mode", "expected"),
    [
        ("claude", NOTHING, " --permission-mode dontAsk "),
        ("claude", NO_SHELL, " --disallowedTools=Bash"),
        ("copilot", NOTHING, " --available-tools=none"),
        ("copilot", NOTHING, " --disable-builtin-mcps "),
        ("copilot", NO_SHELL, " --excluded-tools=bash,"),
        ("codex", NOTHING, " --disable unified_exec_tty "),
    ],
)
def test_a_cli_has_a_second_barrier_beside_the_hook(prepare, cli, mode, expected):
    assert expected in " ".join(prepare(cli, mode).arguments)


def test_codex_has_no_feature_and_trusts_no_folder_beyond_the_mode(prepare, tmp_path):
    write(tmp_path / ".codex/config.toml", 'model = "mine"\nnotify = ["program"]')
    prepare("codex")
    config = tomllib.loads((tmp_path / "private/codex/config.toml").read_text())
    assert config["model"] == "mine"
    assert "notify" not in config
    assert config["sandbox_mode"] == "read-only"
    assert config["agents"] == {"enabled": False}
    assert {"shell_tool", "shell_snapshot", "browser_use"} <= {
        name for name, on in config["features"].items() if not on
    }
    assert config["projects"][str(tmp_path)] == {"trust_level": "untrusted"}


def test_a_token_that_codex_refreshes_reaches_the_users_own_file(prepare, tmp_path):
    write(tmp_path / ".codex/auth.json", "old")
    Path(prepare("codex").environ["CODEX_HOME"], "auth.json").write_text("new")
    assert (tmp_path / ".codex/auth.json").read_text() == "new"


@pytest.mark.parametrize(("script", "code"), [("""echo '"allow"'""", 0), ("echo not allowed", 2), ("false", 2)])
def test_codexs_hook_refuses_by_its_exit_code(prepare, tmp_path, script, code):
    prepare("codex", script=script)
    assert subprocess.run(["/bin/sh", tmp_path / "private/hook.sh"], capture_output=True).returncode == code


def test_copilot_finds_no_settings_but_the_users_login(prepare, tmp_path):
    write(tmp_path / ".copilot/config.json", '// a comment\n{"loggedInUsers": [], "disableAllHooks": true}')
    write(tmp_path / ".copilot/settings.json", '{"model": "mine", "disableAllHooks": true}')
    launch = prepare("copilot", COPILOT_ALLOW_ALL="true")
    home = Path(launch.environ["COPILOT_HOME"])
    assert set(json.loads((home / "config.json").read_text())) == {"loggedInUsers", "trustedFolders"}
    assert json.loads((home / "settings.json").read_text()) == {"model": "mine"}
    assert launch.environ["GIT_CEILING_DIRECTORIES"] == str(launch.directory.parent)
    assert "COPILOT_ALLOW_ALL" not in launch.environ


@pytest.mark.parametrize(
    "managed",
    [
        '{"allowManagedHooksOnly": true}',
        '{"disableAllHooks": true}',
        "allow_managed_hooks_only = true",
        "hooks = false",
    ],
)
def test_no_agent_starts_where_an_administrator_has_switched_hooks_off(tmp_path, monkeypatch, managed):
    write(tmp_path / "managed", managed)
    monkeypatch.setattr(ADAPTERS["claude"], "managed_config", lambda *_: (str(tmp_path / "managed"), ""))
    with pytest.raises(ClocheError, match="no mode can be enforced"):
        run_script_as_agent(tmp_path, "true")


def test_the_recipe_server_gets_no_variable_that_would_override_a_flag(tmp_path):
    environ = {"CLOCHE_WORKSPACE__CHANGES": "apply", "AMPLIHACK_RECIPE_RUNNER_TIMEOUT_SECS": "0", "KEPT": "1"}
    script = 'echo "$CLOCHE_WORKSPACE__CHANGES,$AMPLIHACK_RECIPE_RUNNER_TIMEOUT_SECS,$KEPT"'
    service = McpService(["/bin/sh", "-c", script], Policy(), tmp_path, Caller(environ, tmp_path))
    ours, theirs = socket.socketpair()
    with ours, theirs, closing(service):
        service.serve(theirs)
        assert ours.recv(100) == b",,1\n"


@pytest.mark.parametrize(
    ("url", "is_secure", "port"), [("HTTPS://models.example", True, 443), ("http://models.example", False, 80)]
)
def test_the_key_goes_in_tls_unless_the_address_says_otherwise(url, is_secure, port):
    endpoint = endpoint_of(grants.AgentGrant("codex", url=url))
    assert (endpoint.is_secure, endpoint.target.port) == (is_secure, port)


def test_a_steps_own_mode_cannot_lift_the_operators():
    anything = modes.Mode("anything", "", {}, True, "")
    granted = grants.AgentGrant("claude", mode=NO_SHELL, step_modes={"anything": anything})
    wire = Mock()
    handlers = Handlers()
    AgentSteps(granted, Mock(**{"issue_token.return_value": "t"}), Mock(), wire, None).add_handlers(handlers)
    begins = AgentBegins(id=1, key="0", mode="anything", no_tools=False)
    for message in (begins, ToolCall(id=2, token="t", tool="Bash", call="", input="")):
        handlers.of(message)(message)
    wire.answer.assert_called_with(2, {"reason": "The mode no-shell blocks the tool Bash."})


def run_script_as_agent(folder, script):
    write(folder / "bin/claude", f"#!/bin/sh\n{script}\n")
    (folder / "bin/claude").chmod(0o755)
    (folder / "work").mkdir()
    caller = Caller({"HOME": str(folder), "PATH": str(folder / "bin")}, folder / "work")
    return launching.run_agent(NOTHING, Policy(agents=Agents(cli="claude")), caller, "go", ["/bin/true"], None, print)


def test_the_link_is_run_in_isolation(tmp_path):
    ended = run_script_as_agent(tmp_path, 'echo "$@" >&2; exit 1')
    assert '"args": ["-IS", "/' in ended.error


def test_signals_are_handled_as_before_once_the_agent_has_ended(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    assert run_script_as_agent(tmp_path, "kill -KILL $$").status == 137
    assert signal.getsignal(signal.SIGTERM) == before


def test_the_recipe_server_has_its_own_session_and_has_cleared_up_when_it_is_closed(tmp_path):
    script = "trap 'sleep 0.1; echo > cleared; exit' TERM; echo $$; while sleep 0.05; do :; done"
    service = McpService(["/bin/sh", "-c", script], Policy(), tmp_path, Caller({}, tmp_path))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        with closing(service):
            service.serve(theirs)
            pid = int(ours.recv(100))
            assert os.getsid(pid) == pid
        assert (tmp_path / "cleared").exists()
