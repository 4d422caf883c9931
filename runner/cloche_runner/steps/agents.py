"""Runs an agent CLI for a step. The host grants each call, and rules on each tool."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from cloche_runner.shared import hook
from cloche_runner.shared.agent_clis.adapters import ADAPTERS
from cloche_runner.shared.agent_clis.call import Answer, Call
from cloche_runner.shared.errors import StepError
from cloche_runner.shared.text import encode, head, last_lines
from cloche_runner.steps.bash import finish
from cloche_runner.steps.state import Outcome, failed
from cloche_runner.system import channel, event_loop, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche_runner.shared.plan import PlanStep
    from cloche_runner.steps.state import Frame

ALONE = "Work on your own: nobody can answer a question, so decide for yourself and finish the task."
ONE_STEP = "This is one step of a running recipe. Start no other workflow, and return only what the step asks for."
# A recipe's context must not configure the CLI: COPILOT_ALLOW_ALL, for one, runs the workspace's hooks.
_CLI_PREFIXES = (b"ANTHROPIC_", b"CLAUDE_", b"CODEX_", b"COPILOT_", b"OPENAI_", b"XDG_", b"BUN_", b"NODE_", b"GITHUB_")
MAX_LINE = MAX_TOOL_CALL = 64 << 20
MAX_SHOWN = 2000


async def run_agent(
    frame: Frame, step: PlanStep, key: str, directory: str, prompt: str, *, no_tools: bool = False
) -> Outcome:
    grant = await channel.ask("agent", key=key, mode=step.get("mode", ""), no_tools=no_tools)
    try:
        if "refusal" in grant:
            raise StepError(f"agent step failed: {grant['refusal']}")
        cli, exports = grant["cli"], frame.context.exports
        adapter, answer = ADAPTERS[cli], Answer()
        definition = frame.run.plan["definitions"].get(step.get("agent", ""), "")
        system = "\n\n".join(filter(None, (definition, grant["guidance"], ONE_STEP)))
        model = step.get("models", {}).get(cli) or step.get("model") or grant["model"]
        arguments, variables, stdin = adapter.launch(Call(f"{prompt}\n\n{ALONE}", system, model, grant))
        environment = {
            name: value
            for name, value in frame.context.environment(for_agent=True).items()
            if name in exports.fixed or not name.startswith(_CLI_PREFIXES)
        }
        environment |= {
            encode(name): encode(value) for name, value in {**variables, hook.STEP_VARIABLE: grant["token"]}.items()
        }
        if not (program := processes.which(cli, environment)):
            raise StepError(
                f"agent step failed: the image has no {cli}; `cloche image build --agent {cli}` adds it to standard"
            )
        deadline = frame.deadline_for(step.get("timeout"), "Agent step")
        argv = [encode(word) for word in (program, *arguments)]
        process = processes.Process(argv, environment, directory, key=key, stdin=stdin.encode(errors="replace"))
        process.on_stdout = _Events(adapter, answer).feed
        code, cause = await finish(frame, process, deadline)
    finally:
        done = await channel.ask("agent_done", key=key)
    cause = cause or done.get("limit", "")  # a CLI may make the best of a refused request, and exit with 0
    details: dict[str, Any] = {"pid": process.pid, "usage": answer.usage}
    if code == 0 and not cause and not answer.error:
        text = encode(answer.text.strip())
        cut = len(text) > processes.MAX_OUTPUT
        return Outcome(
            "completed", head(text, processes.MAX_OUTPUT).decode(errors="replace"), output_truncated=cut, **details
        )
    error = last_lines(encode(answer.error), MAX_SHOWN) or last_lines(process.stderr, 2 * MAX_SHOWN).strip()
    said = "\n".join(filter(None, (cause, error.decode(errors="replace"))))
    failure = failed(f"agent step failed: {cli} failed (exit {code}): {said}", exit_code=code, **details)
    failure.fatal = frame.run.limits.is_named_in(cause)
    return failure


class _Events:
    """The CLIs print a JSON event per line, and the answer comes last, however much went before."""

    def __init__(self, adapter: Any, answer: Answer) -> None:
        self.adapter, self.answer, self.partial = adapter, answer, bytearray()

    def feed(self, data: bytes) -> None:
        self.partial += data if len(self.partial) < MAX_LINE or b"\n" in data else b""
        if b"\n" in data:
            *lines, self.partial = self.partial.split(b"\n")
            for line in lines:
                with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
                    self.adapter.read(json.loads(line), self.answer)


async def answer_hook(fd: int) -> None:
    request = bytearray()
    with suppress(OSError, ValueError, RecursionError, LookupError, TypeError):  # with no answer, the tool is refused
        os.set_blocking(fd, False)
        while len(request) < MAX_TOOL_CALL and (data := await event_loop.read(fd)):
            request += data
        token, _, text = request.partition(b"\n")
        call = json.loads(text)
        ruling = await channel.ask(
            "tool",
            token=token.decode()[:200],
            tool=str(call["tool_name"])[:200],
            call=str(call.get("tool_use_id", ""))[:200],
            input=json.dumps(call.get("tool_input"), ensure_ascii=False)[: 50 * MAX_SHOWN],
        )
        os.write(fd, encode(ruling["reason"] or hook.ALLOW))
    os.close(fd)
