"""A run's progress as plain lines on stderr."""

import codecs
import json
import os
import sys

from cloche_cli.display import output
from cloche_sandbox.core.caller import Event

MAX_LINE = 65_536
MAX_ERROR = 300


class Lines:
    """Cuts a stream of bytes into lines. Sanitising needs whole ones: a CI command could span two reads."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial = ""

    def feed(self, data: bytes) -> list[str]:
        *lines, self._partial = (self._partial + self._decoder.decode(data)).split("\n")
        return lines + self.rest() if len(self._partial) > MAX_LINE else lines

    def rest(self) -> list[str]:
        partial, self._partial = self._partial, ""
        return [partial] if partial else []


def step_label(event: Event) -> str:
    width = max(len(str(event["total_steps"])), 2)
    return (
        f"[step {event['step_index']:0{width}}/{event['total_steps']:0{width}} {output.one_line(event['step_path'])}]"
    )


class Plain:
    def __init__(self, *, verbose: bool) -> None:
        self.verbose = verbose
        self.warnings = os.environ.get("RUST_LOG", "").rpartition("=")[2].lower() in ("warn", "info", "debug", "trace")
        self._streams: dict[tuple[str, str], Lines] = {}

    def say(self, text: str) -> None:
        output.warn(text)

    def close(self) -> None:
        """Nothing to undo here; the live view has."""

    def confirm(self, question: str) -> bool:
        """At the operator's terminal. With none, the answer is no."""
        import termios

        try:
            with open("/dev/tty", "r+b", buffering=0) as terminal:
                termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed ahead is no answer to this
                terminal.write(f"{output.sanitise(output.one_line(question))}\nAllow? [y/N] ".encode())
                return terminal.readline().strip().lower() in (b"y", b"yes")
        except (OSError, termios.error):
            return False

    def on_mode_tool_blocked(self, event: Event) -> None:
        self.say(output.one_line(f"[mode {event['mode']}] refused {event['tool']} in step '{event['step_path']}'"))

    def __call__(self, event: Event) -> None:
        if handler := getattr(self, f"on_{event['type'].replace(':', '_')}", None):
            handler(event)

    def on_pointer(self, event: Event) -> None:
        output.write(sys.stderr, [self.pointer_line(event) + "\n"])

    def pointer_line(self, event: Event) -> str:
        return f"amplihack.recipe.log_pointer {output.inert_json(json.dumps(event['pointer']))}"

    def on_notice(self, event: Event) -> None:
        if not event["detail"] or self.verbose or (self.warnings and event["text"].startswith("WARN")):
            self.say(output.one_line(event["text"]))

    def on_recipe(self, event: Event) -> None:
        count = f" ({len(event['steps'])} steps)" if "steps" in event else ""
        self.say(f"[recipe {output.one_line(event['name'])}] {event['status']}{count}")

    def on_step_lifecycle(self, event: Event) -> None:
        if event["status"] != "started":
            for stream in ("stdout", "stderr"):
                if lines := self._streams.pop((event["step_key"], stream), None):
                    self._show_output(event, lines.rest())
        self.show_step(event)

    def show_step(self, event: Event) -> None:
        line = f"{step_label(event)} {event['status']}"
        if event["status"] != "started":
            line += f" elapsed={event['elapsed_seconds']:.0f}s"
        elif event["phase"] == "agent":
            line += f" agent={output.one_line(event['child']['name'])}"
        if error := event.get("error"):
            line += f" error={json.dumps(error[:MAX_ERROR] + '...' * (len(error) > MAX_ERROR), ensure_ascii=False)}"
        self.say(line)

    def on_heartbeat(self, event: Event) -> None:
        elapsed = f"elapsed={event['elapsed_seconds']:.0f}s"
        self.say(f"{step_label(event)} heartbeat {elapsed} status=running phase={event['phase']}")

    def on_output_snippet(self, event: Event) -> None:
        if event["source"].startswith("agent:") and event["stream"] == "stdout":
            return  # the CLI's own JSON, whose message is in the step's error
        bounds = f"last {event['max_lines']} lines, {event['max_bytes']} bytes max"
        lines = [f"  {line}" for line in event["recent_output"]["text"].removesuffix("\n").split("\n")]
        self.say("\n".join([f"recent {event['stream']} from {output.one_line(event['source'])} ({bounds}):", *lines]))

    def on_output(self, event: Event) -> None:
        if self.verbose:
            lines = self._streams.setdefault((event["step_key"], event["stream"]), Lines())
            self._show_output(event, lines.feed(event["data"]))

    def _show_output(self, event: Event, lines: list[str]) -> None:
        if lines:
            prefix = f"  {output.one_line(event['step_path'])} | "
            self.say(prefix + f"\n{prefix}".join(lines))


def for_stderr(*, verbose: bool) -> Plain:
    watched = sys.stderr.isatty()
    if watched and not os.environ.get("CI") and os.environ.get("TERM") != "dumb":
        from cloche_cli.display.live import LiveView

        return LiveView(verbose=verbose)
    return Plain(verbose=verbose)
