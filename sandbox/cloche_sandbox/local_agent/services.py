"""What the user's agent reaches through its link: rulings on tools, and the MCP server.

Both stay on this side, so the mode, the policy and the server's environment do not pass through the agent's hands.
"""

import json
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from cloche_policy import layers, modes, secrets
from cloche_policy.model import Policy, to_data
from cloche_runner.shared import hook
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import text_form
from cloche_sandbox.agents.rulings import ToolJudge, abridged
from cloche_sandbox.progress.events import Confirm


@contextmanager
def listening(path: Path, serve: Callable[[socket.socket], None]) -> Iterator[None]:
    def attend(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            serve(connection)

    def accept() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=attend, args=(listener.accept()[0],), daemon=True).start()

    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(path))
        except OSError as error:
            raise ClocheError(f"Cannot listen at {path}: {error}. Set TMPDIR to a short path.") from None
        listener.listen()
        threading.Thread(target=accept, daemon=True).start()
        yield


class Judge:
    """Answers the hook. Anything but `allow`, silence included, is a refusal."""

    def __init__(self, mode: modes.Mode, confirm: Confirm | None, refused: Callable[[str], None]) -> None:
        self.confirm = confirm
        self.refused = refused
        self._judge = ToolJudge([mode], warned=set())
        self._turn = threading.Lock()

    def __call__(self, connection: socket.socket) -> None:
        with connection.makefile("rb") as stream:
            data = stream.read()
        with self._turn:
            connection.sendall(self.answer(data).encode(errors="replace"))

    def answer(self, data: bytes) -> str:
        try:
            call = json.loads(data)
            tool, call_id = call["tool_name"], str(call.get("tool_use_id") or "")
        except (ValueError, KeyError, TypeError, RecursionError):
            tool = None
        if not isinstance(tool, str):
            return "The call could not be read."

        def ask() -> bool:
            shown = abridged(json.dumps(call.get("tool_input"), ensure_ascii=False))
            return self.confirm is not None and self.confirm(f"The agent asks to use {tool} on this machine: {shown}")

        ruling = self._judge.rule(call_id, tool)
        if self._judge.allows(ruling, call_id, tool, ask):
            return hook.ALLOW
        self.refused(ruling.reason)
        return ruling.reason


class Servers:
    """An MCP server for each connection. An agent that kills its link only hangs up, so runs are cleared up."""

    def __init__(self, command: list[str], policy: Policy, private: Path, environ: Mapping[str, str]) -> None:
        # The secrets that the policy sets go to the server in its environment, and not through a file.
        stored, withheld = secrets.without_secrets(policy), secrets.set_by_value(policy)
        stored = replace(stored, env=replace(stored.env, pass_=(*stored.env.pass_, *withheld)))
        (path := private / "policy.yaml").write_text(json.dumps(to_data(stored), ensure_ascii=False))
        self._command = [*command, "--policy", str(path)]
        # The policy is settled: its variables must not be laid over the flags a second time.
        self._environ = {
            name: value
            for name, value in environ.items()
            if not layers.is_policy_variable(name) and name != layers.RUN_TIMEOUT_VARIABLE
        }
        self._environ |= {name: text_form(policy.env.set[name]) for name in withheld}
        self._started: list[subprocess.Popen[bytes]] = []

    def __call__(self, connection: socket.socket) -> None:
        # In a session of its own, since Ctrl-C is meant for the agent.
        fd = connection.fileno()
        self._started.append(
            subprocess.Popen(self._command, stdin=fd, stdout=fd, env=self._environ, start_new_session=True)
        )

    def close(self) -> None:
        for server in self._started:
            server.terminate()
        for server in self._started:
            server.wait()
