"""Defines `cloche mcp`, which offers the recipes of a directory to an agent as four tools."""

import asyncio
import json
import os
import signal
from functools import partial
from importlib.metadata import version
from typing import Any

import click
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Tool, ToolAnnotations

from cloche_cli.commands.mcp_calls import Calls
from cloche_cli.commands.mcp_input import filter_stdin
from cloche_cli.commands.policy_flags import policy_options
from cloche_cli.display import briefing
from cloche_cli.display.briefing import Briefing
from cloche_sandbox.api import Caller, Policy
from cloche_sandbox.api.confined import MCP_SERVER, ConfinedRecipes

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StrictServer(MCPServer):
    """Refuses an argument that a tool does not have. The SDK drops it, so a misspelt `dry_run` would run the recipe."""

    async def list_tools(self) -> list[Tool]:
        """Returns the tools, with schemas that allow no other argument."""
        tools = await super().list_tools()
        for tool in tools:
            tool.input_schema["additionalProperties"] = False
        return tools

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        """Calls a tool, once the names of its arguments are checked. The SDK refuses a tool that is not there."""
        for tool in await self.list_tools():
            if tool.name == name:
                _check_arguments(tool, set(arguments))
        return await super().call_tool(name, arguments, context)


def _check_arguments(tool: Tool, given: set[str]) -> None:
    known = list(tool.input_schema["properties"])
    if unknown := given.difference(known):
        shown = briefing.clip(min(unknown), briefing.MAX_NAME)
        raise ToolError(f"{tool.name} has no argument '{shown}'. It takes: {', '.join(known) or 'none'}.")


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _server(recipes: ConfinedRecipes, calls: Calls) -> MCPServer:
    """Returns a server with the four tools. Their docstrings are what the model reads."""
    server = StrictServer(MCP_SERVER, version=version("cloche"), log_level="ERROR")
    read_only = ToolAnnotations(read_only_hint=True)

    @server.tool()
    async def recipe_execute(
        request: Context, recipe_path: str, context: dict[str, Any] | None = None, dry_run: bool = False
    ) -> Briefing:
        """Run a recipe in a disposable container, and return each step's status and output.

        recipe_path is a name from recipe_list, or a YAML file in the project. context sets the recipe's variables.
        dry_run shows the steps and runs none. Only the operator can grant access or apply a run's changes.
        """
        texts = {key: _as_text(value) for key, value in (context or {}).items()}
        return await calls.follow(partial(recipes.run, recipe_path, texts, dry_run=dry_run), request)

    @server.tool()
    async def recipe_resume(request: Context, session_id: str) -> Briefing:
        """Go on with a run from its first step that did not finish. session_id is a run_id, or its start."""
        return await calls.follow(partial(recipes.resume, session_id), request)

    @server.tool(annotations=read_only)
    async def recipe_list() -> Briefing:
        """List the recipes that can be run by name."""
        return briefing.of_recipes(await calls.call(recipes.list_recipes))

    @server.tool(annotations=read_only)
    async def recipe_validate(recipe_path: str) -> Briefing:
        """Check a recipe without running it. recipe_path is a name, or a YAML file in the project."""
        return briefing.of_verdict(await calls.call(partial(recipes.validate, recipe_path)))

    return server


@click.command()
@policy_options
def mcp(policy: Policy) -> None:
    """Serve this directory's recipes to an agent, over MCP on stdio. Every run has the policy given here."""
    calls = Calls()
    server = _server(ConfinedRecipes(policy, Caller.here()), calls)
    filter_stdin()
    asyncio.run(_serve(server, calls))


async def _serve(server: MCPServer, calls: Calls) -> None:
    """Serves until the client hangs up or a signal comes, and then clears up the runs."""
    for number in _ENDING_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, _exit_on_signal, number, calls)
    try:
        await server.run_stdio_async()
    except* BrokenPipeError:
        pass  # one more way for a client to hang up
    finally:
        _clear_up(calls, "the client hung up")


def _exit_on_signal(number: signal.Signals, calls: Calls) -> None:
    _clear_up(calls, f"the server was stopped by {number.name}")
    os._exit(128 + number)  # the SDK's read of stdin cannot be interrupted


def _clear_up(calls: Calls, reason: str) -> None:
    for number in _ENDING_SIGNALS:  # a client hangs up and then signals, which must not cut this short
        signal.signal(number, lambda *_: None)
    calls.close(reason)
