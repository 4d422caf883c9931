"""Runs one program, and captures what it prints."""

from __future__ import annotations

import os

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.frames import CHUNK
from cloche_runner.shared.text import head, last_lines
from cloche_runner.system import channel, init, libc, scheduler

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    Variables = dict[bytes, bytes]

MAX_OUTPUT = 10_000_000
MAX_STDERR = 65_536
EXTRA_FD = 9
# `exec > >(tee log)` prints a moment after its shell has gone.
LATE_OUTPUT_SECONDS = 0.1
_MAX_LAST_READS = 8  # since a background job may print for ever
_STDIN = 0
_STDOUT = 1
_STDERR = 2


class Pty:
    """A pseudo-terminal has one end for the runner, and one for a program."""

    def __init__(self) -> None:
        self.master, self.slave = os.openpty()


class Subprocess:
    """Starts a program in a session of its own. Raises StepError if it cannot.

    What it prints is kept here, within bounds, and sent to the host's log if there is a `key`. It can read `extra`
    from `EXTRA_FD`. It takes over both ends of a `terminal`.
    """

    def __init__(
        self,
        argv: Sequence[str | bytes],
        environment: Mapping[bytes, bytes],
        directory: str,
        *,
        key: str | None = None,
        stdin: bytes = b"",
        extra: bytes = b"",
        terminal: Pty | None = None,
    ) -> None:
        self.key = key
        self.stdout = bytearray()
        self.stderr = b""  # only its end
        self.truncated = False  # more than blanks was cut off `stdout`
        self.on_stdout: Callable[[bytes], None] = self._keep_stdout
        self.streams: dict[int, str] = {}  # "stdout" or "stderr", by our descriptor, while that is open
        self._exited = scheduler.Future()
        self._drained = scheduler.Future()
        self._is_capturing = True
        theirs: dict[int, int] = {}  # by the number that each has in the program
        try:
            if terminal:
                self._connect_terminal(theirs, terminal)
            else:
                self._connect_pipes(theirs, stdin)
            if extra:
                theirs[EXTRA_FD] = _memory_file(extra)
            self.pid = init.spawn(argv, environment, directory, theirs, self._exited)
        except (OSError, ValueError) as error:
            raise StepError(f"cannot start {os.fsdecode(argv[0])} in {directory}: {error}") from None
        finally:
            for fd in theirs.values():
                os.close(fd)

    async def wait(self, until: float | None, stopped: scheduler.Future) -> int | None:
        """Returns the exit code (-1 after a signal), or None if it had to be ended.

        If it exits by itself, its background jobs live on.
        """
        await scheduler.first(self._exited, stopped, until=until)
        code: int | None = self._exited.value
        if code is None:
            await init.end_tree(self.pid)
            await self._exited
        await scheduler.first(self._drained, until=scheduler.now() + LATE_OUTPUT_SECONDS)
        for fd in list(self.streams):
            for _ in range(_MAX_LAST_READS):
                if not self._read(fd):
                    break
        self._is_capturing = False
        return code

    def text(self) -> str:
        """Returns its output. Bytes that are not UTF-8, as in a file's name, are kept for the steps that use it."""
        return os.fsdecode(head(bytes(self.stdout), MAX_OUTPUT))

    def error_text(self) -> str:
        """Returns the last lines of its standard error."""
        return last_lines(self.stderr, MAX_STDERR).decode(errors="replace").strip()

    def _connect_terminal(self, theirs: dict[int, int], terminal: Pty) -> None:
        for number in (_STDIN, _STDOUT, _STDERR):
            theirs[number] = os.dup(terminal.slave)
        os.close(terminal.slave)
        self._watch(terminal.master, "stdout")

    def _connect_pipes(self, theirs: dict[int, int], stdin: bytes) -> None:
        theirs[_STDIN] = _memory_file(stdin) if stdin else os.open(os.devnull, os.O_RDONLY)
        for number, stream in ((_STDOUT, "stdout"), (_STDERR, "stderr")):
            read_end, write_end = os.pipe()
            theirs[number] = write_end
            self._watch(read_end, stream)

    def _watch(self, fd: int, stream: str) -> None:
        os.set_blocking(fd, False)
        self.streams[fd] = stream
        scheduler.watch(fd, scheduler.READ, lambda: self._read(fd))

    def _read(self, fd: int) -> bool:
        """Reads once, and returns whether there may be more to read right now."""
        try:
            data = os.read(fd, CHUNK)
        except BlockingIOError:
            return False
        except OSError:  # a terminal's way to say that it has ended
            data = b""
        if not data:
            self._close(fd)
            return False
        stream = self.streams[fd]
        if self.key is not None:
            channel.send("log", data, key=self.key, stream=stream)
        if self._is_capturing and stream == "stderr":
            self.stderr = (self.stderr + data)[-MAX_STDERR - 1 :]  # one more, which tells that it was cut
        elif self._is_capturing:
            self.on_stdout(data)
        return True

    def _close(self, fd: int) -> None:
        scheduler.watch(fd, scheduler.READ, None)
        os.close(fd)
        del self.streams[fd]
        if not self.streams:
            self._drained.set()

    def _keep_stdout(self, data: bytes) -> None:
        """Keeps one byte more than the limit, which tells whether the cut falls inside a character."""
        room = MAX_OUTPUT - len(self.stdout)
        self.stdout += data[: room + 1]
        if not self.truncated:
            beyond_limit = data[max(room, 0) :]
            self.truncated = bool(beyond_limit.strip())


def _memory_file(content: bytes) -> int:
    fd = libc.memfd_create()
    with open(fd, "wb", closefd=False) as file:
        file.write(content)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def which(program: str, environment: Mapping[bytes, bytes]) -> str | None:
    """Finds a program in the absolute folders of this environment's PATH."""
    for folder in os.fsdecode(environment.get(b"PATH", b"")).split(":"):
        path = os.path.join(folder, program)
        if folder.startswith("/") and os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    return None
