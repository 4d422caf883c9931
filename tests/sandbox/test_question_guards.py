"""Whole runs against a scripted runner: how the host answers questions that should not have been asked."""

import queue
import threading

import pytest

from cloche_policy.model import Agents, Env, Policy, WorkspacePolicy
from cloche_runner.shared.frames import pack
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.progress.events import Controls
from cloche_sandbox.records.state import RunStatus
from cloche_sandbox.run.questions import NO_AGENT
from tests.support.scripted import SUCCEEDED, WAIT_SECONDS, ended, run, saying, started
from tests.support.servers import serve

KEY = {"ANTHROPIC_API_KEY": "sk-ant-made-up-key-0123456789"}
ALLOWED = {"reason": ""}
NO_STEP = {"reason": "No agent step is running."}
MODE = "---\nmode: {name: careful, default_action: allow, tools: {confirm: [bash], block: [web_fetch]}}\n---\n"


def during_a_step(project, questions, policy=None, **options):
    """Has the runner ask `questions` while a step runs. The run must succeed all the same."""

    def script(runner):
        runner.begin()
        runner.say(started())
        questions(runner)
        runner.finish(ended(), SUCCEEDED)

    state = run(project, script, policy, **options).state
    assert (state.status, state.error) == (RunStatus.SUCCESS, "")


def begin_agent(runner, key="0", *, no_tools=False):
    return runner.ask("agent", key=key, mode="", no_tools=no_tools)


def use_tool(runner, token, tool="Read"):
    return runner.ask("tool", token=token, tool=tool, call="", input="{}")


