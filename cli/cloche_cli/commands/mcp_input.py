"""Keeps the spelling of the numbers in an MCP call's `context`, where the SDK would read `3.10` as `3.1`."""

import os
import threading
from contextlib import suppress

from cloche_sandbox.api.values import parse_json, text_form, to_json


def with_context_as_text(line: bytes) -> bytes:
    """A client's message, with each context value as the text that `-c` would be given. Any other line is as it was."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        message = parse_json(line.decode())
        arguments = message["params"]["arguments"]
        context = arguments["context"]
        if isinstance(context, str):  # some clients send a map as JSON text
            context = parse_json(context)
        arguments["context"] = {key: "null" if value is None else text_form(value) for key, value in context.items()}
        return to_json(message).encode() + b"\n"
    return line


def filter_stdin() -> None:
    """From now on, standard input gives the client's lines as `with_context_as_text` leaves them."""
    client = os.dup(0)
    reading, writing = os.pipe()
    os.dup2(reading, 0)
    os.close(reading)

    def relay() -> None:
        with suppress(OSError), open(client, "rb") as source, open(writing, "wb") as server:
            for line in source:
                server.write(with_context_as_text(line))
                server.flush()

    threading.Thread(target=relay, daemon=True).start()
