"""The commands that need no engine, the Python API, the MCP server, many runs at once, and memory."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.peers import DOCKER_RUN, steps
from benchmarks.timing import CLOCHE, IMAGE, Work, command, folder, race, report, with_peak_memory, write_recipe
from cloche_sandbox import api

AT_ONCE = 50


def recipes_to_list(scratch: Path) -> Path:
    """amplihack's own if AMPLIHACK_HOME has them; else 47 of about their size."""
    if (real := Path(os.environ.get("AMPLIHACK_HOME", "/none"), "amplifier-bundle/recipes")).is_dir():
        return real
    for number in range(47):
        write_recipe(folder(scratch / "many") / f"r{number}.yaml", [{"prompt": "Do this, then that.\n" * 70}] * 9)
    return scratch / "many"


def through_mcp(server: "subprocess.Popen[str]", recipe: str) -> Work:
    def ask(method: str, params: object) -> dict[str, dict[str, object]]:
        assert server.stdin and server.stdout
        print(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=server.stdin, flush=True
        )
        return next(reply for reply in map(json.loads, server.stdout) if "id" in reply)

    ask(
        "initialize",
        {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}},
    )
    print(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}), file=server.stdin, flush=True)

    def execute() -> None:
        assert not ask("tools/call", {"name": "recipe_execute", "arguments": {"recipe_path": recipe}})["result"].get(
            "isError"
        )

    return execute


def together(work: Work) -> Work:
    def run() -> None:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(lambda _: work(), range(AT_ONCE)))

    return run


def main(scratch: Path) -> None:
    work, many = folder(scratch / "work"), recipes_to_list(scratch)
    largest = max(many.glob("*.yaml"), key=lambda path: path.stat().st_size * ("atlas" not in path.name))
    light = {
        "python -c pass": command(sys.executable, "-c", "pass", cwd=work),
        "list, 47 recipes": command(CLOCHE, "recipe", "list", "--dir", many, cwd=work),
        "validate, the largest": command(CLOCHE, "recipe", "validate", largest, cwd=work),
        "--help": command(CLOCHE, "--help", cwd=work),
    }
    report("With no engine", race(light, 21), base="python -c pass")

    recipe = write_recipe(work / "one.yaml", steps(1))
    plain = command("docker", "run", "--rm", IMAGE, "true", cwd=work)

    def through_api() -> None:
        assert api.run(recipe, working_dir=work)["success"]

    with subprocess.Popen(
        [CLOCHE, "mcp"], cwd=work, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        contenders = {"Python API": through_api, "MCP server": through_mcp(server, recipe.name), DOCKER_RUN: plain}
        report("1 step from a running process", race(contenders, 21), base="Python API")

    cloche = command(CLOCHE, "recipe", "run", recipe, cwd=work)
    report(
        f"{AT_ONCE} runs at once",
        race({"cloche": together(cloche), DOCKER_RUN: together(plain)}, 1, {"cloche": 1, DOCKER_RUN: 1}),
    )
    left = command("sh", "-c", "docker ps -aqf label=cloche.run; docker volume ls -qf label=cloche.run", cwd=work)()
    print(f"  containers and volumes left: {len(left.split())}")

    probe = write_recipe(scratch / "memory.yaml", [{"command": "grep VmHWM /proc/1/status | tr -dc 0-9"}])
    printed, peak = with_peak_memory(CLOCHE, "recipe", "run", probe, "-f", "json", cwd=work)
    runner = int(json.loads(printed)["step_results"][0]["output"]) / 1000
    print(f"\nPeak memory of a small run: the CLI {peak:.0f} MB, the runner {runner:.0f} MB")