@pytest.fixture
def granted():
    """The policy's `agents`, for a model API of our own that answers everything with 204."""

    def answer(connection):
        with connection:
            connection.recv(1 << 16)
            connection.sendall(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
            while connection.recv(1 << 16):
                pass

    with serve(answer) as listener:
        yield {"cli": "claude", "base_url": f"http://127.0.0.1:{listener.getsockname()[1]}"}


def test_with_no_grant_no_agent_begins_and_no_tool_is_allowed(project):
    def questions(runner):
        assert begin_agent(runner) == {"refusal": NO_AGENT}
        assert use_tool(runner, "") == NO_STEP
        assert runner.ask("agent_done", key="0") == {"limit": ""}

    during_a_step(project, questions)


def test_a_grant_with_no_key_gives_no_token(project):
    def questions(runner):
        answer = begin_agent(runner)
        assert list(answer) == ["refusal"]
        assert "ANTHROPIC_API_KEY" in answer["refusal"]

    during_a_step(project, questions, Policy(agents=Agents(cli="claude")))


def test_a_shell_is_served_only_where_the_operator_asked_for_one(project):
    outcome = run(project, saying({"kind": "shell", "id": 1, "step": "s1"}, SUCCEEDED))
    assert "a 'shell' frame out of turn" in outcome.state.error


def test_nested_questions_that_make_no_sense(project):
    def questions(runner):
        assert "the command line cannot be used" in runner.ask("compile", b"[]")["stderr"]

    during_a_step(project, questions)
    nameless = {"kind": "nested_result", "id": 1, "prefix": "", "name": "", "format": "json", "success": True}
    assert "a nested result with no steps" in run(project, saying(nameless, SUCCEEDED)).state.error


def test_only_a_recipe_that_chooses_may_choose_and_never_a_hidden_file(project):
    child = "{name: child, description: d, version: 1.0.0, steps: [{id: a, type: bash, command: 'true'}]}"
    chooser = "{name: top, description: d, version: 1.0.0, steps: [{id: a, type: recipe, recipe: '{{which}}'}]}"
    project.write({"top.yaml": chooser, "shown.yaml": child, "private.yaml": child})
    top = str(project.dir / "top.yaml")

    def questions(runner):
        assert "child" in runner.ask("choose", caller=top, reference="shown.yaml")
        assert "is hidden from runs" in runner.ask("choose", caller=top, reference="private.yaml")["defect"]
        other = runner.ask("choose", caller=str(project.dir / "other.yaml"), reference="shown.yaml")
        assert "cannot choose a sub-recipe" in other["defect"]

    policy = Policy(workspace=WorkspacePolicy(hide=("private.yaml",)))
    during_a_step(project, questions, policy, recipe=top, context={"which": "shown.yaml"})


def test_a_token_is_good_for_tools_only_while_its_own_step_runs(project, granted):
    def questions(runner):
        first = begin_agent(runner, "0")["token"]
        second = begin_agent(runner, "1")["token"]
        assert use_tool(runner, first) == ALLOWED
        assert use_tool(runner, "cloche-step-unknown") == use_tool(runner, "") == NO_STEP
        runner.ask("agent_done", key="0")
        assert use_tool(runner, first) == NO_STEP
        assert use_tool(runner, second) == ALLOWED
        assert KEY["ANTHROPIC_API_KEY"] not in repr(runner.frames)

    during_a_step(project, questions, Policy(agents=Agents(**granted)), env=KEY)


def test_a_token_is_good_for_the_model_only_while_its_step_runs(project, granted):
    def status_for(runner, stream, token):
        request = f"POST /v1/messages HTTP/1.1\r\nHost: x\r\nx-api-key: {token}\r\nContent-Length: 2\r\n\r\n{{}}"
        runner.say({"kind": "open", "stream": stream}, pack({"kind": "relay", "stream": stream}, request.encode()))
        while (answer := runner.expect("relay"))["stream"] != stream:
            pass
        return int(answer["body"].split()[1])

    def questions(runner):
        token = begin_agent(runner)["token"]
        assert status_for(runner, 1, token) == 204
        assert status_for(runner, 2, "cloche-step-unknown") == 403
        runner.ask("agent_done", key="0")
        assert status_for(runner, 3, token) == 403

    during_a_step(project, questions, Policy(agents=Agents(**granted)), env=KEY)


def test_modes_bind_a_step_and_with_no_one_to_ask_consent_is_not_given(project, granted):
    def questions(runner):
        token = begin_agent(runner)["token"]
        assert "blocks the tool WebFetch" in use_tool(runner, token, "WebFetch")["reason"]
        assert "needs consent" in use_tool(runner, token, "Bash")["reason"]
        without_tools = begin_agent(runner, "1", no_tools=True)["token"]
        assert "blocks the tool Read" in use_tool(runner, without_tools)["reason"]

    project.write({"../careful.md": MODE})
    during_a_step(project, questions, Policy(agents=Agents(**granted, mode="../careful.md")), env=KEY)


def test_the_operator_is_shown_no_secret_and_not_asked_for_a_step_that_has_ended(project, granted):
    secret = "made-up-secret-0123456789"
    asked = queue.SimpleQueue()
    has_ended = threading.Event()

    def confirm(question):
        asked.put(question)
        return has_ended.wait(WAIT_SECONDS)

    def questions(runner):
        call = {"kind": "tool", "token": begin_agent(runner)["token"], "tool": "Bash", "call": ""}
        runner.say(call | {"id": 101, "input": f"first {secret}"})
        question = asked.get(timeout=WAIT_SECONDS)
        assert question.startswith("The agent asks to use Bash: first")
        assert secret not in question
        runner.say(call | {"id": 102, "input": "second"})  # it waits its turn
        assert runner.ask("agent_done", key="0") == {"limit": ""}
        has_ended.set()
        reasons = {answer["id"]: answer["reason"] for answer in (runner.expect("answer"), runner.expect("answer"))}
        assert "needs consent" in reasons[102]
        assert asked.empty()

    project.write({"../careful.md": MODE})
    policy = Policy(agents=Agents(**granted, mode="../careful.md"), env=Env(pass_=("API_TOKEN",)))
    controls = Controls(lambda _: None, confirm, Stop())
    during_a_step(project, questions, policy, env=KEY | {"API_TOKEN": secret}, controls=controls)
