"""Carries out the MCP server's tool calls, each on a thread, since the API blocks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

from cloche_cli.display import briefing
from cloche_cli.display.briefing import Briefing
from cloche_sandbox.api import Caller, ClocheError, Stop
from cloche_sandbox.api.events import Controls, RunEvent
from cloche_sandbox.api.process import report_crash
from cloche_sandbox.api.running import Outcome

T = TypeVar("T")
MAX_CALLS = 8  # at once; the rest wait


class Calls:
    """Owns the threads, and can stop the runs that are going on in them."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(MAX_CALLS)
        self._runs: dict[Stop, Future[Outcome]] = {}

    async def call(self, work: Callable[[], T]) -> T:
        """Returns the result of work that starts no run."""
        return await _result_of(self._threads.submit(work))

    async def follow(self, start: Callable[[Controls], Outcome], request: Context) -> Briefing:
        """Starts a run and reports its progress, and stops it if the call is cancelled."""
        loop = asyncio.get_running_loop()
        stop = Stop()
        lines: asyncio.Queue[str | None] = asyncio.Queue()  # None comes when the run has ended

        def listener(event: RunEvent) -> None:
            if stop.reason:
                return
            if line := briefing.of_event(event):
                loop.call_soon_threadsafe(lines.put_nowait, line)

        running = asyncio.ensure_future(_result_of(self._submit_run(start, Controls(listener, None, stop))))
        running.add_done_callback(lambda _: lines.put_nowait(None))
        try:
            reported = 0  # there is no total to go with it, since sub-recipes make that unknown
            while line := await lines.get():
                reported += 1
                await request.report_progress(reported, message=line)
            return briefing.of_run(await running)
        finally:
            was_unfinished = running.cancel()
            if was_unfinished and not stop.reason:
                stop.request()

    def close(self, reason: str) -> None:
        """Stops every run, and returns once each has kept its work and removed its sandbox."""
        for stop, future in self._runs.items():
            if not stop.reason and not future.done():
                stop.request(reason)
        self._threads.shutdown(cancel_futures=True)

    def _submit_run(self, start: Callable[[Controls], Outcome], controls: Controls) -> Future[Outcome]:
        self._runs = {other: future for other, future in self._runs.items() if not future.done()}
        stopping = [future for other, future in self._runs.items() if other.reason]

        def work() -> Outcome:
            wait(stopping)  # this may resume one of them, which is locked until it has kept its work
            return start(controls)

        run = self._threads.submit(work)
        self._runs[controls.stop] = run
        return run


async def _result_of(future: Future[T]) -> T:
    """Awaits a thread's work, and turns its error into one that the model is shown."""
    try:
        return await asyncio.wrap_future(future)
    except (ClocheError, OSError) as error:
        raise ToolError(briefing.clip(str(error), briefing.MAX_OUTPUT)) from None
    except Exception as error:
        raise ToolError(report_crash(error, "cloche mcp", Caller.here())) from None
