"""A small event loop for coroutines.

asyncio would add 33 ms to every run and waits for children in threads, which cannot start at the pids limit.
"""

from __future__ import annotations

import _socket
import os
import select
import time
from collections import deque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Generator, Iterable
    from typing import Any

    Callback = Callable[[], object]

_poll = select.poll()
_watchers: dict[int, dict[int, Callback]] = {}
_timers: dict[Callback, float] = {}
_ready: deque[Callback] = deque()
before_waiting: list[Callback] = []

READ, WRITE = select.POLLIN, select.POLLOUT
_stalled = [0.0]


def now() -> float:
    """Seconds, less those in which the host was not listening."""
    return time.monotonic() - _stalled[0]


def leave_out(seconds: float) -> None:
    _stalled[0] += seconds


class Future:
    def __init__(self) -> None:
        self.done = False
        self.value: Any = None
        self.waiters: list[Callback] = []

    def set(self, value: Any = None) -> None:
        if not self.done:
            self.done, self.value = True, value
            _ready.extend(self.waiters)
            self.waiters.clear()

    def __await__(self) -> Generator[Future, None, Any]:
        if not self.done:
            yield self
        return self.value


def start(coroutine: Coroutine[Any, Any, Any]) -> Future:
    """Run a coroutine beside the others. An exception in it is a bug, and ends the runner."""
    result = Future()

    def resume() -> None:
        try:
            coroutine.send(None).waiters.append(resume)
        except StopIteration as stop:
            result.set(stop.value)

    _ready.append(resume)
    return result


async def first(*futures: Future, until: float | None = None) -> None:
    """Wait for any of the futures, or for the time `until`."""
    if any(future.done for future in futures):
        return
    woken = Future()
    for future in futures:
        future.waiters.append(woken.set)
    if until is not None:
        _timers[woken.set] = until
    await woken
    _timers.pop(woken.set, None)
    for future in futures:
        if not future.done:
            future.waiters.remove(woken.set)


async def sleep(seconds: float) -> None:
    await first(until=now() + seconds)


async def gather(coroutines: Iterable[Coroutine[Any, Any, Any]], limit: int) -> list[Any]:
    """The results in order, with at most `limit` running at once."""
    pending = enumerate(coroutines)
    results: dict[int, Any] = {}

    async def work() -> None:
        for index, coroutine in pending:
            results[index] = await coroutine

    for worker in [start(work()) for _ in range(limit)]:
        await worker
    return [results[index] for index in range(len(results))]


def watch(fd: int, event: int, callback: Callback | None) -> None:
    """Call back whenever `fd` is ready for `event`; None stops that."""
    callbacks = _watchers.setdefault(fd, {})
    known = bool(callbacks)
    if callback:
        callbacks[event] = callback
    else:
        callbacks.pop(event, None)
    if callbacks:
        _poll.register(fd, sum(callbacks))
    elif known:
        _poll.unregister(fd)


def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
    result = start(coroutine)
    while True:
        while _ready:
            _ready.popleft()()
        if result.done:
            return result.value
        for task in before_waiting:
            task()
        wait = min(max(min(_timers.values(), default=float("inf")) - now(), 0), 60)
        for fd, events in _poll.poll(wait * 1000):
            for event in (READ, WRITE):
                if events & (event | select.POLLHUP | select.POLLERR) and (callback := _watchers[fd].get(event)):
                    callback()
        moment = now()
        for due in [timer for timer, when in _timers.items() if when <= moment]:
            del _timers[due]
            due()


async def read(fd: int) -> bytes:
    ready = Future()
    watch(fd, READ, ready.set)
    await ready
    watch(fd, READ, None)
    return os.read(fd, 1 << 18)


async def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        ready = Future()
        watch(fd, WRITE, ready.set)
        await ready
        watch(fd, WRITE, None)
        rest = rest[os.write(fd, rest) :]


def serve(address: str, handle: Callable[[int], Coroutine[Any, Any, None]]) -> None:
    """Listen on a Unix socket. Do it before any step starts, so that none can take the name."""
    listener: Any = _socket.socket(_socket.AF_UNIX)
    listener.bind(address)
    listener.listen(128)
    watch(listener.fileno(), READ, lambda: start(handle(listener._accept()[0])))
