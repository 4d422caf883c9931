import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_runner.shared.frames import FrameError, pack
from cloche_sandbox.channel.messages import Ended, decode
from cloche_sandbox.channel.wire import RunnerGone, Wire
from cloche_sandbox.core.codec import to_data
from cloche_sandbox.core.stop import Waker
from tests.support.scripted import READY, ScriptedSandbox

ENDED = {"kind": "ended", "key": "0", "status": "completed", "error": "", "duration": 0.5}


@pytest.mark.parametrize("message", [ENDED, READY, ENDED | {"duration": 1, "exit_code": -1}, {"kind": "collected"}])
def test_good_messages_pass(message):
    assert {"kind": message["kind"], **to_data(decode(message, b""))} == message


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
        decode(message, b"")


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["key", "error"]), st.none() | st.booleans() | st.floats() | st.lists(st.text()))
def test_only_text_passes_for_text(name, value):
    with pytest.raises(FrameError):
        decode(ENDED | {name: value}, b"")


def test_the_wire_joins_pieces_and_checks_each_frame():
    frame = pack(ENDED, b"body")
    with ScriptedSandbox() as sandbox:
        wire, found = Wire(sandbox, Waker()), []
        for piece in (frame[:5], frame[5:]):
            sandbox.say(piece)
            found += wire.exchange(1)
        assert found == [Ended("0", "completed", "", 0.5, body=b"body")]
        sandbox.say({"kind": "setup"})
        with pytest.raises(FrameError, match="unknown kind"):
            list(wire.exchange(1))
        sandbox.hang_up()
        with pytest.raises(RunnerGone):
            list(wire.exchange(1))


def test_an_unknown_kind_is_quoted_only_in_part():
    with pytest.raises(FrameError, match=r"^a frame of unknown kind 'x{40}'$"):
        decode({"kind": "x" * 10_000}, b"")


def test_a_header_cannot_stand_in_for_the_body():
    assert decode(ENDED | {"body": "forged"}, b"real").body == b"real"
    with pytest.raises(FrameError, match="a malformed 'ready' frame"):
        decode(READY | {"body": "forged"}, b"")
