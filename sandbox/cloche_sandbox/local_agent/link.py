"""What the user's agent runs as its hook and as its MCP server: joins stdio to a socket of `cloche mode run`.

It is run by its path, with the standard library alone.
"""

import os
import socket
import sys
import threading
from contextlib import suppress


def main(address: str) -> None:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)

    def send() -> None:
        with suppress(OSError):
            while data := os.read(0, 1 << 16):
                connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=send, daemon=True).start()
    with suppress(OSError):
        while data := connection.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
