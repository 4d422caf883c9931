"""Serves what the user's agent reaches through its link: rulings on tools, and the MCP server.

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
from typing import NamedTuple

from cloche_policy import layers, modes, secrets
from cloche_policy.model import Policy, to_data
from cloche_runner.shared import hook
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import text_form
from cloche_sandbox.agents.rulings import ToolJudge, abridged
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.progress.events import Confirm


@contextmanager
def listening(path: Path, serve: Callable[[socket.socket], None]) -> Iterator[None]:
    """Listens on a Unix socket, and gives each connection to `serve` on a thread of its own."""

    def serve_and_close(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            serve(connection)

    def accept(listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                threading.Thread(target=serve_and_close, args=(connection,), daemon=True).start()

    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(path))
        except OSError as error:
            raise ClocheError(f"Cannot listen at {path}: {error}. Set TMPDIR to a short path.") from None
        listener.listen()
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        yield


class _ToolCall(NamedTuple):
    """Holds what a CLI tells its hook."""

    id: str
    tool: str
    input: object


class HookService:
    """Answers the hook. Anything but `allow`, silence included, is a refusal."""

    def __init__(self, mode: modes.Mode, confirm: Confirm | None, refused: Callable[[str], None]) -> None:
        self._confirm = confirm
        self._refused = refused
        self._judge = ToolJudge([mode], warned=set())
        self._one_at_a_time = threading.Lock()

    def serve(self, connection: socket.socket) -> None:
        """Reads one tool call from the connection, and answers it."""
        with connection.makefile("rb") as stream:
            data = stream.read()
        with self._one_at_a_time:
            connection.sendall(self.answer(data).encode(errors="replace"))

    def answer(self, data: bytes) -> str:
        """Returns `allow`, or why the call is refused."""
        call = _parse_call(data)
        if call is None:
            return "The call could not be read."
        ruling = self._judge.rule(call.id, call.tool)
        if self._judge.allows(ruling, call.id, call.tool, lambda: self._ask_operator(call)):
            return hook.ALLOW
        self._refused(ruling.reason)
        return ruling.reason

    def _ask_operator(self, call: _ToolCall) -> bool:
        if self._confirm is None:
            return False
        shown = abridged(json.dumps(call.input, ensure_ascii=False))
        return self._confirm(f"The agent asks to use {call.tool} on this machine: {shown}")


def _parse_call(data: bytes) -> _ToolCall | None:
    try:
        fields = json.loads(data)
        if not isinstance(fields, dict) or not isinstance(fields.get("tool_name"), str):
            return None
        return _ToolCall(str(fields.get("tool_use_id") or ""), fields["tool_name"], fields.get("tool_input"))
    except (ValueError, RecursionError):
        return None


class McpService:
    """Starts an MCP server for each connection. An agent that kills its link only hangs up, so runs are cleared up."""

    def __init__(self, command: list[str], policy: Policy, private: Path, caller: Caller) -> None:
        # The secrets that the policy sets go to the server in its environment, and not through a file.
        secret_values = {name: text_form(policy.env.set[name]) for name in secrets.set_by_value(policy)}
        stored = secrets.without_secrets(policy)
        stored = replace(stored, env=replace(stored.env, pass_=(*stored.env.pass_, *secret_values)))
        policy_file = private / "policy.yaml"
        policy_file.write_text(json.dumps(to_data(stored), ensure_ascii=False))
        self._command = [*command, "--policy", str(policy_file)]
        self._environ = _without_policy_variables(caller.environ) | secret_values
        self._cwd = caller.cwd
        self._servers: list[subprocess.Popen[bytes]] = []

    def serve(self, connection: socket.socket) -> None:
        """Starts a server on the connection. It has a session of its own, since Ctrl-C is meant for the agent."""
        fd = connection.fileno()
        self._servers.append(
            subprocess.Popen(
                self._command, stdin=fd, stdout=fd, cwd=self._cwd, env=self._environ, start_new_session=True
            )
        )

    def close(self) -> None:
        """Stops the servers, and waits until they have cleared up their runs."""
        for server in self._servers:
            server.terminate()
        for server in self._servers:
            server.wait()


def _without_policy_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Leaves out those that are in the policy already, so that they are not laid over the flags a second time."""
    return {
        name: value
        for name, value in environ.items()
        if not layers.is_policy_variable(name) and name != layers.RUN_TIMEOUT_VARIABLE
    }
