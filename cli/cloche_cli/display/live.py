"""A run's progress on a terminal: finished steps scroll by, and the running ones tick below them."""

import time
from collections.abc import Iterator

from rich.console import Console, ConsoleOptions
from rich.live import Live
from rich.text import Text

from cloche_cli.display import output
from cloche_cli.display.progress import Plain
from cloche_sandbox.core.caller import Event

_MARKS = {"completed": ("✓", "green"), "failed": ("✗", "red"), "skipped": ("⊘", "dim"), "paused": ("…", "yellow")}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
MAX_UPCOMING = 5


def _elapsed(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else f"{seconds // 60:.0f}m{int(seconds % 60):02}s"


def _row(event: Event, mark: str, style: str, seconds: float | None) -> Text:
    name = output.sanitise(output.one_line(event["step_path"]))
    position = f"{event['step_index']}/{event['total_steps']}"
    note = f" {'skipped' if seconds is None else _elapsed(seconds):>7} {position:>7}  "
    return Text.assemble("  ", (mark, style), (note, "dim"), name, no_wrap=True, overflow="ellipsis")


class LiveView(Plain):
    def __init__(self, *, verbose: bool) -> None:
        super().__init__(verbose=verbose)
        self.console = Console(stderr=True, highlight=False)
        self.live = Live(
            self,
            console=self.console,
            transient=True,
            refresh_per_second=10,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.running: dict[str, tuple[Event, float]] = {}
        self.upcoming: list[str] = []

    def __rich_console__(self, _console: Console, _options: ConsoleOptions) -> Iterator[Text]:
        now = time.monotonic()
        for event, began in list(self.running.values()):
            yield _row(event, _SPINNER[int(now * 10) % len(_SPINNER)], "cyan", now - began)
        upcoming = self.upcoming
        for name in upcoming[:MAX_UPCOMING]:
            yield Text(
                f"  ·{' ' * 18}{output.sanitise(output.one_line(name))}", style="dim", no_wrap=True, overflow="ellipsis"
            )
        if len(upcoming) > MAX_UPCOMING:
            yield Text(f"    and {len(upcoming) - MAX_UPCOMING} more", style="dim")

    def say(self, text: str) -> None:
        self.console.print(Text(output.sanitise(text)), soft_wrap=True)

    def close(self) -> None:
        self.live.stop()

    def confirm(self, question: str) -> bool:
        self.live.stop()
        try:
            return super().confirm(question)
        finally:
            if self.running:
                self.live.start()

    def on_recipe(self, event: Event) -> None:
        if event["status"] != "started":
            self.close()
            return
        self.steps = self.upcoming = event["steps"]
        self.console.print(Text(output.sanitise(output.one_line(event["name"])), style="bold"))
        self.live.start()

    def on_pointer(self, event: Event) -> None:
        self.console.print(Text(self.pointer_line(event), style="dim"), soft_wrap=True)

    def on_heartbeat(self, event: Event) -> None:
        """The ticking time says as much."""

    def show_step(self, event: Event) -> None:
        key = event["step_key"]
        if "." not in key:
            self.upcoming = self.steps[event["step_index"] :][: len(self.upcoming)]
        if event["status"] == "started":
            self.running[key] = (event, time.monotonic())
            return
        self.running.pop(key, None)
        seconds = None if event["status"] == "skipped" else event["elapsed_seconds"]
        self.console.print(_row(event, *_MARKS[event["status"]], seconds))
