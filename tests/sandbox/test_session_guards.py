"""What the host refuses from a runner."""

import pytest

from cloche_sandbox.channel.session import Session
from cloche_sandbox.core.stop import Stop, Waker
from cloche_sandbox.engines.base import EngineError
from tests.support.scripted import READY, SPEC, ScriptedSandbox


def open_session(*messages, runtime=None):
    """Opens a session with a runner that says `messages` all at once. Returns the kinds of frame that it was sent."""
    with ScriptedSandbox() as sandbox:
        sandbox.say(*messages)
        Session(sandbox, Stop(), Waker()).open(SPEC._replace(runtime=runtime), setup={})
        return [header["kind"] for header, _ in sandbox.heard()]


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
