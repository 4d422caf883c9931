"""What the host keeps in memory of the streams that steps print."""

import re
from collections.abc import Mapping

from cloche_runner.shared.text import tail
from cloche_sandbox.channel.messages import Printed, Stream
from cloche_sandbox.core.environment import whole_number
from cloche_sandbox.core.masking import Masker
from cloche_sandbox.records.journal import Snippet

MAX_SNIPPET_BYTES = 1 << 20
MAX_MISSING = 20
# How a shell, and how `env`, say that there is no such program.
_NOT_FOUND = (
    rb"(?m)(?:: ([\w.+-]{1,60}): (?:command )?not found|env: \W{0,3}([\w.+-]{1,60})\W{0,3}: No such file or directory)$"
)


class StreamMasker:
    """Masks each stream as a whole, so that a secret which comes in two pieces is caught."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._held: dict[tuple[str, Stream], bytes] = {}  # the ends at which a secret may begin

    def take(self, printed: Printed) -> Printed:
        """What can be shown now."""
        source = (printed.key, printed.stream)
        ready, held = self._masker.piece(self._held.pop(source, b""), printed.body)
        if held:
            self._held[source] = held
        return printed._replace(body=ready)

    def finish(self, key: str, stream: Stream) -> Printed:
        """What was held back of a stream that has ended."""
        return Printed(key, stream, self._masker.data(self._held.pop((key, stream), b"")))


class RecentOutput:
    """The end of each running step's streams, to be shown if the step fails."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.max_lines = whole_number(environ, "AMPLIHACK_RECIPE_SNIPPET_LINES", 20)
        self.max_bytes = min(whole_number(environ, "AMPLIHACK_RECIPE_SNIPPET_BYTES", 8192), MAX_SNIPPET_BYTES)
        self._ends: dict[tuple[str, Stream], bytes] = {}

    def add(self, printed: Printed) -> None:
        source = (printed.key, printed.stream)
        kept = self.max_bytes + 1  # one more than is shown, which tells that there was more
        self._ends[source] = (self._ends.get(source, b"") + printed.body[-kept:])[-kept:]

    def pop(self, key: str, stream: Stream, source: str) -> Snippet | None:
        """Forgets a stream, and returns its last lines if it had any. `source` names the step in them."""
        end = self._ends.pop((key, stream), b"")
        if not end:
            return None
        lines = tail(end, self.max_bytes).splitlines(keepends=True)
        kept = lines[max(len(lines) - self.max_lines, 0) :]
        text = b"".join(kept)
        return Snippet(
            source=source,
            stream=stream,
            line_count=len(kept),
            byte_count=len(text),
            truncated=len(text) < len(end),
            text=text.decode(errors="replace"),
        )


class MissingPrograms:
    """The programs that steps seem to have lacked. This is only for advice."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def look_in(self, printed: Printed) -> None:
        if printed.stream != "stderr" or len(self.names) >= MAX_MISSING:
            return
        if b"not found" in printed.body or b"env: " in printed.body:  # far quicker than the expression
            for by_shell, by_env in re.findall(_NOT_FOUND, printed.body)[:MAX_MISSING]:
                name = (by_shell or by_env).decode()
                if name not in self.names:
                    self.names.append(name)
