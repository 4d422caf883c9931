"""Keeps the spelling of the numbers in an MCP call's `context`, where the SDK would read `3.10` as `3.1`."""

import os
import threading
from contextlib import suppress

from cloche_sandbox.api.values import parse_json, text_form, to_json


def with_context_as_text(line: bytes) -> bytes:
    """Returns a message with each context value as the text that `-c` would be given, and any other line as it is."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        message = parse_json(line.decode())
        arguments = message["params"]["arguments"]
        context = arguments["context"]
        if isinstance(context, str):  # some clients send a map as JSON text
            context = parse_json(context)
        arguments["context"] = {key: _as_text(value) for key, value in context.items()}
        return to_json(message).encode() + b"\n"
    return line


def filter_stdin() -> None:
    """Puts a pipe in place of standard input, which gives the client's lines as `with_context_as_text` leaves them."""
    from_client = os.dup(0)
    new_stdin, to_server = os.pipe()
    os.dup2(new_stdin, 0)
    os.close(new_stdin)
    threading.Thread(target=_copy_lines, args=(from_client, to_server), daemon=True).start()


def _as_text(value: object) -> str:
    return "null" if value is None else text_form(value)


def _copy_lines(from_client: int, to_server: int) -> None:
    with suppress(OSError), open(from_client, "rb") as client, open(to_server, "wb") as server:
        for line in client:
            server.write(with_context_as_text(line))
            server.flush()
