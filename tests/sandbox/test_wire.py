import socket
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_runner.shared.frames import FrameError, pack
from cloche_sandbox.channel.wire import Closed, Wire, check
from cloche_sandbox.core.stop import Bell

ENDED = {"kind": "ended", "key": "0", "status": "completed", "error": "", "duration": 0.5}
FLAGS = dict.fromkeys(("no_new_privileges", "seccomp", "read_only_root", "sees_workspace", "sealed"), True)
READY = {"kind": "ready", "capabilities": 0, "interfaces": ["lo"], **FLAGS}


@pytest.mark.parametrize("message", [ENDED, READY, ENDED | {"duration": 1, "exit_code": -1}, {"kind": "collected"}])
def test_good_messages_pass(message):
    check(message)


@pytest.mark.parametrize(
    "message",
    [
        {"kind": "setup"},
        {"kind": "ended"},
        *(ENDED | {"duration": bad} for bad in (float("nan"), float("inf"), 10**400, "1", None)),
        *(ENDED | {"exit_code": bad} for bad in (True, 1.0, 1 << 64)),
        *(ENDED | bad for bad in ({"extra": 1}, {"status": "running"}, {"status": []}, {"tolerated": 1})),
        *(READY | {"interfaces": bad} for bad in ("lo", [1])),
    ],
)
def test_bad_messages_are_refused(message):
    with pytest.raises(FrameError):
        check(message)


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["key", "error"]), st.none() | st.booleans() | st.floats() | st.lists(st.text()))
def test_only_text_passes_for_text(name, value):
    with pytest.raises(FrameError):
        check(ENDED | {name: value})


def from_engine(stream, data):
    return struct.pack(">BxxxI", stream, len(data)) + data


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_the_wire_parts_the_streams_and_checks_each_frame(size):
    frame = pack(ENDED, b"body")
    data = from_engine(1, frame[:5]) + from_engine(2, b"oops") + from_engine(1, frame[5:])
    ours, theirs = socket.socketpair()
    with ours, theirs:
        wire, found = Wire(ours, Bell()), []
        for start in range(0, len(data), size):
            theirs.sendall(data[start : start + size])
            found += wire.exchange(1)
        assert (found, wire.stderr) == ([(ENDED, b"body")], b"oops")
        theirs.sendall(from_engine(1, pack({"kind": "setup"})))
        with pytest.raises(FrameError, match="unknown kind"):
            list(wire.exchange(1))
        theirs.close()
        with pytest.raises(Closed):
            list(wire.exchange(1))
