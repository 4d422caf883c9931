"""Carries bytes both ways between two sockets."""

import socket
import threading
from contextlib import suppress

BUFFER_SIZE = 1 << 18


def join(client: socket.socket, server: socket.socket) -> None:
    """Copies each side's bytes to the other, and returns when both have ended."""
    to_server = threading.Thread(target=_copy, args=(client, server), daemon=True)
    to_server.start()
    _copy(server, client)
    to_server.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    """Copies in one direction. Blocking writes make a slow reader slow the sender, so memory stays flat."""
    buffer = memoryview(bytearray(BUFFER_SIZE))
    try:
        while size := source.recv_into(buffer):
            sink.sendall(buffer[:size])
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for end in (source, sink):  # this ends the copy in the other direction too
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
