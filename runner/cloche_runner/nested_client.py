"""Steps find this on their PATH as `recipe-runner-rs`. `steps.nested` is the other end."""

import json
import os
import socket
import sys

from cloche_runner.shared.frames import NESTED_SOCKET

_NO_REPLY = b'{"code": 1, "stderr": "Error: the runner refused this"}'


def main() -> None:
    """Hands the command line to the runner, and then prints and exits as that says."""
    request = {"argv": sys.argv[1:], "directory": os.getcwd(), "variables": dict(os.environ)}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(NESTED_SOCKET)
        connection.sendall(json.dumps(request).encode() + b"\n")
        reply = json.loads(connection.makefile("rb").read() or _NO_REPLY)
    sys.stdout.buffer.write(reply.get("stdout", "").encode(errors="replace"))
    sys.stderr.buffer.write(reply.get("stderr", "").encode(errors="replace"))
    sys.exit(reply["code"])
