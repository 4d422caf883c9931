"""A run's progress as plain lines on stderr."""

import json
import os
import sys

from cloche_cli.display import output
from cloche_cli.display.lines import Lines
from cloche_sandbox.api import events

MAX_ERROR = 300


class PlainView:
    """Shows each event as amplihack's runner does. `LiveView` replaces some of the methods."""

    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose
        level = os.environ.get("RUST_LOG", "").rpartition("=")[2].lower()
        self._shows_runner_warnings = level in ("warn", "info", "debug", "trace")
        self._streams: dict[tuple[str, str], Lines] = {}  # by the step's key, and the stream

    def show(self, event: events.RunEvent) -> None:
        """The run's listener."""
        match event:
            case events.Output():
                self._show_output(event)
            case events.StepChanged(status="running"):
                self.show_heartbeat(event)
            case events.StepChanged():
                self._flush_output(event)
                self.show_step(event)
            case events.Notice():
                self._show_notice(event)
            case events.PointerLine():
                self.show_pointer(
                    f"amplihack.recipe.log_pointer {output.inert_json(json.dumps(events.to_data(event.pointer)))}"
                )
            case events.RecipeStarted():
                self.show_start(event)
            case events.RecipeEnded():
                self.show_end(event)
            case events.LastLines():
                self._show_last_lines(event)
            case events.ToolBlocked():
                self.say(
                    output.one_line(f"[mode {event.mode}] refused {event.tool} in step '{event.source.step_path}'")
                )

    def say(self, text: str) -> None:
        output.warn(text)

    def close(self) -> None:
        """Gives the terminal back, if the view has taken it."""

    def confirm(self, question: str) -> bool:
        """Asks at the operator's terminal. With none, the answer is no."""
        import termios

        try:
            with open("/dev/tty", "r+b", buffering=0) as terminal:
                termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed ahead is no answer to this
                terminal.write(f"{output.sanitise(output.one_line(question))}\nAllow? [y/N] ".encode())
                return terminal.readline().strip().lower() in (b"y", b"yes")
        except (OSError, termios.error):
            return False

    def show_pointer(self, line: str) -> None:
        output.write(sys.stderr, [line + "\n"])

    def show_start(self, event: events.RecipeStarted) -> None:
        self.say(f"[recipe {output.one_line(event.name)}] started ({len(event.steps)} steps)")

    def show_end(self, event: events.RecipeEnded) -> None:
        self.say(f"[recipe {output.one_line(event.name)}] {event.status}")

    def show_step(self, event: events.StepChanged) -> None:
        line = f"{_label(event.source)} {event.status}"
        if event.status != "started":
            line += f" elapsed={event.elapsed_seconds:.0f}s"
        elif event.phase == "agent":
            line += f" agent={output.one_line(event.child['name'])}"
        if event.error:
            line += f" error={json.dumps(output.shortened(event.error, MAX_ERROR), ensure_ascii=False)}"
        self.say(line)

    def show_heartbeat(self, event: events.StepChanged) -> None:
        elapsed = f"elapsed={event.elapsed_seconds:.0f}s"
        self.say(f"{_label(event.source)} heartbeat {elapsed} status=running phase={event.phase}")

    def _show_notice(self, notice: events.Notice) -> None:
        is_runner_warning = self._shows_runner_warnings and notice.text.startswith("WARN")
        if not notice.detail or self._verbose or is_runner_warning:
            self.say(output.one_line(notice.text))

    def _show_last_lines(self, event: events.LastLines) -> None:
        snippet = event.snippet
        if snippet.source.startswith("agent:") and snippet.stream == "stdout":
            return  # the CLI's own JSON, whose message is in the step's error
        bounds = f"last {event.max_lines} lines, {event.max_bytes} bytes max"
        lines = [f"  {line}" for line in snippet.text.removesuffix("\n").split("\n")]
        self.say("\n".join([f"recent {snippet.stream} from {output.one_line(snippet.source)} ({bounds}):", *lines]))

    def _show_output(self, event: events.Output) -> None:
        if self._verbose:
            lines = self._streams.setdefault((event.step_key, event.stream), Lines())
            self._show_lines(event.step_path, lines.feed(event.data))

    def _flush_output(self, event: events.StepChanged) -> None:
        """A step's last line may have no end."""
        if event.status == "started":
            return
        for stream in ("stdout", "stderr"):
            if lines := self._streams.pop((event.source.step_key, stream), None):
                self._show_lines(event.source.step_path, lines.rest())

    def _show_lines(self, step_path: str, lines: list[str]) -> None:
        if lines:
            prefix = f"  {output.one_line(step_path)} | "
            self.say(prefix + f"\n{prefix}".join(lines))


def _label(source: events.Source) -> str:
    width = max(len(str(source.total_steps)), 2)
    return f"[step {source.step_index:0{width}}/{source.total_steps:0{width}} {output.one_line(source.step_path)}]"
