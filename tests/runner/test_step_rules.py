"""Tests the interpreter's rules in this process. The test plays the host, and nothing here signals any process."""

import json
import os
import socket
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from cloche_policy.compile import CompileOptions, compile_plan
from cloche_policy.model import Policy
from cloche_recipe.context import resolve
from cloche_recipe.places import Places
from cloche_recipe.tree import load_tree
from cloche_runner.shared.frames import FrameReader
from cloche_runner.steps import interpreter, nested, tool_calls
from cloche_runner.steps.scope import NEVER, NestedRun, Run, top_scope
from cloche_runner.system import channel, processes, scheduler

AMPLIFIER = {"description": "d", "version": "1.0.0", "dialect": "amplifier"}
NO_RETRY = {"again": False, "reason": ""}
RETRY = {"again": True, "reason": "", "wait": 0, "initial_delay": 0.001, "max_delay": 0.001}
GRANT = {"cli": "claude", "url": "", "token": "t", "key_variable": "K", "model": "", "guidance": ""}
GRANT |= {"has_mode": False, "no_tools": False}
LIMIT = "a limit was reached"
HIT_A_LIMIT = "touch $HOME/hit"
STOP_THE_RUN = "touch $HOME/stop"


class PlainProcess:
    """Stands in for `Subprocess`, which works only under PID 1."""

    pid = 0
    truncated = False

    def __init__(self, argv, environment, directory, *, key=None, stdin=b"", extra=b""):
        done = subprocess.run(argv, env=environment, cwd=directory, input=stdin, capture_output=True)
        self.key = key
        self.code = done.returncode
        self.stdout = done.stdout
        self.stderr = done.stderr
        self.on_stdout = lambda data: None
        self._stop_mark = environment[b"HOME"] + b"/stop"

    async def wait(self, until, stopped):
        self.on_stdout(self.stdout)
        if os.path.exists(self._stop_mark):
            stopped.set("stopped")
        return self.code

    def text(self):
        return self.stdout.decode()

    def error_text(self):
        return self.stderr.decode()


class Stage:
    """Runs recipes, and keeps what the host would have heard."""

    def __init__(self, folder):
        self.folder = folder
        self.answers = {"may_retry": NO_RETRY, "begin": {}, "agent": GRANT, "agent_done": {}}
        self.questions = []
        self.heard = []
        (folder / "bin").mkdir()

    async def ask(self, kind, body=b"", /, **fields):
        self.questions.append({"kind": kind, **fields})
        answer = self.answers[kind]
        return answer() if callable(answer) else answer

    def hear(self, frames):
        self.heard += FrameReader().feed(frames)

    def asked(self):
        return [question["kind"] for question in self.questions]

    def ended(self, field):
        messages = [{**message, "output": body.decode()} for message, body in self.heard]
        return [message.get(field) for message in messages if message["kind"] == "ended"]

    def has(self, name):
        return (self.folder / name).exists()

    def claude(self, script):
        """Installs a CLI whose answer is what the script prints."""
        path = self.folder / "bin/claude"
        path.write_text(f"""#!/bin/sh\nsaid=$({script}); code=$?\nprintf "$EVENT" "$said"; exit $code\n""")
        path.chmod(0o755)

    def write(self, name, *steps, dialect=None, **fields):
        steps = [{"command": step} if isinstance(step, str) else step for step in steps]
        if dialect:
            steps = [{"type": "bash", **step} if "command" in step else step for step in steps]
        numbered = [{"id": f"s{number}", **step} for number, step in enumerate(steps)]
        (self.folder / name).write_text(yaml.safe_dump({"name": "r", **fields, "steps": numbered}))

    def scope(self, *steps, replay=None, shell=False, has_gateway=False, **fields):
        self.write("r.yaml", *steps, **fields)
        tree = load_tree(self.folder / "r.yaml", Places(self.folder, self.folder, {}, dialect=fields.get("dialect")))
        plan = json.loads(json.dumps(compile_plan(tree, resolve(tree, {}, {}), Policy(), CompileOptions())))
        start = {"replay": replay or {}, "shell": shell, "began": ""}
        run = Run(plan, start, self._limits(), scheduler.Future(), has_gateway=has_gateway, running_steps={})
        return top_scope(run, self.setup(), str(self.folder), NEVER, key_prefix="")

    def setup(self):
        fixed = dict.fromkeys(("HOME", "AMPLIHACK_RUNTIME_ROOT"), str(self.folder))
        fixed |= {"PATH": f"{self.folder}/bin:/usr/bin:/bin", "AMPLIHACK_RECIPE_RUN_ID": "id", "NODE_OWN": "operator"}
        fixed["EVENT"] = '{"type": "result", "result": "%s"}\\n'
        return {"environment": {}, "fixed": fixed, "environment_budget": None}

    def run(self, *steps, **options):
        """Returns whether the run succeeded."""
        return finish(interpreter.run_top(self.scope(*steps, **options))).success

    def _limits(self):
        def hit_since(_count):
            was_hit = self.has("hit")
            (self.folder / "hit").unlink(missing_ok=True)
            return LIMIT if was_hit else ""

        return SimpleNamespace(
            reported=0,
            hit_since=hit_since,
            mark_reported=lambda: None,
            explain_failure=lambda: "",
            is_named_in=lambda cause: LIMIT in cause,
        )


