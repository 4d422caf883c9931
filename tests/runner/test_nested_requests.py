"""Bad input on the socket through which `recipe-runner-rs` reaches the runner."""

import shlex

from cloche_runner.shared.frames import NESTED_SOCKET
from cloche_sandbox.guest import portable_python

CLIENT = f"""
import socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect({NESTED_SOCKET!r})
connection.sendall(sys.argv[1].encode() + b"\\n")
print("bytes of answer:", len(connection.recv(100)))
"""
MALFORMED = ["not JSON", "[]", "{}", '{"argv": [], "directory": "/", "variables": []}']


def test_a_malformed_request_gets_no_answer_and_the_run_goes_on(project):
    python = portable_python.command("nested_client")[:-1]
    steps = [shlex.join([*python, CLIENT, request]) for request in MALFORMED]
    assert project.run(*steps).ok().outputs == ["bytes of answer: 0"] * len(MALFORMED)
