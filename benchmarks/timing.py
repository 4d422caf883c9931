"""Times contenders in turn, so that a change in the machine's load hits them all alike."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import yaml

BIN = Path(sys.executable).parent
CLOCHE = str(BIN / "cloche")
IMAGE = "cloche-standard"
Work = Callable[[], object]


def command(*argv: object, cwd: Path, env: Mapping[str, str] | None = None) -> Callable[[], bytes]:
    def run() -> bytes:
        done = subprocess.run(
            [str(word) for word in argv],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            capture_output=True,
            stdin=subprocess.DEVNULL,
        )
        if done.returncode:
            sys.exit(f"{argv} failed:\n{(done.stdout + done.stderr).decode()[-2000:]}")
        return done.stdout

    return run


def seconds(work: Work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def race(contenders: Mapping[str, Work], rounds: int, slow: Mapping[str, int] | None = None) -> dict[str, float]:
    """Median seconds after one warm-up. `slow` gives some contenders fewer rounds, and no warm-up."""
    slow = slow or {}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for name in contenders.keys() - slow.keys():
        contenders[name]()
    for turn in range(rounds):
        for name, work in contenders.items():
            if turn < slow.get(name, rounds):
                times[name].append(seconds(work))
    return {name: statistics.median(values) for name, values in times.items()}


def report(title: str, medians: Mapping[str, float], base: str = "cloche") -> None:
    print(f"\n{title}")
    for name, value in medians.items():
        ratio = "" if name == base or base not in medians else f"  {value / medians[base]:7.2f}x the time of {base}"
        print(f"  {name:44}{value * 1000:10.1f} ms{ratio}", flush=True)


def write_recipe(path: Path, steps: list[dict[str, object]]) -> Path:
    numbered = [{"id": f"s{n}", **step} for n, step in enumerate(steps)]
    path.write_text(yaml.safe_dump({"name": path.stem, "recursion": {"max_total_steps": 100_000}, "steps": numbered}))
    return path


def folder(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    return path


def with_peak_memory(*argv: object, cwd: Path) -> tuple[bytes, float]:
    """What a command printed, and its peak resident megabytes."""
    wrapper = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(resource.getrusage(-1)[2])"
    )
    printed, _, peak = command(sys.executable, "-Sc", wrapper, *argv, cwd=cwd)().rstrip().rpartition(b"\n")
    return printed, int(peak) / 1000