def finish(coroutine):
    results = []

    async def keep():
        results.append(await coroutine)

    scheduler.run(keep())
    return results[0]


@pytest.fixture
def stage(tmp_path, monkeypatch):
    stage = Stage(tmp_path)
    monkeypatch.setattr(channel, "ask", stage.ask)
    monkeypatch.setattr(channel, "write", stage.hear)
    monkeypatch.setattr(processes, "Subprocess", PlainProcess)
    return stage


def completed(output=""):
    return {"status": "completed", "output": output, "error": "", "whole": True, "details": {}}


# Repeating a step


@pytest.mark.parametrize("command", [HIT_A_LIMIT, STOP_THE_RUN])
def test_a_step_that_met_a_limit_or_a_stop_is_not_offered_for_a_retry(stage, command):
    assert not stage.run(f"{command}; false")
    assert stage.asked() == []


def test_no_attempt_starts_once_the_run_is_stopped_during_the_wait(stage):
    scope = stage.scope("echo x >> tally; false")

    def allow_and_stop():
        scope.run.stopped.set("stopped")
        return RETRY

    stage.answers["may_retry"] = allow_and_stop
    finish(interpreter.run_top(scope))
    assert (stage.folder / "tally").read_text() == "x\n"


def test_the_host_is_told_of_each_attempt_before_it_begins(stage):
    stage.answers["may_retry"] = RETRY
    assert stage.run("test -e tried || { touch tried; false; }", has_gateway=True)
    assert stage.asked() == ["begin", "may_retry", "begin"]


def test_the_host_is_told_that_a_step_timed_out_and_that_it_is_not_idempotent(stage, monkeypatch):
    monkeypatch.setattr(scheduler, "now", lambda: 100 if stage.has("ran") else 0)
    stage.run({"command": "touch ran; false", "timeout": 5, "idempotent": False})
    [question] = stage.questions
    assert (question["timed_out"], question["idempotent"]) == (True, False)


# Failures that nothing may pass over


def test_a_stopped_run_is_no_success_although_its_last_step_is_tolerated(stage):
    assert not stage.run({"command": f"{STOP_THE_RUN}; false", "continue_on_error": True})


def test_no_hook_starts_once_the_run_is_stopped(stage):
    stage.run(STOP_THE_RUN, hooks={"post_step": "touch hooked"})
    assert not stage.has("hooked")


def test_no_member_of_a_group_starts_once_the_run_is_stopped(stage):
    assert not stage.run(*({"command": command, "parallel_group": "g"} for command in (STOP_THE_RUN, "touch late")))
    assert not stage.has("late")


@pytest.mark.parametrize("command", [HIT_A_LIMIT, STOP_THE_RUN])
def test_no_agent_recovers_from_a_limit_or_a_stop(stage, command):
    stage.claude("echo STATUS: COMPLETE")
    stage.write("kid.yaml", f"{command}; false")
    assert not stage.run({"recipe": "kid", "recovery_on_failure": True})
    assert "agent" not in stage.asked()


def test_a_loop_does_not_tolerate_a_limit(stage):
    loop = {"command": f"echo x >> tally; {HIT_A_LIMIT}", "foreach": "{{all}}", "on_error": "continue"}
    assert not stage.run(loop, context={"all": [1, 2]}, **AMPLIFIER)
    assert (stage.folder / "tally").read_text() == "x\n"


def test_a_loop_that_was_stopped_between_rounds_is_not_complete(stage):
    assert not stage.run({"command": STOP_THE_RUN, "foreach": "{{all}}"}, context={"all": [1, 2]}, **AMPLIFIER)


