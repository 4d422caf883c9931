"""Tests that a run's text cannot pass for Cloche's own in any view, and that only a person's answer confirms."""

import io
import os
import select
import signal
from types import SimpleNamespace

import pytest

from cloche_cli.commands import completion, following, logs, resume
from cloche_cli.display import briefing, live, output, progress, result_table
from cloche_cli.display.lines import MAX_LINE, Lines
from cloche_sandbox.api import events, recipes

FORGING = "a\nFORGED\x1b]0;title\x07"
SOURCE = events.Source("id", FORGING, FORGING, "", "0", FORGING, 1, 1)
SNIPPET = SimpleNamespace(source=FORGING, stream="stderr", text=FORGING)
EVENTS = {
    "start": events.RecipeStarted(FORGING, [FORGING]),
    "end": events.RecipeEnded(FORGING, "failed"),
    "agent": events.StepChanged(SOURCE, FORGING, "agent", {"name": FORGING}, "started", 0),
    "failure": events.StepChanged(SOURCE, FORGING, "bash", {"name": "bash"}, "failed", 0, FORGING),
    "notice": events.Notice(f"Warning {FORGING}", False),
    "last lines": events.LastLines(SOURCE, SNIPPET, 1, 1),
    "tool": events.ToolBlocked(SOURCE, FORGING, "mode", "rule", "reason"),
    "output": events.Output("0", FORGING, "stdout", f"{FORGING}\n".encode()),
}


def assert_inert(text):
    assert "\nFORGED" not in f"\n{text}"
    assert "\x1b]" not in text


@pytest.mark.parametrize("make_view", [progress.PlainView, live.LiveView])
@pytest.mark.parametrize("event", EVENTS.values(), ids=EVENTS)
def test_no_event_forges_a_line_of_progress(capsys, make_view, event):
    view = make_view(verbose=True)
    view.show(event)
    view.close()
    assert_inert(capsys.readouterr().err)


def test_no_field_forges_a_row_of_the_result(capsys):
    step = {"step_id": FORGING, "status": "failed", "output": FORGING, "error": f"step {FORGING}"}
    result = {"recipe_name": FORGING, "run_id": "id", "status": "FAILURE", "step_results": [step]}
    result |= {"error": f"run {FORGING}", "approval_prompt": FORGING, "log_pointer": {"branch": FORGING}}
    result_table.show(result | {"notes": ["\x1b]0;title\x07"]}, "table")
    assert_inert("".join(capsys.readouterr()))


def test_each_line_of_a_log_stays_with_the_step_that_printed_it():
    pieces = [(FORGING, b"one\nFORGED\nhalf"), ("other", b"rest\n")]
    text = "".join(
        logs._log_text([SimpleNamespace(step_path=p, stream="stdout", data=d) for p, d in pieces], with_names=True)
    )
    assert_inert(text)
    assert text.endswith("| half\nother | rest\n")


def test_a_shell_in_a_pipe_gives_no_command_to_ci_even_across_two_reads(capsys, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda fd: fd == 0)
    view = resume._ShellView()
    for data in (b"\x1b]0;title\x07#", b"#[error]"):
        view.show(events.Output("shell", "", "stdout", data))
    view.flush()
    assert capsys.readouterr().out == "\\x1b]0;title\\x07##\\[error]\n"


def test_a_line_with_no_end_is_not_held_without_bound():
    assert Lines().feed(b"x" * (MAX_LINE + 1))


def test_a_reader_that_has_gone_does_not_stop_the_command():
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "w") as stream:
        output.write(stream, ["lost"])
        assert os.write(write_end, b"later") == len(b"later")


def test_a_model_is_sent_no_lone_surrogate_and_only_so_many_recipes():
    listed = [{"name": "\udcff", "description": "", "step_count": 1}] * (briefing.MAX_RECIPES + 1)
    assert [recipe["name"] for recipe in briefing.of_recipes(listed)["recipes"]] == ["?"] * briefing.MAX_RECIPES


def test_completion_offers_no_name_that_a_shell_would_act_on(monkeypatch):
    monkeypatch.setattr(recipes, "recipe_names", lambda _: ["a-b", "a$(touch made)", "a b"])
    assert [item.value for item in completion.recipe_names(None, None, "a")] == ["a-b"]


# Confirming


def confirm(monkeypatch, *, typed_ahead=b"", answer):
    """Asks at a terminal of the test's own. Returns the verdict, and the question as it was shown."""
    keyboard, device = os.openpty()
    shown = []

    class Terminal(io.FileIO):
        def write(self, question):
            shown.append(question.decode())
            os.write(keyboard, answer)

    if typed_ahead:
        os.write(keyboard, typed_ahead)
        select.select([device], [], [], 10)
    monkeypatch.setattr(progress, "open", lambda *_, **__: Terminal(device, "r+"), raising=False)
    try:
        return progress.PlainView(verbose=False).confirm(FORGING), shown[0]
    finally:
        os.close(keyboard)


@pytest.mark.parametrize(("answer", "is_allowed"), [(b"y\n", True), (b"\n", False), (b"yes, but no\n", False)])
def test_only_a_plain_yes_confirms_and_the_question_is_inert(monkeypatch, answer, is_allowed):
    verdict, question = confirm(monkeypatch, answer=answer)
    assert verdict == is_allowed
    assert_inert(question)


def test_what_was_typed_before_the_question_is_no_answer(monkeypatch):
    verdict, _ = confirm(monkeypatch, typed_ahead=b"y\n", answer=b"n\n")
    assert not verdict


# Signals. The handlers are called directly, and none is installed.


def followed(monkeypatch, numbers, *, hang_up=signal.SIG_DFL, success=False):
    handlers = {}
    seen = SimpleNamespace(handlers=handlers)
    monkeypatch.setattr(following, "result_of", lambda outcome: outcome)

    def start(controls):
        seen.stop = controls.stop
        for number in numbers:
            handlers[number](number, None)
        return {"success": success}

    with monkeypatch.context() as patch, pytest.raises(SystemExit) as leaving:
        patch.setattr(signal, "signal", handlers.__setitem__)
        patch.setattr(signal, "getsignal", lambda _: hang_up)
        following.follow(start, lambda _: None, progress.PlainView(verbose=False))
    seen.code = leaving.value.code
    return seen


@pytest.mark.parametrize("first", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("second", [signal.SIGINT, signal.SIGTERM])
def test_only_a_second_ctrl_c_gives_up_the_runs_work(monkeypatch, first, second):
    seen = followed(monkeypatch, [first, second])
    assert seen.stop.insisted == (first == second == signal.SIGINT)
    assert seen.code == 128 + first


def test_under_nohup_a_hang_up_is_still_ignored(monkeypatch):
    assert signal.SIGHUP not in followed(monkeypatch, [], hang_up=signal.SIG_IGN).handlers


def test_a_run_that_succeeded_exits_with_0_although_a_signal_came_late(monkeypatch):
    assert followed(monkeypatch, [signal.SIGTERM], success=True).code == 0
