"""`cloche mcp`."""

import asyncio
import itertools
import json
import os
import signal
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

import click
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Tool, ToolAnnotations

from cloche_cli.commands.mcp_input import filter_stdin
from cloche_cli.commands.policy_flags import policy_options
from cloche_cli.display import briefing
from cloche_cli.display.briefing import Briefing
from cloche_sandbox.api import Caller, ClocheError, Policy, Stop
from cloche_sandbox.api.confined import MCP_SERVER, ConfinedRecipes
from cloche_sandbox.api.events import Controls, RunEvent
from cloche_sandbox.api.process import report_crash
from cloche_sandbox.api.running import Outcome

T = TypeVar("T")
MAX_CALLS = 8  # at once; the rest wait


class Calls:
    """Tool calls, each on a thread, since the API blocks."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(MAX_CALLS)
        self._runs: dict[Stop, Future[Outcome]] = {}

    async def call(self, work: Callable[[], T]) -> T:
        return await self._outcome(self._threads.submit(work))

    async def _outcome(self, future: Future[T]) -> T:
        try:
            return await asyncio.wrap_future(future)
        except (ClocheError, OSError) as error:
            raise ToolError(briefing.clip(str(error), briefing.MAX_OUTPUT)) from None
        except Exception as error:
            raise ToolError(report_crash(error, "cloche mcp", Caller.here())) from None

    async def follow(self, start: Callable[[Controls], Outcome], request: Context) -> Briefing:
        """Reports a run's progress, and stops it if the call is cancelled."""
        loop, stop = asyncio.get_running_loop(), Stop()
        lines: asyncio.Queue[str | None] = asyncio.Queue()

        def listener(event: RunEvent) -> None:
            if not stop.reason and (line := briefing.of_event(event)):
                loop.call_soon_threadsafe(lines.put_nowait, line)

        def work() -> Outcome:
            wait(cancelled)  # this may resume one of them, which is locked until it has kept its work
            return start(Controls(listener, None, stop))

        self._runs = {other: future for other, future in self._runs.items() if not future.done()}
        cancelled = [future for other, future in self._runs.items() if other.reason]
        self._runs[stop] = self._threads.submit(work)
        running = asyncio.ensure_future(self._outcome(self._runs[stop]))
        running.add_done_callback(lambda _: lines.put_nowait(None))
        try:
            count = itertools.count(1)  # of events: sub-recipes make the total unknown
            while line := await lines.get():
                await request.report_progress(next(count), message=line)
            return briefing.of_run(await running)
        finally:
            if running.cancel() and not stop.reason:
                stop.request()

    def close(self, reason: str) -> None:
        """Returns once every run has kept its work and removed its container."""
        for stop, future in self._runs.items():
            if not (stop.reason or future.done()):
                stop.request(reason)
        self._threads.shutdown(cancel_futures=True)


class StrictServer(MCPServer):
    """The SDK drops an argument that it does not know, so a misspelt `dry_run` would run the recipe."""

    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        for tool in tools:
            tool.input_schema["additionalProperties"] = False
        return tools

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        known = {tool.name: tool.input_schema["properties"] for tool in await self.list_tools()}.get(name, arguments)
        if unknown := sorted(set(arguments) - set(known)):
            wrong = briefing.clip(unknown[0], briefing.MAX_NAME)
            raise ToolError(f"{name} has no argument '{wrong}'. It takes: {', '.join(known) or 'none'}.")
        return await super().call_tool(name, arguments, context)


def _server(recipes: ConfinedRecipes, calls: Calls) -> MCPServer:
    """The docstrings are what the model reads."""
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
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in (context or {}).items()}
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
    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def close(reason: str) -> None:
        for number in endings:  # a client hangs up and then signals, which must not cut the clearing up short
            signal.signal(number, lambda *_: None)
        calls.close(reason)

    def on_signal(number: int) -> None:
        close(f"the server was stopped by {signal.Signals(number).name}")
        os._exit(128 + number)  # the SDK's read of stdin cannot be interrupted

    async def serve() -> None:
        for number in endings:
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        try:
            await server.run_stdio_async()
        except* BrokenPipeError:
            pass  # one more way for a client to hang up
        finally:
            close("the client hung up")

    filter_stdin()
    asyncio.run(serve())
