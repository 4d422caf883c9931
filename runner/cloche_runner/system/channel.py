"""The runner's end of the channel, on its standard input and output."""

from __future__ import annotations

import os

from cloche_runner.shared.frames import CHUNK, FrameReader, pack
from cloche_runner.system import event_loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from cloche_runner.shared.frames import Message

STALL_SECONDS = 0.5  # a host that is merely busy reads sooner

handlers: dict[str, Callable[[Message, bytes], object]] = {}
_questions: dict[int, event_loop.Future] = {}
_unsent = bytearray()
_reader = FrameReader(max_header=1 << 31, max_body=1 << 31)  # the host is trusted


def listen() -> None:
    handlers["answer"] = lambda message, _body: _questions.pop(message["id"]).set(message)
    event_loop.before_waiting.append(_flush)
    event_loop.watch(0, event_loop.READ, _receive)


def _receive() -> None:
    if not (data := os.read(0, CHUNK)):
        os._exit(1)  # the CLI is gone, and the container goes with PID 1
    for message, body in _reader.feed(data):
        handlers[message["kind"]](message, body)


def expect(kind: str) -> event_loop.Future:
    """The next message of this kind."""
    arrived = event_loop.Future()
    handlers[kind] = lambda message, _body: arrived.set(message)
    return arrived


def write(data: bytes) -> None:
    """Sent once there is nothing else to do, since each write wakes three other processes."""
    _unsent.extend(data)
    if len(_unsent) >= CHUNK:
        _flush()


def _flush() -> None:
    """While the host is suspended this blocks, and so do steps that print. That time is not theirs."""
    while _unsent:
        began = event_loop.now()
        del _unsent[: os.write(1, _unsent)]
        if (waited := event_loop.now() - began) > STALL_SECONDS:
            event_loop.leave_out(waited)


def send(kind: str, body: bytes = b"", /, **fields: Any) -> None:
    write(pack({"kind": kind, **fields}, body))


def note(text: str, *, detail: bool = False) -> None:
    send("note", text=text[:2000], detail=detail)


async def ask(kind: str, body: bytes = b"", /, **fields: Any) -> Message:
    answer = event_loop.Future()
    _questions[id(answer)] = answer
    send(kind, body, id=id(answer), **fields)
    message: Message = await answer
    return message
