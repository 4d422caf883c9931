"""Carries bytes both ways between two sockets."""

import socket
import threading
from contextlib import suppress

BUFFER = 1 << 18


def _pump(source: socket.socket, sink: socket.socket) -> None:
    """Blocking writes make a slow reader slow the sender, so memory stays flat."""
    buffer = memoryview(bytearray(BUFFER))
    try:
        while size := source.recv_into(buffer):
            sink.sendall(buffer[:size])
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def join(client: socket.socket, server: socket.socket) -> None:
    upward = threading.Thread(target=_pump, args=(client, server), daemon=True)
    upward.start()
    _pump(server, client)
    upward.join()
