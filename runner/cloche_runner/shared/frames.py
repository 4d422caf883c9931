"""The channel's framing: two lengths, a JSON object with a `kind`, and raw bytes."""

from __future__ import annotations

import json
import struct

from cloche_runner.shared.errors import ClocheError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from cloche_runner.shared.plan import PlanRecipe, PlanStep

Message = dict[str, "Any"]

LENGTHS = struct.Struct(">II")
MAX_HEADER = 8 << 20
MAX_BODY = 32 << 20
CHUNK = 1 << 18
NESTED_SOCKET = "\0cloche-nested"
PROXY_PORT = 61080
MAX_CONNECTIONS = 512
RELAY_WINDOW = 1 << 19
_encode = json.JSONEncoder(separators=(",", ":")).encode


class FrameError(ClocheError):
    """The other end sent something that is not a frame, or not one that it may send."""


def pack(message: Message, body: bytes = b"") -> bytes:
    header = _encode(message).encode()
    return b"".join((LENGTHS.pack(len(header), len(body)), header, body))


def started_message(recipe: PlanRecipe, step: PlanStep, key: str, index: int, *, runs: bool) -> Message:
    return {
        "kind": "started",
        "key": key,
        "recipe": recipe["name"],
        "id": step["id"],
        "name": step.get("name", step["id"]),
        "phase": step["kind"],
        "index": index + 1,
        "total": len(recipe["steps"]),
        "child": {"agent": step.get("agent"), "recipe": step.get("recipe")}.get(step["kind"]) or step["kind"],
        "runs": runs,
    }


class FrameReader:
    def __init__(self, max_header: int = MAX_HEADER, max_body: int = MAX_BODY) -> None:
        self.max_header, self.max_body = max_header, max_body
        self.buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[Message, bytes]]:
        buffer = self.buffer
        buffer += data
        while len(buffer) >= LENGTHS.size:
            header_size, body_size = LENGTHS.unpack_from(buffer)
            if header_size > self.max_header or body_size > self.max_body:
                raise FrameError(f"a frame of {header_size + body_size} bytes is over the limit")
            split = LENGTHS.size + header_size
            if len(buffer) < split + body_size:
                return
            with memoryview(buffer) as view:
                header, body = bytes(view[LENGTHS.size : split]), bytes(view[split : split + body_size])
            del buffer[: split + body_size]
            yield _message(header), body


def _message(header: bytes) -> Message:
    try:
        message = json.loads(header.decode())
    except (ValueError, RecursionError):
        raise FrameError("a frame's header is not JSON") from None
    if not isinstance(message, dict) or not isinstance(message.get("kind"), str):
        raise FrameError("a frame has no kind")
    return message
