"""Starts, captures, reaps and ends the processes of steps, as PID 1."""

from __future__ import annotations

import os
import signal

from cloche_runner.shared.errors import StepError
from cloche_runner.shared.frames import CHUNK
from cloche_runner.shared.text import head, last_lines
from cloche_runner.system import channel, event_loop, libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

MAX_OUTPUT = 10_000_000
MAX_STDERR = 65_536
EXTRA_FD = 9
# `exec > >(tee log)` prints a moment after its shell has gone.
LATE_OUTPUT_SECONDS = 0.1
KILL_GRACE_SECONDS = 2
PR_SET_DUMPABLE, PR_GET_NO_NEW_PRIVS = 4, 39

running: dict[int, Process] = {}
_sessions: set[int] = set()
_oom_score: list[int] = []


def become_init() -> None:
    """Put the runner out of the steps' reach, and reap whatever is left to it."""
    try:
        _oom_score.append(os.open("/proc/self/oom_score_adj", os.O_WRONLY))
    except OSError:
        channel.note("This runtime cannot protect the runner from the memory limit.", detail=True)
    # Not dumpable: /proc/1/fd, and so the channel, is closed to steps although they share our uid.
    if libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0):
        raise OSError("cannot protect the runner from its steps")
    # PID 1 receives only the signals that it handles, so it keeps no handler that would end it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)

    def on_child() -> None:
        os.read(woken, 4096)
        _reap()

    event_loop.watch(woken, event_loop.READ, on_child)


def is_sealed() -> bool:
    """Tried, not assumed: gVisor has accepted the request above and left /proc/1 open."""
    if not (pid := os.fork()):
        for path in ("/proc/1/fd/1", "/proc/1/mem"):
            try:
                os.open(path, os.O_WRONLY)
            except OSError:
                continue
            os._exit(1)
        os._exit(0)
    return not os.waitpid(pid, 0)[1]


def has_no_new_privileges() -> bool:
    return bool(libc.prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)


def _reap() -> bool:
    """Whether any child is still alive."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if not pid:
            return True
        if process := running.pop(pid, None):
            process.exited.set(max(os.waitstatus_to_exitcode(status), -1))


def memory_file(content: bytes) -> int:
    fd = libc.memfd_create()
    with open(fd, "wb", closefd=False) as file:
        file.write(content)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


class Process:
    """A program in a session of its own. What it prints is kept here, within bounds, and logged under `key`."""

    def __init__(
        self,
        argv: Sequence[str | bytes],
        environment: Mapping[bytes, bytes],
        directory: str,
        *,
        key: str | None = None,
        stdin: bytes = b"",
        extra: bytes = b"",
        terminal: tuple[int, int] | None = None,
    ) -> None:
        self.key = key
        self.stdout = bytearray()
        self.stderr = b""
        self.truncated = False
        self.exited = event_loop.Future()
        self.drained = event_loop.Future()
        self.capturing = True
        self.on_stdout: Callable[[bytes], None] = self._keep
        self.pipes: dict[int, str] = {}
        theirs: dict[int, int] = {}
        try:
            if terminal:
                theirs = {number: os.dup(terminal[1]) for number in range(3)}
                os.close(terminal[1])
                self._watch(terminal[0], "stdout")
            else:
                theirs[0] = memory_file(stdin) if stdin else os.open(os.devnull, os.O_RDONLY)
                for number, stream in ((1, "stdout"), (2, "stderr")):
                    ours, theirs[number] = os.pipe()
                    self._watch(ours, stream)
            if extra:
                theirs[EXTRA_FD] = memory_file(extra)
            self.pid = _spawn(argv, environment, directory, theirs)
        except (OSError, ValueError) as error:
            raise StepError(f"cannot start {os.fsdecode(argv[0])} in {directory}: {error}") from None
        finally:
            for fd in theirs.values():
                os.close(fd)
        running[self.pid] = self
        _sessions.add(self.pid)

    def _watch(self, fd: int, stream: str) -> None:
        os.set_blocking(fd, False)
        self.pipes[fd] = stream
        event_loop.watch(fd, event_loop.READ, lambda: self._read(fd))

    def _read(self, fd: int) -> bool:
        """Whether there may be more to read right now."""
        try:
            data = os.read(fd, CHUNK)
        except BlockingIOError:
            return False
        except OSError:  # a terminal's way to say that it has ended
            data = b""
        if not data:
            event_loop.watch(fd, event_loop.READ, None)
            os.close(fd)
            del self.pipes[fd]
            if not self.pipes:
                self.drained.set()
            return False
        if self.key is not None:
            channel.send("log", data, key=self.key, stream=self.pipes[fd])
        if self.capturing and self.pipes[fd] == "stderr":
            self.stderr = (self.stderr + data)[-MAX_STDERR - 1 :]  # one more, which tells that it was cut
        elif self.capturing:
            self.on_stdout(data)
        return True

    def _keep(self, data: bytes) -> None:
        """One byte more than the limit, which tells whether the cut falls inside a character."""
        room = MAX_OUTPUT - len(self.stdout)
        self.stdout += data[: room + 1]
        self.truncated = self.truncated or bool(data[max(room, 0) :].strip())

    async def wait(self, until: float | None, stopped: event_loop.Future) -> int | None:
        """The exit code (-1 after a signal), or None if it had to be ended. Its background jobs live on."""
        await event_loop.first(self.exited, stopped, until=until)
        code = self.exited.value
        if code is None:
            await self._end_tree()
        await event_loop.first(self.drained, until=event_loop.now() + LATE_OUTPUT_SECONDS)
        for fd in list(self.pipes):
            # Bounded, since a background job may print for ever.
            all(self._read(fd) for _ in range(8))
        self.capturing = False
        return None if code is None else int(code)

    async def _end_tree(self) -> None:
        began = _table().get(self.pid, (0, 0, 0))[2]
        deadline = event_loop.now() + KILL_GRACE_SECONDS
        _signal(_tree(self.pid, began), signal.SIGTERM)
        while pids := _tree(self.pid, began):
            if event_loop.now() > deadline:
                _signal([-self.pid, *pids], signal.SIGKILL)
            await event_loop.sleep(0.02)
        await self.exited

    def text(self) -> str:
        """Bytes that are not UTF-8, as in a file's name, are kept for the steps that use the value."""
        return os.fsdecode(head(bytes(self.stdout), MAX_OUTPUT))

    def error_text(self) -> str:
        return last_lines(self.stderr, MAX_STDERR).decode(errors="replace").strip()


