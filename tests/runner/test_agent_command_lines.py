"""Tests the flags and settings that keep an agent CLI within its grant."""

import json
import tomllib
from itertools import pairwise

import pytest

from cloche_runner.shared.agent_clis import claude, codex, copilot
from cloche_runner.shared.agent_clis.call import AgentAnswer, AgentCall


def call(prompt="Work.", system="", model="", **terms):
    grant = {"url": "http://gateway.invalid", "token": "t", "key_variable": "KEY", "has_mode": True, "no_tools": False}
    return AgentCall(prompt, system, model, grant | terms)


def test_claude_takes_no_settings_or_servers_from_the_workspace():
    arguments = claude.launch(call()).arguments
    assert ("--setting-sources", "") in pairwise(arguments)
    assert "--strict-mcp-config" in arguments


def test_claude_runs_no_tool_that_the_hook_has_not_seen():
    command = claude.launch(call())
    assert ("--permission-mode", "dontAsk") in pairwise(command.arguments)
    assert "--disallowedTools=WebSearch" in command.arguments
    assert command.variables["CLAUDE_CODE_DISABLE_ATTACHMENTS"] == "1"
    assert "--tools=" in claude.launch(call(no_tools=True)).arguments


@pytest.mark.parametrize("prompt", ["/clear", " \n/clear"])
def test_a_prompt_is_never_one_of_claudes_own_commands(prompt):
    assert claude.launch(call(prompt)).stdin == f"Task:\n{prompt}"


@pytest.mark.parametrize("system", ["x" * 200_000, "a\0b"], ids=["long", "nul"])
def test_a_system_prompt_that_cannot_be_an_argument_goes_with_the_prompt(system):
    assert claude.launch(call(system=system)).stdin.startswith(system)


@pytest.mark.parametrize("adapter", [claude, codex])
def test_a_models_name_is_never_a_flag(adapter):
    assert "--other" not in adapter.launch(call(model="--other")).arguments


def test_only_the_managed_hook_counts_and_it_sees_every_tool():
    settings = json.loads(claude.managed_config("hook", 1)[1])
    [entry] = settings["hooks"]["PreToolUse"]
    assert (settings["allowManagedHooksOnly"], entry["matcher"], entry["hooks"][0]["onFailure"]) == (True, "*", "block")
    requirements = tomllib.loads(codex.managed_config("hook", 1)[1])
    assert requirements["allow_managed_hooks_only"] and requirements["features"]["hooks"]
    assert requirements["hooks"]["PreToolUse"][0]["matcher"] == ".*"


def test_codex_has_no_way_round_the_hook():
    arguments = codex.launch(call()).arguments
    wanted = {("--disable", "unified_exec_tty"), ("--disable", "plugins"), ("-c", 'web_search="disabled"')}
    assert wanted <= set(pairwise(arguments))
    assert "--ignore-user-config" in arguments


def test_copilot_under_a_mode_is_allowed_no_tool_beforehand():
    arguments = copilot.launch(call()).arguments
    assert "--allow-all-tools" not in arguments
    assert "--disable-builtin-mcps" in arguments


def test_a_sub_agents_words_are_not_copilots_answer():
    answer = AgentAnswer()
    copilot.read({"type": "assistant.message", "data": {"content": "answer"}}, answer)
    copilot.read({"type": "assistant.message", "agentId": "a", "data": {"content": "aside"}}, answer)
    assert answer.text == "answer"


@pytest.mark.parametrize("amount", [-1, True, "7", float("nan"), float("inf")])
def test_usage_that_is_no_plausible_number_is_dropped(amount):
    answer = AgentAnswer()
    answer.count(cost_usd=amount)
    assert answer.usage == {}
