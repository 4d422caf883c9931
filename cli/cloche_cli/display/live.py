"""A run's progress on a terminal: finished steps scroll by, and the running ones tick below them."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console, ConsoleOptions
from rich.live import Live
from rich.text import Text

from cloche_cli.display import output
from cloche_cli.display.progress import PlainView
from cloche_sandbox.api import events

MAX_UPCOMING = 5
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS = {
    "completed": Text("✓", "green"),
    "failed": Text("✗", "red"),
    "skipped": Text("⊘", "dim"),
    "paused": Text("…", "yellow"),
}


class _Running(NamedTuple):
    source: events.Source
    began: float


class LiveView(PlainView):
    """rich draws this object itself, ten times a second, on a thread of its own."""

    def __init__(self, *, verbose: bool) -> None:
        super().__init__(verbose=verbose)
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(
            self,
            console=self._console,
            transient=True,
            refresh_per_second=10,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._running: dict[str, _Running] = {}  # by key
        self._steps: Sequence[str] = ()  # the ids of those at the top level
        self._reached = 0  # how many of them

    def __rich_console__(self, _console: Console, _options: ConsoleOptions) -> Iterator[Text]:
        now = time.monotonic()
        spinner = Text(_SPINNER[int(now * 10) % len(_SPINNER)], "cyan")
        for step in list(self._running.values()):
            yield _row(step.source, spinner, _elapsed(now - step.began))
        upcoming = self._steps[self._reached :]
        for name in upcoming[:MAX_UPCOMING]:
            yield Text(f"  ·{' ' * 18}{_safe(name)}", style="dim", no_wrap=True, overflow="ellipsis")
        if len(upcoming) > MAX_UPCOMING:
            yield Text(f"    and {len(upcoming) - MAX_UPCOMING} more", style="dim")

    def say(self, text: str) -> None:
        self._console.print(Text(output.sanitise(text)), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()

    def confirm(self, question: str) -> bool:
        self._live.stop()
        try:
            return super().confirm(question)
        finally:
            if self._running:
                self._live.start()

    def show_pointer(self, line: str) -> None:
        self._console.print(Text(line, style="dim"), soft_wrap=True)

    def show_start(self, event: events.RecipeStarted) -> None:
        self._steps = event.steps
        self._console.print(Text(_safe(event.name), style="bold"))
        self._live.start()

    def show_end(self, event: events.RecipeEnded) -> None:
        self.close()

    def show_heartbeat(self, event: events.StepChanged) -> None:
        """The ticking time says as much."""

    def show_step(self, event: events.StepChanged) -> None:
        source = event.source
        if "." not in source.step_key:
            self._reached = max(self._reached, source.step_index or 0)
        if event.status == "started":
            self._running[source.step_key] = _Running(source, time.monotonic())
            return
        self._running.pop(source.step_key, None)
        remark = "skipped" if event.status == "skipped" else _elapsed(event.elapsed_seconds)
        self._console.print(_row(source, _MARKS[event.status], remark))


def _safe(name: str) -> str:
    return output.sanitise(output.one_line(name))


def _elapsed(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else f"{seconds // 60:.0f}m{int(seconds % 60):02}s"


def _row(source: events.Source, mark: Text, remark: str) -> Text:
    position = f"{source.step_index}/{source.total_steps}"
    details = Text(f" {remark:>7} {position:>7}  ", "dim")
    return Text.assemble("  ", mark, details, _safe(source.step_path), no_wrap=True, overflow="ellipsis")