def _spawn(argv: Sequence[str | bytes], environment: Mapping[bytes, bytes], directory: str, fds: dict[int, int]) -> int:
    os.chdir(directory)
    # The child inherits the score, which makes the kernel pick a step and not the runner when memory runs out.
    _set_oom_score(b"1000")
    try:
        return libc.spawn(argv, environment, fds)
    finally:
        _set_oom_score(b"0")


def _set_oom_score(score: bytes) -> None:
    try:
        for fd in _oom_score:
            os.write(fd, score)
    except PermissionError:  # the engine set a floor
        _oom_score.clear()


def _table() -> dict[int, tuple[int, int, int]]:
    """Each live process's parent, session and start time."""
    table = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
        except OSError:
            continue
        if name != "1" and fields and fields[0] != b"Z":
            table[int(name)] = (int(fields[1]), int(fields[3]), int(fields[19]))
    return table


def _tree(leader: int, began: int) -> list[int]:
    """A step's processes: its session, and daemons that have left every step's session since it began."""
    table = _table()

    def belongs(pid: int) -> bool:
        for _ in table:
            parent, session, started = table[pid]
            if session in _sessions:
                return session == leader
            if parent not in table:
                return (started, pid) > (began, leader)
            pid = parent
        return False

    return list(filter(belongs, table))


def _signal(pids: Sequence[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            continue


def kill_all() -> None:
    _signal([-1], signal.SIGKILL)


async def end_all(grace: float) -> None:
    """Leave no process but the runner."""
    deadline = event_loop.now() + grace
    _signal([-1], signal.SIGTERM)
    while _reap():
        if event_loop.now() >= deadline:
            _signal([-1], signal.SIGKILL)
        await event_loop.sleep(0.002)


def which(program: str, environment: Mapping[bytes, bytes]) -> str | None:
    for folder in os.fsdecode(environment.get(b"PATH", b"")).split(":"):
        path = os.path.join(folder, program)
        if folder.startswith("/") and os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    return None
