"""What the host refuses from a runner, which here is the other end of a pair of sockets."""

import socket
import struct
from types import SimpleNamespace

import pytest

from cloche_runner.shared.frames import FrameReader, pack
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.engines.docker.client import EngineError
from cloche_sandbox.run.session import Session

FLAGS = dict.fromkeys(("no_new_privileges", "seccomp", "read_only_root", "sees_workspace", "sealed"), True)
READY = {"kind": "ready", "capabilities": 0, "interfaces": ["lo"], **FLAGS}
STDOUT = 1


def open_session(*messages, runtime=""):
    """Opens a session with a runner that says `messages` all at once. Returns the kinds of frame that it was sent."""
    stage = SimpleNamespace(setup={}, image=SimpleNamespace(name="image"), config={"HostConfig": {"Runtime": runtime}})
    data = b"".join(map(pack, messages))
    ours, theirs = socket.socketpair()
    with ours, theirs, Session(SimpleNamespace(stdio=ours), stage, None, Stop()) as session:
        theirs.sendall(struct.pack(">BxxxI", STDOUT, len(data)) + data)
        session.open()
        return [message["kind"] for message, _ in FrameReader().feed(theirs.recv(1 << 16))]


def test_a_protected_runner_is_accepted_and_has_been_sent_only_the_setup():
    assert open_session(READY) == ["setup"]


@pytest.mark.parametrize(
    ("weak", "missing"),
    [
        ({"capabilities": 1}, "dropped capabilities"),
        ({"no_new_privileges": False}, "no-new-privileges"),
        ({"seccomp": False}, "a seccomp filter"),
        ({"interfaces": ["lo", "eth0"]}, "a cut-off network"),
        ({"sealed": False}, "a runner that steps cannot write to"),
        ({"read_only_root": False}, "a read-only root"),
    ],
)
def test_no_session_opens_without_a_protection(weak, missing):
    with pytest.raises(EngineError, match=f"started without {missing}"):
        open_session(READY | weak)


def test_a_runtime_with_its_own_kernel_is_excused_only_the_seccomp_filter():
    assert open_session(READY | {"seccomp": False}, runtime="runsc") == ["setup"]
    with pytest.raises(EngineError, match="started without dropped capabilities"):
        open_session(READY | {"capabilities": 1}, runtime="runsc")


@pytest.mark.parametrize(
    ("messages", "kind"),
    [
        ([{"kind": "collected"}, READY], "collected"),
        ([READY, {"kind": "collected"}], "collected"),
        ([READY | {"capabilities": 1}, READY], "ready"),
    ],
)
def test_a_frame_out_of_turn_is_refused(messages, kind):
    with pytest.raises(EngineError, match=f"a '{kind}' frame out of turn"):
        open_session(*messages)