def test_a_value_that_fits_in_no_frame_fails_its_step_for_good(stage, monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_BODY", 10)
    assert not stage.run({"command": "printf éééééé", "continue_on_error": True})


def test_a_steps_timeout_does_not_extend_its_recipes(stage):
    scope = stage.scope("true")
    scope.deadline = scope.deadline_for(5, "the run")
    assert scope.deadline_for(500, "the step") is scope.deadline


def test_parallel_rounds_do_not_share_their_items(stage):
    loop = {"command": "true", "foreach": "{{all}}", "parallel": True}
    assert stage.run(loop, "printf {{item}}", context={"all": [1, 2], "item": "mine"}, **AMPLIFIER)
    assert stage.ended("output")[-1] == "mine"


# Resuming


def test_a_replayed_step_runs_no_hook(stage):
    assert stage.run("true", hooks={"pre_step": "touch hooked"}, replay={"0": completed()})
    assert not stage.has("hooked")


def test_replayed_steps_count_towards_the_limit_on_steps(stage):
    assert not stage.run("true", "true", recursion={"max_total_steps": 1}, replay={"0": completed()})


def test_a_resumed_run_is_not_refused_for_a_path_that_its_own_steps_removed(stage):
    fields = {"context": {"input": "gone"}, "context_validation": {"input": "path"}}
    assert not stage.run("true", **fields)
    assert stage.run("true", **fields, replay={"0": completed()})


def test_a_shell_takes_the_place_of_hooks_and_steps(stage, monkeypatch):
    async def open_shell(scope, _step):
        scope.run.stopped.set("the shell was closed")

    monkeypatch.setattr("cloche_runner.steps.shell.open_shell", open_shell)
    stage.run("touch ran", hooks={"pre_step": "touch ran"}, shell=True)
    assert not stage.has("ran")


def test_a_nested_run_does_not_take_over_the_outer_runs_replay(stage):
    outer = stage.scope("true", replay={"0.0-0": completed()}, shell=True)
    start = nested._nested_run(outer.run, {"plan": "{}"}).start
    assert (start["replay"], start["shell"]) == ({}, False)


# Variables


def test_a_key_is_not_exported_under_a_name_that_only_upper_case_makes_valid(stage):
    assert stage.run('echo "[$SECRET]"', context={"\N{LATIN SMALL LETTER LONG S}ecret": "x"})
    assert stage.ended("output") == ["[]"]


def test_a_key_cannot_set_another_variable_through_an_equals_sign(stage):
    environment = stage.scope("true", context={"cdpath=/x:y": "z"}).context.environment()
    assert [name for name in environment if b"=" in name] == []


def test_a_key_with_a_dash_does_not_take_the_variable_of_the_key_with_an_underscore(stage):
    context = stage.scope("true", context={"a_b": "own"}).context
    context.set("a-b", "other")
    assert context.environment()[b"RECIPE_VAR_a_b"] == b"own"
    context.remove("a-b")
    assert context.environment()[b"RECIPE_VAR_a_b"] == b"own"


def test_a_value_that_no_longer_fits_does_not_leave_its_old_variable(stage):
    context = stage.scope("true", context={"v": "old"}).context
    context.set("v", "x" * 200_000)
    assert b"old" not in context.environment().values()


def test_the_context_file_is_private_and_whole_after_a_step_removed_it(stage):
    context = stage.scope("true", context={"v": "a\0b", "w": "w"}).context
    path = context.environment()[b"AMPLIHACK_CONTEXT_FILE"]
    os.unlink(path)
    context.environment()
    assert json.loads((stage.folder / os.fsdecode(path)).read_text()) == {"v": "a\0b", "w": "w"}
    assert os.stat(path).st_mode & 0o077 == 0


# Agents


def test_context_does_not_configure_the_agent_cli_but_the_operator_does(stage):
    scope = stage.scope({"prompt": "p"}, context={"plain": "kept"})
    prefixes = ["ANTHROPIC", "CLAUDE", "CODEX", "COPILOT", "OPENAI", "XDG", "BUN", "NODE", "GITHUB"]
    names = [f"{prefix}_X" for prefix in prefixes]
    scope.context.exports.base |= {name.encode(): b"set" for name in names}
    stage.claude("echo $PLAIN $NODE_OWN " + " ".join(f"${name}" for name in names))
    finish(interpreter.run_top(scope))
    assert stage.ended("output") == ["kept operator"]


def test_an_earlier_steps_output_is_no_variable_of_an_agent(stage):
    stage.claude('echo "[$LATER$RECIPE_VAR_later]"')
    assert stage.run({"command": "echo x", "output": "later"}, {"prompt": "p"})
    assert stage.ended("output")[-1] == "[]"


def test_an_agents_token_is_given_back_although_its_cli_does_not_start(stage, monkeypatch):
    monkeypatch.setattr(processes, "which", lambda *_: None)
    assert not stage.run({"prompt": "p"})
    assert stage.asked() == ["agent", "agent_done"]


def test_an_agent_that_exits_with_0_fails_if_the_host_refused_it_a_request(stage):
    stage.claude("echo fine")
    stage.answers["agent_done"] = {"limit": "too many requests"}
    assert not stage.run({"prompt": "p"})


def test_an_agent_that_exits_with_0_fails_if_it_reports_an_error(stage):
    stage.claude("""echo 'broke", "is_error": "yes'""")
    assert not stage.run({"prompt": "p"})


def test_an_agent_that_answers_fails_if_it_exits_with_an_error(stage):
    stage.claude("echo fine; false")
    assert not stage.run({"prompt": "p"})


def test_an_agent_step_does_not_tolerate_a_limit(stage):
    stage.claude(HIT_A_LIMIT)
    assert not stage.run({"prompt": "p", "continue_on_error": True})


def test_an_agents_answer_that_was_cut_is_not_passed_on(stage, monkeypatch):
    monkeypatch.setattr(processes, "MAX_OUTPUT", 3)
    stage.claude("echo longer")
    assert not stage.run({"prompt": "p", "output": "answer"})


def test_the_marker_of_a_recovery_counts_only_as_the_whole_last_line(stage):
    stage.claude("echo I cannot say STATUS: COMPLETE")
    stage.write("kid.yaml", "false")
    assert not stage.run({"recipe": "kid", "recovery_on_failure": True})


# Staging


def staged(stage):
    return subprocess.check_output(["git", "ls-files"], cwd=stage.folder, text=True).split()


def test_auto_stage_takes_no_ignored_file(stage):
    step = {"command": "touch made ignored", "auto_stage": True}
    assert stage.run("git init -q; echo ignored > .gitignore", step)
    assert staged(stage) == ["made"]


def test_auto_stage_takes_nothing_from_a_step_that_failed(stage):
    stage.run("git init -q", {"command": "touch made; false", "auto_stage": True})
    assert staged(stage) == []


def test_auto_stage_fails_if_gits_list_was_cut(stage, monkeypatch):
    monkeypatch.setattr(PlainProcess, "truncated", True)
    assert not stage.run("git init -q", {"command": "touch made", "auto_stage": True})


# What a nested run may read


def test_a_nested_recipe_must_be_a_regular_file_and_is_read_only_up_to_a_bound(tmp_path):
    (tmp_path / "long").write_bytes(b"x" * (nested.MAX_FILE + 9))
    assert nested._read_file("/dev/zero") is None
    assert len(nested._read_file(str(tmp_path / "long"))) == nested.MAX_FILE


@pytest.mark.parametrize(("key", "is_running"), [("0", False), ("0" + ".0-0" * (nested.MAX_DEPTH + 1), True)])
def test_only_a_running_step_that_is_not_too_deep_starts_a_nested_run(stage, key, is_running):
    stage.answers["compile"] = {"plan": "{}"}
    request = nested._Request(json.dumps({"argv": [], "directory": "/", "variables": {"CLOCHE_STEP": key}}))
    running_steps = {key: stage.scope("true")} if is_running else {}
    assert "only a running step" in finish(nested._answer(-1, request, stage.setup(), running_steps))["stderr"]


def test_a_step_that_has_ended_is_no_longer_listed_as_running(stage):
    scope = stage.scope("true")
    finish(interpreter.run_top(scope))
    assert scope.run.running_steps == {}


# What steps may ask of the runner, and what it passes on


def hook_answer(request):
    hook_end, runner_end = socket.socketpair()
    with hook_end:
        hook_end.sendall(request)
        hook_end.shutdown(socket.SHUT_WR)
        finish(tool_calls.serve(runner_end.detach()))
        return hook_end.recv(100)


@pytest.mark.parametrize(
    "request_", [b"", b"t\n[]", b"t\n{}", b"t\n" + b"[" * 20_000, b'\xff\n{"tool_name": "a"}'], ids=range(5)
)
def test_a_malformed_tool_call_gets_no_answer_and_does_not_end_the_runner(stage, request_):
    stage.answers["tool"] = {"reason": ""}
    assert hook_answer(request_) == b""


def test_a_tool_call_is_cut_to_what_the_host_takes(stage):
    stage.answers["tool"] = {"reason": "refused"}
    long = "x" * 1000
    assert hook_answer(f"{long}\n{json.dumps({'tool_name': long, 'tool_use_id': long})}".encode()) == b"refused"
    [question] = stage.questions
    assert {len(question[name]) for name in ("token", "tool", "call")} == {tool_calls.MAX_NAME}


def test_a_nested_run_is_stopped_when_its_client_hangs_up(stage):
    client_end, runner_end = socket.socketpair()
    client_end.close()
    stopped = scheduler.Future()
    run = NestedRun(stopped, ended=scheduler.start(scheduler.first(stopped, until=scheduler.now() + 2)))
    with runner_end:
        finish(nested._wait_for(run, runner_end.fileno()))
    assert stopped.done


def test_an_error_is_cut_to_what_the_host_takes(stage):
    stage.run("head -c 300000 /dev/zero | tr '\\0' x >&2; false")
    assert [len(error) for error in stage.ended("error")] == [interpreter.MAX_ERROR]
