"""Tests what the MCP server's calls tell a model of an error, and how they end their runs."""

import asyncio
from concurrent.futures import Future

import pytest
from mcp.server.mcpserver.exceptions import ToolError

from cloche_cli.commands.mcp_calls import Calls
from cloche_cli.display import briefing
from cloche_sandbox.api import ClocheError, Stop


def told_of(error):
    def fail():
        raise error

    calls = Calls()
    with pytest.raises(ToolError) as caught:
        asyncio.run(calls.call(fail))
    calls.close("the test is over")
    return str(caught.value)


def test_a_crashs_own_message_does_not_reach_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert "made-up-secret" not in told_of(ValueError("made-up-secret"))


def test_a_long_error_is_cut():
    assert len(told_of(ClocheError("x" * 100_000))) < briefing.MAX_OUTPUT + 100


def test_closing_lets_a_run_that_is_already_stopping_keep_its_work():
    stopping = Stop()
    stopping.request()
    running = Stop()
    calls = Calls()
    calls._runs = {stopping: Future(), running: Future()}
    calls.close("the client hung up")
    assert (stopping.insisted, running.reason) == (False, "the client hung up")
