"""Runs coroutines side by side on one thread, and wakes them for descriptors and timers.

asyncio would add 33 ms to every run and waits for children in threads, which cannot start at the pids limit.
"""

from __future__ import annotations

import _socket  # the socket module takes 3 ms more to import
import os
import select
import time
from collections import deque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Generator, Iterable
    from typing import Any, TypeVar

    T = TypeVar("T")
    Callback = Callable[[], object]

READ = select.POLLIN
WRITE = select.POLLOUT
_BROKEN = select.POLLHUP | select.POLLERR  # wakes readers and writers alike
_LONGEST_WAIT_SECONDS = 60
_READ_BYTES = 1 << 18

_poll = select.poll()
_watchers: dict[int, dict[int, Callback]] = {}  # by descriptor, and then by READ or WRITE
_timers: dict[Callback, float] = {}  # when each is due
_ready: deque[Callback] = deque()
before_waiting: list[Callback] = []  # called whenever there is nothing else to do


class _Clock:
    def __init__(self) -> None:
        self.seconds_left_out = 0.0


_clock = _Clock()


def now() -> float:
    """Returns the time in seconds, less those in which the host was not listening."""
    return time.monotonic() - _clock.seconds_left_out


def leave_out(seconds: float) -> None:
    """Sets the clock back, so that these seconds count against no deadline."""
    _clock.seconds_left_out += seconds


class Future:
    """Holds a value that comes later. To await it is the only way in which a coroutine gives way to others."""

    def __init__(self) -> None:
        self.done = False
        self.value: Any = None  # `Generic` would need `typing`, so whoever takes the value names its type
        self.waiters: list[Callback] = []

    def set(self, value: object = None) -> None:
        """Gives it its value, and wakes those that wait. Only the first call counts."""
        if not self.done:
            self.done = True
            self.value = value
            _ready.extend(self.waiters)
            self.waiters.clear()

    def __await__(self) -> Generator[Future, None, Any]:
        if not self.done:
            yield self
        return self.value


def run(coroutine: Coroutine[Future, None, None]) -> None:
    """Runs a coroutine, and all that it starts, until it returns."""
    result = start(coroutine)
    while True:
        while _ready:
            callback = _ready.popleft()
            callback()
        if result.done:
            return
        for callback in before_waiting:
            callback()
        _wait_for_descriptors()
        _fire_timers()


def _wait_for_descriptors() -> None:
    """Waits no longer than until the next timer is due."""
    next_due = min(_timers.values(), default=float("inf"))
    seconds = min(max(next_due - now(), 0), _LONGEST_WAIT_SECONDS)
    for fd, happened in _poll.poll(seconds * 1000):
        for event in (READ, WRITE):
            callback = _watchers[fd].get(event)
            if callback and happened & (event | _BROKEN):
                callback()


def _fire_timers() -> None:
    moment = now()
    due = [callback for callback, when in _timers.items() if when <= moment]
    for callback in due:
        del _timers[callback]
        callback()


def start(coroutine: Coroutine[Future, None, object]) -> Future:
    """Runs a coroutine beside the others. An exception in it is a bug, and ends the runner."""
    result = Future()

    def resume() -> None:
        try:
            awaited = coroutine.send(None)
        except StopIteration as stop:
            result.set(stop.value)
        else:
            awaited.waiters.append(resume)

    _ready.append(resume)
    return result


async def first(*futures: Future, until: float | None = None) -> None:
    """Waits for any of the futures, or for the time `until`."""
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
    """Lets others run for so long."""
    await first(until=now() + seconds)


async def gather(coroutines: Iterable[Coroutine[Future, None, T]], limit: int) -> list[T]:
    """Returns their results in order. At most `limit` run at once."""
    pending = enumerate(coroutines)
    results: dict[int, T] = {}

    async def work() -> None:
        for index, coroutine in pending:
            results[index] = await coroutine

    workers = [start(work()) for _ in range(limit)]
    for worker in workers:
        await worker
    return [results[index] for index in range(len(results))]


def watch(fd: int, event: int, callback: Callback | None) -> None:
    """Calls back whenever `fd` is ready for `event`; None stops that."""
    callbacks = _watchers.setdefault(fd, {})
    was_watched = bool(callbacks)
    if callback:
        callbacks[event] = callback
    else:
        callbacks.pop(event, None)
    if callbacks:
        _poll.register(fd, sum(callbacks.keys()))  # each event is a bit of the mask
    elif was_watched:
        _poll.unregister(fd)


async def _until_ready(fd: int, event: int) -> None:
    ready = Future()
    watch(fd, event, ready.set)
    await ready
    watch(fd, event, None)


async def read(fd: int) -> bytes:
    """Returns the next bytes of a descriptor, or none at its end."""
    await _until_ready(fd, READ)
    return os.read(fd, _READ_BYTES)


async def write(fd: int, data: bytes) -> None:
    """Writes all of `data` to a descriptor that does not block."""
    rest = memoryview(data)
    while rest:
        await _until_ready(fd, WRITE)
        written = os.write(fd, rest)
        rest = rest[written:]


def accept(listener: _socket.socket) -> int:
    """Returns the descriptor of a new connection. The public `accept` is only in the slower `socket` module."""
    fd, _address = listener._accept()  # type: ignore[attr-defined]
    return int(fd)


def serve(address: str, handle: Callable[[int], Coroutine[Future, None, None]]) -> None:
    """Starts `handle` for each connection to a Unix socket. Call it before any step can take the name."""
    listener = _socket.socket(_socket.AF_UNIX)
    listener.bind(address)
    listener.listen(128)
    watch(listener.fileno(), READ, lambda: start(handle(accept(listener))))
