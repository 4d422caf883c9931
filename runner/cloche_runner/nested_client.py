"""`recipe-runner-rs`, as steps find it on their PATH. It hands its command line to the runner."""

import json
import os
import socket
import sys

from cloche_runner.shared.frames import NESTED_SOCKET


def main() -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(NESTED_SOCKET)
        request = {"argv": sys.argv[1:], "directory": os.getcwd(), "variables": dict(os.environ)}
        connection.sendall(json.dumps(request).encode() + b"\n")
        reply = json.loads(
            connection.makefile("rb").read() or b'{"code": 1, "stderr": "Error: the runner refused this"}'
        )
    sys.stdout.buffer.write(reply.get("stdout", "").encode(errors="replace"))
    sys.stderr.buffer.write(reply.get("stderr", "").encode(errors="replace"))
    sys.exit(reply["code"])
