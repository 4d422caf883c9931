"""What each further step costs, early and late in a long run, beside starting bash with nothing around it."""

import json
import os
import statistics
from datetime import datetime
from pathlib import Path

from benchmarks.timing import CLOCHE, command, folder, seconds, write_recipe

STEPS, WINDOW = 2000, 200


def bare(environment: dict[str, str]) -> float:
    def run() -> None:
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        os.waitpid(os.posix_spawn("/bin/bash", ["bash", "-c", "echo hello"], environment, file_actions=quiet), 0)

    return statistics.median(seconds(run) for _ in range(WINDOW))


def main(scratch: Path) -> None:
    shapes = {
        "one output, replaced by each step": lambda n: {
            "command": "echo $(( {{v}} + 1 ))",
            "output": "v",
            "condition": "v != -1",
        },
        "the same, with one value of 10 MB": lambda n: (
            shapes["one output, replaced by each step"](n)
            if n
            else {"command": "yes | tr -d '\\n' | head -c 9999999", "output": "big"}
        ),
        "a new small output from each step": lambda n: {"command": f"echo value{n}", "output": f"v{n}"},
        "a new 5 kB output from each step": lambda n: {"command": "printf x%4999s x", "output": f"v{n}"},
    }
    print(
        f"\nMilliseconds a step, over the first and last {WINDOW} of {STEPS}; and bash alone with the last one's variables"
    )
    print(f"  {'bash -c, with no variables':44}{bare({'LANG': 'C.UTF-8'}) * 1e3:8.2f}")
    for name, shape in shapes.items():
        recipe = write_recipe(scratch / "long.yaml", [*map(shape, range(STEPS)), {"command": "env"}])
        *done, last = json.loads(
            command(CLOCHE, "recipe", "run", recipe, "-f", "json", cwd=folder(scratch / "work"))()
        )["step_results"]
        ends = [datetime.fromisoformat(step["completed_at"]).timestamp() for step in done]
        early, late = (ends[WINDOW + 1] - ends[1]) / WINDOW, (ends[-1] - ends[-1 - WINDOW]) / WINDOW
        alone = bare(dict(line.split("=", 1) for line in last["output"].splitlines()))
        print(f"  {name:44}{early * 1e3:8.2f}{late * 1e3:8.2f}{alone * 1e3:8.2f}", flush=True)
