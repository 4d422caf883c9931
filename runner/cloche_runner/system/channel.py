"""Holds the runner's end of the channel, which is its standard input and output.

The host is trusted, so its messages are not checked. Whoever takes one names its type, from `shared.messages`.
"""

from __future__ import annotations

import os

from cloche_runner.shared.frames import CHUNK, FrameReader, pack
from cloche_runner.system import scheduler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from cloche_runner.shared.frames import Message

    Handler = Callable[[Any, bytes], object]  # takes a message of its kind, and the frame's body

STALL_SECONDS = 0.5  # a host that is merely busy reads sooner
MAX_NOTE = 2000
_FROM_HOST = 0
_TO_HOST = 1

_handlers: dict[str, Handler] = {}
_questions: dict[int, scheduler.Future] = {}  # by id, those that wait for their answer
_unsent = bytearray()
_reader = FrameReader(max_header=1 << 31, max_body=1 << 31)


def listen() -> None:
    """Begins to take the host's messages. One of a kind that has no handler ends the runner."""
    on("answer", _take_answer)
    scheduler.before_waiting.append(_flush)
    scheduler.watch(_FROM_HOST, scheduler.READ, _receive)


def on(kind: str, handler: Handler) -> None:
    """Has `handler` take each message of this kind from now on."""
    _handlers[kind] = handler


def expect(kind: str) -> scheduler.Future:
    """Returns a future for the next message of this kind."""
    arrived = scheduler.Future()
    on(kind, lambda message, _body: arrived.set(message))
    return arrived


def _receive() -> None:
    data = os.read(_FROM_HOST, CHUNK)
    if not data:
        os._exit(1)  # the host is gone, and the sandbox goes with PID 1
    for message, body in _reader.feed(data):
        handler = _handlers[message["kind"]]
        handler(message, body)


def _take_answer(message: Message, _body: bytes) -> None:
    _questions.pop(message["id"]).set(message)


def write(frames: bytes) -> None:
    """Queues frames. They go once there is nothing else to do, since each write wakes three other processes."""
    _unsent.extend(frames)
    if len(_unsent) >= CHUNK:
        _flush()


def _flush() -> None:
    """While the host is suspended this blocks, and so do steps that print. That time is not theirs."""
    while _unsent:
        began = scheduler.now()
        written = os.write(_TO_HOST, _unsent)
        del _unsent[:written]
        waited = scheduler.now() - began
        if waited > STALL_SECONDS:
            scheduler.leave_out(waited)


def send(kind: str, body: bytes = b"", /, **fields: object) -> None:
    """Sends one of the messages that `cloche_sandbox.channel.messages` declares."""
    write(pack({"kind": kind, **fields}, body))


def note(text: str, *, detail: bool = False) -> None:
    """Has the host show a line to the user. A detail is shown only on request."""
    send("note", text=text[:MAX_NOTE], detail=detail)


async def ask(kind: str, body: bytes = b"", /, **fields: object) -> Any:
    """Sends a question, and returns the host's answer."""
    answer = scheduler.Future()
    _questions[id(answer)] = answer
    send(kind, body, id=id(answer), **fields)
    return await answer
