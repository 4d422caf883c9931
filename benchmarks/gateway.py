"""The gateway, between curl in the sandbox and a TLS server on loopback."""

import json
import os
import ssl
import statistics
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme
import yaml

from benchmarks.timing import CLOCHE, command, folder, with_peak_memory, write_recipe

MEGABYTE = bytes(1_000_000)
AT_ONCE = 200
together = threading.Barrier(AT_ONCE, timeout=60)


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        if "together" in self.path:
            together.wait()
        megabytes = int(self.path.split("/")[1])
        self.send_response(200)
        self.send_header("Content-Length", str(megabytes * len(MEGABYTE)))
        self.end_headers()
        for _ in range(megabytes):
            self.wfile.write(MEGABYTE)

    def log_message(self, *_: object) -> None:
        pass


def main(scratch: Path) -> None:
    ThreadingHTTPServer.request_queue_size = 512
    server, authority = ThreadingHTTPServer(("127.0.0.1", 0), Handler), trustme.CA()
    authority.issue_cert("host.docker.internal", "127.0.0.1").configure_cert(
        context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    )
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    authority.cert_pem.write_to_path(ca := scratch / "ca.pem")
    os.environ.update(SSL_CERT_FILE=str(ca), CURL_CA_BUNDLE=str(ca))
    work, port = folder(scratch / "work"), server.server_address[1]

    def scripts(url: str) -> list[str]:
        curl = "curl -fsS -o /dev/null -w"
        return [
            f"for n in 1 2 3; do {curl} '%{{speed_download}} ' {url}/1000; done",
            f"{curl} '%{{time_total}} ' '{url}/0/[1-200]'",
            f"{curl} '%{{time_total}} ' -H 'Connection: close' '{url}/0/[1-100]'",
            f"{curl} '%{{http_code}} ' -Z --parallel-immediate --parallel-max {AT_ONCE} '{url}/0/together[1-{AT_ONCE}]'",
        ]

    def row(name: str, outputs: list[str]) -> None:
        speed, kept, fresh = (statistics.median(map(float, text.split())) for text in outputs[:3])
        print(
            f"  {name:22}{speed / 1e6:7.0f} MB/s{kept * 1e3:8.2f} ms{fresh * 1e3:8.2f} ms{outputs[3].count('200'):6}",
            end="",
        )

    print("\nThe gateway: download; a request on an open, and on a new connection; connections at once; peak memory")
    row(
        "direct, no sandbox",
        [command("bash", "-c", script, cwd=work)().decode() for script in scripts(f"https://127.0.0.1:{port}")],
    )
    print()
    host = f"host.docker.internal:{port}"
    recipe = write_recipe(scratch / "all.yaml", [{"command": script} for script in scripts(f"https://{host}")])
    slow = {
        size: write_recipe(
            scratch / f"slow{size}.yaml",
            [{"command": f"curl -fsS --limit-rate 100M -o /dev/null https://{host}/{size}"}],
        )
        for size in (20, 2000)
    }
    for name, access, transfer in (
        ("tunnel", "write", "mount"),
        ("TLS ended", "read", "mount"),
        ("tunnel, relayed", "write", "copy"),
    ):
        policy = {"network": {"allow": [{"host": host, "access": access}]}, "workspace": {"transfer": transfer}}
        (scratch / "policy.yaml").write_text(yaml.safe_dump(policy))
        run = (CLOCHE, "recipe", "run", "--policy", scratch / "policy.yaml", "-f", "json")
        row(name, [step["output"] for step in json.loads(command(*run, recipe, cwd=work)())["step_results"]])
        print(
            "".join(
                f"  {with_peak_memory(*run, path, cwd=work)[1]:.0f} MB after {size} MB" for size, path in slow.items()
            ),
            flush=True,
        )
    server.shutdown()
