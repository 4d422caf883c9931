"""Takes the container's connections, each on a thread. It opens no port on this machine."""

import os
import resource
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from cloche_runner.shared.frames import MAX_CONNECTIONS


class Server(ExitStack):
    def __init__(self, handle: Callable[[socket.socket], None]) -> None:
        super().__init__()
        self.handle = handle
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        self._open: set[socket.socket] = set()
        self.callback(self._end_connections)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 16 * MAX_CONNECTIONS)), hard))

    def serve(self, connection: socket.socket, done: Callable[[], None] = lambda: None) -> None:
        # A second descriptor, since wrapping the first in TLS takes it over.
        self._open.add(handle := connection.dup())

        def work() -> None:
            try:
                self.handle(connection)
            finally:
                self._open.discard(handle)
                handle.close()
                done()

        threading.Thread(target=work, daemon=True).start()

    def await_listener(self, path: Path) -> None:
        """The runner listens inside the container and passes us that socket, so no byte needs relaying."""
        door = socket.socket(socket.AF_UNIX)
        folder = os.open(path.parent, os.O_PATH)
        try:
            door.bind(f"/proc/self/fd/{folder}/{path.name}")  # the real path may be too long for a socket
        finally:
            os.close(folder)
        path.chmod(0o666)
        door.listen(1)
        self._open.add(door)
        threading.Thread(target=self._accept, args=(door,), daemon=True).start()

    def _accept(self, door: socket.socket) -> None:
        with suppress(OSError, ValueError):
            with door, door.accept()[0] as runner:  # the first to come, since no step has started
                (fd,) = socket.recv_fds(runner, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
                self._open.add(listener := socket.socket(fileno=fd))
            with listener:
                while self._room.acquire():
                    connection = listener.accept()[0]
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self.serve(connection, self._room.release)

    def _end_connections(self) -> None:
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
