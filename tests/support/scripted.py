"""A sandbox whose runner is the test, which can then send what an honest runner never would."""

import socket

from cloche_runner.shared.frames import FrameReader, pack
from cloche_sandbox.engines.base import Limits, Spec, User

FLAGS = dict.fromkeys(("no_new_privileges", "seccomp", "read_only_root", "sees_workspace", "sealed"), True)
READY = {"kind": "ready", "capabilities": 0, "interfaces": ["lo"], **FLAGS}
SPEC = Spec("run", "store", "image", "id", [], User(1, 1), Limits(8 << 30, 64, 1), None, {}, {}, {}, [], [], [], [])


class ScriptedSandbox:
    """The host's side is the `Sandbox` protocol. The test's side is `say`, `heard` and `hang_up`."""

    name, pid = "Scripted sandbox", 0

    def __init__(self):
        self._hosts, self._runners = socket.socketpair()
        self._hosts.setblocking(False)
        self._reader = FrameReader()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._hosts.close()
        self._runners.close()

    def say(self, *messages):
        """All at once. Each is a header, or a packed frame."""
        self._runners.sendall(b"".join(each if isinstance(each, bytes) else pack(each) for each in messages))

    def heard(self):
        """The next frames from the host, each as its header and body."""
        return list(self._reader.feed(self._runners.recv(1 << 20)))

    def hang_up(self):
        self._runners.close()

    def fileno(self):
        return self._hosts.fileno()

    def send(self, data):
        try:
            return self._hosts.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            return None

    def receive(self):
        try:
            return self._hosts.recv(1 << 20) or None
        except BlockingIOError:
            return b""
        except OSError:
            return None

    def complaint(self):
        return ""

    def why_ended(self):
        return "the script ended"
